//! The registry as the watches show it, and the proof that they are up to date.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::{Mutex, MutexGuard};

use fleet_client::found;
use fleet_client::watch::Event;
use fleet_core::secret::SecretView;
use fleet_registry::policy::Follower;
use fleet_registry::single_flight::SingleFlight;
use fleet_registry::watch::{self, ClusterEvent, ManagedEvent, SecretEvent};
use fleet_tools::Cluster;
use fleet_tools::copies::Clusters;
use fleet_tools::integrations::Publish;
use fleet_tools::ocm::ManagedCluster;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::forced::Forced;
use super::kubeconfigs::Kubeconfigs;
use crate::runtime::{Change, Context, Key, lock};

pub struct Fleet {
    pub context: Context,
    pub policy: Follower,
    /// Whether a controller keeps the clusters' health up to date.
    pub has_health: bool,
    state: Mutex<State>,
    reloads: SingleFlight<String>,
}

#[derive(Default)]
pub struct State {
    clusters: Clusters,
    /// Whether the Secrets of `clusters.namespace` have been listed.
    is_listed: bool,
    /// Also those that a Secret hides.
    managed: HashMap<String, ManagedCluster>,
    forced: Forced,
    subscribers: Vec<UnboundedSender<Change>>,
    /// By namespace.
    kubeconfigs: HashMap<String, Kubeconfigs>,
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
            version: version(clusters.by_name.get(name)),
        }
    }
}

fn version(cluster: Option<&Cluster>) -> Option<String> {
    cluster?.metadata().resource_version.clone()
}

impl Fleet {
    pub fn new(context: Context, has_health: bool) -> Self {
        Self {
            has_health,
            policy: Follower::new(context.watcher(context.client.clone())),
            context,
            state: Mutex::default(),
            reloads: SingleFlight::default(),
        }
    }

    pub async fn follow(&self) {
        let served = self.context.served(&fleet_tools::ocm::MANAGED_CLUSTERS);
        let served = served.map(|crd| crd.is_some()).boxed();
        let read_secret = |mut secret: Secret| {
            secret.metadata.managed_fields = None;
            secret
        };
        let mut events = watch::clusters(&self.policy, served, read_secret, identity);
        let observe = async {
            while let Some(event) = events.next().await {
                self.state().observe(event);
            }
        };
        tokio::join!(self.policy.run(), observe);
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
        let client = &self.context.client;
        let secrets = Api::<Secret>::namespaced(client.clone(), &seen.namespace);
        let secret = found(secrets.get(&seen.name).await)?;
        let managed = match secret.as_ref().map(SecretView::from) {
            Some(secret) if secret.is_cluster() && !secret.is_gateway_addons() => None,
            _ => found(Api::all(client.clone()).get(&seen.name).await)?,
        };
        Ok(version(Cluster::from_objects(secret, managed).as_ref()) == seen.version)
    }

    /// Whether a consistent read of the policy finds that entry, and the registry where it was seen.
    pub async fn is_in_force(&self, entry: &Publish, seen: &Seen) -> anyhow::Result<bool> {
        let reload = async { anyhow::Ok(self.policy.reload().await?.namespace().to_owned()) };
        let namespace = self.reloads.fresh(reload).await?;
        Ok(namespace == seen.namespace && self.policy.integrations()?.publish.contains(entry))
    }
}

impl State {
    /// `None` until the registry has been listed, and again after it has moved.
    pub fn clusters(&self) -> Option<&Clusters> {
        self.is_listed.then_some(&self.clusters)
    }

    pub fn kubeconfigs(&mut self, namespace: &str) -> &mut Kubeconfigs {
        self.kubeconfigs.entry(namespace.to_owned()).or_default()
    }

    /// The force annotation with which the cluster of that name left, while it is current.
    pub fn forced_until(&self, name: &str) -> Option<&str> {
        let until = self.forced.until(name, Timestamp::now());
        until.filter(|_| !self.clusters.by_name.contains_key(name))
    }

    /// After a failure, the last whole list stands.
    fn observe(&mut self, event: ClusterEvent<Secret, ManagedCluster>) {
        let now = Timestamp::now();
        let name = match event {
            ClusterEvent::Secret(SecretEvent::Namespace(namespace)) => {
                (self.clusters, self.is_listed) = (Clusters::new(&namespace, []), false);
                self.forced = Forced::default();
                None
            }
            ClusterEvent::Secret(SecretEvent::Changed(event)) => match event {
                Event::Reset(secrets) => {
                    (secrets.iter()).for_each(|(_, secret)| self.forced.stored(secret, now));
                    let secrets = secrets.into_iter();
                    let clusters = secrets.map(|(name, secret)| (name, secret.into()));
                    (self.clusters.by_name, self.is_listed) = (clusters.collect(), true);
                    self.merge_managed();
                    None
                }
                Event::Apply((name, secret)) => {
                    self.forced.stored(&secret, now);
                    Some(self.merge(name, Some(secret)))
                }
                Event::Delete((name, last)) => {
                    self.forced.deleted(&last, now);
                    Some(self.merge(name, None))
                }
                Event::Heartbeat | Event::Failed(_) => return,
            },
            ClusterEvent::Managed(ManagedEvent::Served(true)) => return,
            ClusterEvent::Managed(ManagedEvent::Served(false)) => {
                self.reset_managed(Vec::new());
                None
            }
            ClusterEvent::Managed(ManagedEvent::Changed(event)) => match event {
                Event::Reset(managed) => {
                    self.reset_managed(managed);
                    None
                }
                Event::Apply((name, managed)) => {
                    self.managed.insert(name.clone(), managed);
                    Some(self.merge_again(name))
                }
                Event::Delete((name, _)) => {
                    self.managed.remove(&name);
                    Some(self.merge_again(name))
                }
                Event::Heartbeat | Event::Failed(_) => return,
            },
        };
        let change = name.map_or(Change::All, |name| Change::One(Key::cluster_scoped(name)));
        (self.subscribers).retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }

    fn reset_managed(&mut self, managed: Vec<(String, ManagedCluster)>) {
        let before = std::mem::replace(&mut self.managed, managed.into_iter().collect());
        for name in before.into_keys() {
            self.merge_again(name);
        }
        self.merge_managed();
    }

    fn merge_managed(&mut self) {
        for name in Vec::from_iter(self.managed.keys().cloned()) {
            self.merge_again(name);
        }
    }

    /// [`Self::merge`] with the Secret that the name has.
    fn merge_again(&mut self, name: String) -> String {
        let secret = match self.clusters.by_name.remove(&name) {
            Some(Cluster::Secret(secret)) => Some(*secret),
            Some(Cluster::Managed { addon, .. }) => addon.map(|secret| *secret),
            None => None,
        };
        self.merge(name, secret)
    }

    /// Makes one cluster, or none, of `secret` and any ManagedCluster of its name.
    fn merge(&mut self, name: String, secret: Option<Secret>) -> String {
        match Cluster::from_objects(secret, self.managed.get(&name).cloned()) {
            Some(cluster) => self.clusters.by_name.insert(name.clone(), cluster),
            None => self.clusters.by_name.remove(&name),
        };
        name
    }
}
