//! Whether a deletion reaches a protected cluster.
//!
//! The watches are enough to hold a deletion, so a controller that retries a thousand of them costs
//! the API server nothing more. Letting one go takes a fresh read of each cluster that it reaches.

mod sets;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use fleet_client::query::{Form, Query};
use fleet_client::watch::Store;
use fleet_core::keys::{POLICY, SYSTEM_NAMESPACE, annotation::JOINED_FROM, label};
use fleet_core::{Endpoint, json::Node, rules::Refusal, secret::SecretView, text::printable};
use fleet_registry::api::secrets_in;
use fleet_registry::policy::Follower;
use fleet_registry::protection::{self, Protected};
use fleet_registry::single_flight::SingleFlight;
use fleet_registry::usage::{scan_sources, tracked_clusters};
use fleet_registry::watch::{self, SecretEvent};
use fleet_tools::argocd::{Destination, Resolved};
use fleet_tools::rules::{HeldRemoval, Removal, refuse_while_draining};
use fleet_tools::usage::{Lookup, ObjectId, Usage};
use fleet_tools::workloads::{ClusterRef, Marks, Target};
use fleet_tools::{Tool, argocd};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::PartialObjectMeta;
use kube::{Client, ResourceExt};

use self::sets::Sets;
use crate::members::Members;
use crate::usage::Index;
use crate::util::{describe, lock};

/// How many clusters are read at once.
const WIDTH: usize = 16;

pub struct Protections {
    client: Client,
    policy: Arc<Follower>,
    index: Arc<Index>,
    members: Arc<Members>,
    /// The policy's ConfigMap, which has the hub's marks.
    hub: Mutex<Store<Marks>>,
    /// Each member's address, by which Argo CD may know it without any copy.
    endpoints: Mutex<Store<Option<Endpoint>>>,
    sets: Sets,
    argocds_secrets: SingleFlight<Arc<Usage>>,
}

impl Protections {
    pub fn start(
        client: Client,
        policy: Arc<Follower>,
        index: Arc<Index>,
        members: Arc<Members>,
    ) -> Arc<Self> {
        let protections = Arc::new(Self {
            client,
            policy,
            index,
            members,
            hub: Mutex::default(),
            endpoints: Mutex::default(),
            sets: Sets::default(),
            argocds_secrets: SingleFlight::default(),
        });
        tokio::spawn(Arc::clone(&protections).follow_the_entry());
        protections
    }

    /// The permissions for these watches come and go with the `workloads` entry.
    async fn follow_the_entry(self: Arc<Self>) {
        let mut is_guarded = (self.policy.integration_updates()).map(|it| it.guards_workloads());
        while is_guarded.by_ref().any(std::future::ready).await {
            tokio::select! {
                _ = is_guarded.by_ref().all(std::future::ready) => {}
                () = self.sets.follow(self.policy.watcher()) => {}
                () = self.follow_the_hub() => {}
                () = self.follow_endpoints() => {}
            }
            self.sets.doubt();
            *lock(&self.hub) = Store::default();
            *lock(&self.endpoints) = Store::default();
        }
    }

    async fn follow_the_hub(&self) {
        let path = format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/configmaps");
        let read = |it: PartialObjectMeta<ConfigMap>| (it.name_any(), Marks::of(it.annotations()));
        let query = Query::new(path, Form::Metadata).named(POLICY);
        let mut events = self.policy.watcher().objects(query, read);
        while let Some(event) = events.next().await {
            lock(&self.hub).apply(event);
        }
    }

    async fn follow_endpoints(&self) {
        let read = |secret: Secret| SecretView::from(&secret).endpoint().ok();
        let mut events = watch::secrets(&self.policy, read);
        while let Some(event) = events.next().await {
            if let SecretEvent::Changed(event) = event {
                lock(&self.endpoints).apply(event);
            }
        }
    }

    /// The clusters at `destination`, with the marks on their Secrets in Argo CD. Only an Argo CD in
    /// a namespace that `may_serve` accepts counts.
    fn clusters_at(
        &self,
        destination: &Destination,
        usage: &impl Lookup,
        may_serve: impl Fn(&str) -> bool,
    ) -> Result<Vec<(ClusterRef, Marks)>> {
        let integrations = self.policy.integrations()?;
        let instances = integrations.namespaces_of(Tool::ArgoCd).into_iter();
        let Resolved {
            mut clusters,
            endpoints,
        } = destination.resolve(instances.filter(|it| may_serve(it)), usage)?;
        let members = lock(&self.endpoints);
        let is_there = |it: &Option<Endpoint>| it.as_ref().is_some_and(|it| endpoints.contains(it));
        let there = members.iter().filter(|(_, endpoint)| is_there(endpoint));
        clusters
            .extend(there.map(|(name, _)| (ClusterRef::Member(name.clone()), Marks::default())));
        Ok(clusters)
    }

    /// The clusters that the watches know `target` to mean, with their marks.
    fn known(&self, target: &Target, may_serve: impl Fn(&str) -> bool) -> Vec<(ClusterRef, Marks)> {
        let mut all = match target {
            Target::Cluster(cluster) => vec![(cluster.clone(), Marks::default())],
            Target::Destination(it) => {
                (self.clusters_at(it, &self.index.cache(), may_serve)).unwrap_or_default()
            }
            Target::JoinedFrom(_) | Target::Tracked(_) => Vec::new(),
        };
        for (cluster, _) in all.clone() {
            let marks = match &cluster {
                ClusterRef::Member(name) => self.members.marks(name),
                ClusterRef::Hub => {
                    let hub = lock(&self.hub);
                    hub.get(POLICY).filter(|_| hub.is_current()).cloned()
                }
                ClusterRef::Guarded { .. } => None,
            };
            all.extend(marks.map(|marks| (cluster, marks)));
        }
        all
    }

    /// The draining rule. Its hook fails open, and a drain waits for its first refusal, so the
    /// watches are enough.
    pub fn require_undrained(
        &self,
        application: &ObjectId,
        target: &Target,
    ) -> Result<(), Refusal> {
        // No Argo CD has claimed it yet, but one in its own namespace is the one that will.
        let integrations = self.policy.integrations().unwrap_or_default();
        let instances = integrations.namespaces_of(Tool::ArgoCd);
        let own = (application.namespace.as_deref()).filter(|it| instances.contains(it));
        let may_serve = |instance: &str| own.is_none_or(|own| own == instance);
        for (cluster, marks) in self.known(target, may_serve) {
            refuse_while_draining(&cluster, &marks, Timestamp::now())?;
        }
        for gone in self.index.drained() {
            if may_serve(gone.location().0)
                && matches!(target, Target::Destination(it) if it.names(&gone))
            {
                refuse_while_draining(printable(gone.name()), &gone.marks(), Timestamp::now())?;
            }
        }
        Ok(())
    }

    /// One of `removals` that reaches a protected cluster without its owner's allowance.
    pub async fn first_held<'a>(&self, removals: &'a [Removal]) -> Result<Option<HeldRemoval<'a>>> {
        let (mut targets, mut owners) = (HashMap::new(), HashMap::new());
        for removal in removals {
            if let Some(owner) = removal.owner.as_ref().filter(|it| !owners.contains_key(it)) {
                owners.insert(
                    owner,
                    self.sets.get(&self.client, &removal.user, owner).await?,
                );
            }
            let set = removal.owner.as_ref().and_then(|it| owners.get(it));
            if !set.is_some_and(|it| it.allowance.holds(Timestamp::now())) {
                let set = set.filter(|it| it.exists).map(|it| it.allowance);
                targets.extend(removal.targets.iter().map(|it| (it, (removal, set))));
            }
        }
        let found = self
            .first_protected(targets.keys().copied().collect())
            .await?;
        Ok(found.and_then(|(target, Protected { cluster, reason })| {
            let &(removal, set) = targets.get(target)?;
            Some(HeldRemoval {
                removal,
                cluster,
                reason,
                set,
            })
        }))
    }

    async fn first_protected<'a>(
        &self,
        targets: Vec<&'a Target>,
    ) -> Result<Option<(&'a Target, Protected)>> {
        let (mut clusters, mut unknown) = (BTreeMap::new(), Vec::new());
        for target in targets {
            let known = self.known(target, |_| true);
            unknown.extend(known.is_empty().then_some(target));
            for (cluster, marks) in known {
                if let Some(reason) = marks.protection {
                    return Ok(Some((target, Protected { cluster, reason })));
                }
                clusters.insert(cluster, target);
            }
        }
        if !unknown.is_empty() {
            clusters.extend(Box::pin(self.resolve_afresh(unknown)).await?);
        }

        let policy = self.policy.current();
        let mut reads = Vec::new();
        for (cluster, &target) in &clusters {
            let read = protection::read(&self.client, policy.namespace(), cluster);
            reads.push(async move { Ok::<_, kube::Error>(Some(target).zip(read.await?)) });
        }
        let mut reads = stream::iter(reads).buffer_unordered(WIDTH);
        while let Some(read) = reads.try_next().await.map_err(describe)? {
            if read.is_some() {
                return Ok(read);
            }
        }
        Ok(None)
    }

    /// For the targets of which the watches know nothing, perhaps because they lag.
    async fn resolve_afresh<'a>(
        &self,
        targets: Vec<&'a Target>,
    ) -> Result<Vec<(ClusterRef, &'a Target)>> {
        let (mut all, mut secrets, mut joined) = (Vec::new(), None, None);
        for target in targets {
            let clusters = match target {
                Target::Cluster(cluster) => vec![cluster.clone()],
                Target::Tracked(application) => tracked_clusters(&self.client, application).await?,
                Target::Destination(destination) => {
                    let usage = match &mut secrets {
                        Some(read) => read,
                        unread => unread.insert(self.read_argocds_secrets().await?),
                    };
                    let clusters = self.clusters_at(destination, &**usage, |_| true)?;
                    clusters.into_iter().map(|(cluster, _)| cluster).collect()
                }
                Target::JoinedFrom(source) => {
                    let members = match &mut joined {
                        Some(read) => read,
                        unread => unread.insert(self.read_joined_members().await?),
                    };
                    members.get(source).cloned().unwrap_or_default()
                }
            };
            all.extend(clusters.into_iter().map(|cluster| (cluster, target)));
        }
        Ok(all)
    }

    async fn read_argocds_secrets(&self) -> Result<Arc<Usage>> {
        let sources = argocd::secret_sources(&*self.policy.integrations()?);
        let scan = async { scan_sources(&self.client, sources).await.map(Arc::new) };
        Ok(self.argocds_secrets.fresh(scan).await?)
    }

    /// By what they were joined from.
    async fn read_joined_members(&self) -> Result<HashMap<String, Vec<ClusterRef>>> {
        let mut all = HashMap::<_, Vec<_>>::new();
        let collect = |member: Node<'_>| {
            let [name, annotations] = member.get("metadata").fields(["name", "annotations"]);
            if let Some((source, name)) = annotations.get(JOINED_FROM).text().zip(name.text()) {
                (all.entry(source.into()).or_default()).push(ClusterRef::Member(name.into()));
            }
        };
        let members = secrets_in(self.policy.current().namespace(), Form::Metadata);
        (members
            .labelled(label::CREDENTIAL_TYPE)
            .list(&self.client, collect))
        .await?;
        Ok(all)
    }
}
