//! The registry as the watches show it, and the proof that they are up to date.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::{Arc, Mutex, MutexGuard};

use fleet_client::found;
use fleet_client::watch::Event;
use fleet_core::secret::SecretView;
use fleet_registry::single_flight::SingleFlight;
use fleet_registry::watch::{self, ClusterEvent, FleetCache, ManagedEvent, SecretEvent};
use fleet_tools::Cluster;
use fleet_tools::copies::{Clusters, CopyRecords};
use fleet_tools::integrations::Publish;
use fleet_tools::ocm::ManagedCluster;
use fleet_tools::packed::PackedSecret;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::accounts;
use super::forced::Forced;
use crate::hub::Hub;
use crate::runtime::{Change, Key, lock};

pub struct PublishContext {
    pub hub: Arc<Hub>,
    /// Whether a controller keeps the clusters' health up to date.
    pub has_health: bool,
    state: Mutex<State>,
    reloads: SingleFlight<String>,
}

#[derive(Default)]
pub struct State {
    cache: FleetCache<PackedSecret, ManagedCluster>,
    clusters: Clusters,
    forced: Forced,
    subscribers: Vec<UnboundedSender<Change>>,
    /// Whether a cluster has its kubeconfig in a namespace, once the `flux` entry there has looked.
    pub kubeconfigs: HashMap<Key, bool>,
}

/// One cluster name as the watches showed it when a write was planned.
pub struct Seen {
    namespace: String,
    name: String,
    /// `None` if no cluster had the name.
    version: Option<String>,
}

impl Seen {
    pub fn of(clusters: &Clusters, name: &str) -> Self {
        Self {
            namespace: clusters.namespace.clone(),
            name: name.to_owned(),
            version: version(clusters.get(name).as_ref()),
        }
    }
}

fn version(cluster: Option<&Cluster>) -> Option<String> {
    cluster?.metadata().resource_version.clone()
}

impl PublishContext {
    pub fn new(hub: Arc<Hub>, has_health: bool) -> Self {
        Self {
            has_health,
            hub,
            state: Mutex::default(),
            reloads: SingleFlight::default(),
        }
    }

    pub async fn follow(&self) {
        let served = self.hub.context.served(&fleet_tools::ocm::MANAGED_CLUSTERS);
        let served = served.map(|crd| crd.is_some()).boxed();
        let read_secret = |mut secret: Secret| {
            secret.metadata.managed_fields = None;
            PackedSecret::new(secret)
        };
        let mut events = watch::clusters(&self.hub.policy, served, read_secret, identity);
        let mut removals = JoinSet::new();
        while let Some(event) = events.next().await {
            let departed = self.state().departed_with_accounts(&event);
            self.state().observe(event);
            if let Some(cluster) = departed {
                let hub = Arc::clone(&self.hub);
                removals.spawn(async move { accounts::remove_departed(&hub, &cluster).await });
            }
            while removals.try_join_next().is_some() {}
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The names of the clusters that change from now on.
    pub fn subscribe(&self) -> UnboundedReceiver<Change> {
        let (sender, changes) = unbounded_channel();
        self.state().subscribers.push(sender);
        changes
    }

    /// Whether a consistent read finds the name as it was seen. If not, the watch has news to bring.
    pub async fn is_still(&self, seen: &Seen) -> kube::Result<bool> {
        let client = &self.hub.context.client;
        let secrets = Api::<Secret>::namespaced(client.clone(), &seen.namespace);
        let secret = found(secrets.get(&seen.name).await)?;
        let managed = match secret.as_ref().map(SecretView::from) {
            Some(secret) if secret.is_cluster() && !secret.belongs_to_gateway_addon() => None,
            _ => found(Api::all(client.clone()).get(&seen.name).await)?,
        };
        Ok(version(Cluster::from_objects(secret, managed).as_ref()) == seen.version)
    }

    /// Whether a consistent read of the policy finds that entry, and the registry where it was seen.
    pub async fn is_in_force(&self, entry: &Publish, seen: &Seen) -> anyhow::Result<bool> {
        let reload = async { anyhow::Ok(self.hub.policy.reload().await?.namespace().to_owned()) };
        let namespace = self.reloads.fresh(reload).await?;
        Ok(namespace == seen.namespace && self.hub.policy.integrations()?.publish.contains(entry))
    }
}

impl State {
    /// `None` until the registry has been listed, and again after it has moved.
    pub fn clusters(&self) -> Option<&Clusters> {
        self.cache.secrets.is_listed().then_some(&self.clusters)
    }

    /// `None` forgets a cluster that has left the registry.
    pub fn set_kubeconfig(&mut self, cluster: Key, exists: Option<bool>) {
        let before = match exists {
            Some(exists) => self.kubeconfigs.insert(cluster.clone(), exists),
            None => self.kubeconfigs.remove(&cluster),
        };
        if before != exists {
            self.announce(&Change::One(cluster));
        }
    }

    fn announce(&mut self, change: &Change) {
        (self.subscribers).retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }

    /// The force annotation with which the cluster of that name left, while it is current.
    pub fn forced_until(&self, name: &str) -> Option<&str> {
        let until = self.forced.until(name, Timestamp::now());
        until.filter(|_| !self.clusters.contains(name))
    }

    fn observe(&mut self, event: ClusterEvent<PackedSecret, ManagedCluster>) {
        if let ClusterEvent::Secret(event) = &event {
            self.note_force(event);
        }
        let is_list = matches!(
            event,
            ClusterEvent::Secret(SecretEvent::Changed(Event::Reset(_)))
                | ClusterEvent::Managed(ManagedEvent::Changed(Event::Reset(_)))
        );
        let names = self.cache.apply(event);
        self.clusters.namespace.clone_from(&self.cache.namespace);
        for name in &names {
            let (secret, managed) = (self.cache.secrets.get(name), self.cache.managed.get(name));
            self.clusters.set(name, secret.cloned(), managed.cloned());
        }
        // After a list, a copy may be left whose cluster was never seen.
        if is_list {
            return self.announce(&Change::All);
        }
        for name in names {
            self.announce(&Change::One(Key::cluster_scoped(name)));
        }
    }

    /// The cluster that `event` takes out of the fleet, if it may have team accounts. After a rename
    /// they belong to it under its new name.
    fn departed_with_accounts(
        &self,
        event: &ClusterEvent<PackedSecret, ManagedCluster>,
    ) -> Option<Cluster> {
        let ClusterEvent::Secret(SecretEvent::Changed(Event::Delete((_, last)))) = event else {
            return None;
        };
        let last = Cluster::from(last.unpack());
        CopyRecords::of(&last).ok()?.accounts().next()?;
        let first_uid = last.first_uid().unwrap_or_default();
        let has_twin = (self.clusters.with_first_uid(first_uid)).any(|it| it.name() != last.name());
        (!has_twin).then_some(last)
    }

    fn note_force(&mut self, event: &SecretEvent<PackedSecret>) {
        let now = Timestamp::now();
        match event {
            SecretEvent::NamespaceChangedTo(_) => self.forced = Forced::default(),
            SecretEvent::Changed(Event::Reset(listed)) => {
                let secrets = listed.iter().map(|(_, secret)| secret.unpack());
                secrets.for_each(|secret| self.forced.stored(&secret, now));
            }
            SecretEvent::Changed(Event::Apply((_, secret))) => {
                self.forced.stored(&secret.unpack(), now)
            }
            SecretEvent::Changed(Event::Delete((_, last))) => {
                self.forced.deleted(&last.unpack(), now)
            }
            SecretEvent::Changed(_) => {}
        }
    }
}
