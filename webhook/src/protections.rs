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
use fleet_core::json::Node;
use fleet_core::keys::{POLICY, SYSTEM_NAMESPACE, annotation::JOINED_FROM, label};
use fleet_registry::api::secrets_in;
use fleet_registry::policy::Follower;
use fleet_registry::protection::{self, Protected};
use fleet_registry::single_flight::SingleFlight;
use fleet_registry::usage::scan_sources;
use fleet_tools::rules::Deletion;
use fleet_tools::usage::{Lookup, Usage};
use fleet_tools::workloads::{ClusterRef, Marks, Target};
use fleet_tools::{Tool, argocd};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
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
    sets: Sets,
    argocds_secrets: SingleFlight<Arc<Usage>>,
}

/// A deletion that must be refused.
pub struct Held<'a> {
    pub deletion: &'a Deletion,
    pub protected: Protected,
    /// Whether it has an ApplicationSet that still exists.
    pub has_owner: bool,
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
            }
            self.sets.doubt();
            *lock(&self.hub) = Store::default();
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

    /// The clusters that the watches know `target` to mean, with their marks. For Argo CD, only an
    /// Argo CD in a namespace that `may_serve` accepts counts.
    pub fn known(
        &self,
        target: &Target,
        may_serve: impl Fn(&str) -> bool,
    ) -> Vec<(ClusterRef, Marks)> {
        let mut all = (self.resolve(target, &self.index.cache(), may_serve)).unwrap_or_default();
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

    fn resolve(
        &self,
        target: &Target,
        usage: &impl Lookup,
        may_serve: impl Fn(&str) -> bool,
    ) -> Result<Vec<(ClusterRef, Marks)>> {
        Ok(match target {
            Target::Cluster(cluster) => vec![(cluster.clone(), Marks::default())],
            Target::JoinedFrom(_) => Vec::new(),
            Target::Destination(destination) => {
                let integrations = self.policy.integrations()?;
                let instances = integrations.namespaces_of(Tool::ArgoCd).into_iter();
                destination.clusters(instances.filter(|it| may_serve(it)), usage)?
            }
        })
    }

    /// One of `deletions` that reaches a protected cluster without its owner's allowance.
    pub async fn first_held<'a>(&self, deletions: &'a [Deletion]) -> Result<Option<Held<'a>>> {
        let (mut targets, mut owners) = (HashMap::new(), HashMap::new());
        for deletion in deletions {
            let set = match &deletion.owner {
                None => None,
                Some(owner) => Some(match owners.get(owner) {
                    Some(&known) => known,
                    None => {
                        let set = self.sets.get(&self.client, &deletion.user, owner).await?;
                        *owners.entry(owner).or_insert(set)
                    }
                }),
            };
            if !set.is_some_and(|it| it.allowance.holds(Timestamp::now())) {
                for target in &deletion.targets {
                    (targets.entry(target)).or_insert((deletion, set.is_some_and(|it| it.exists)));
                }
            }
        }
        let held = |target: &Target, protected| {
            let &(deletion, has_owner) = targets.get(target)?;
            Some(Held {
                deletion,
                protected,
                has_owner,
            })
        };

        let (mut clusters, mut unknown) = (BTreeMap::new(), Vec::new());
        for &target in targets.keys() {
            let known = self.known(target, |_| true);
            unknown.extend(known.is_empty().then_some(target));
            for (cluster, marks) in known {
                if let Some(reason) = marks.protection {
                    return Ok(held(target, Protected { cluster, reason }));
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
            reads.push(async move { read.await.map(|it| it.map(|protected| (target, protected))) });
        }
        let mut reads = stream::iter(reads).buffer_unordered(WIDTH);
        while let Some(read) = reads.try_next().await.map_err(describe)? {
            if let Some((target, protected)) = read {
                return Ok(held(target, protected));
            }
        }
        Ok(None)
    }

    /// For the targets of which the watches know nothing, perhaps because they lag.
    async fn resolve_afresh<'a>(
        &self,
        targets: Vec<&'a Target>,
    ) -> Result<Vec<(ClusterRef, &'a Target)>> {
        let (sources, destinations): (Vec<_>, Vec<_>) =
            (targets.into_iter()).partition(|it| matches!(it, Target::JoinedFrom(_)));
        let mut all = Vec::new();
        if !destinations.is_empty() {
            let secrets = argocd::secret_sources(&*self.policy.integrations()?);
            let scan = async { scan_sources(&self.client, secrets).await.map(Arc::new) };
            let usage = self.argocds_secrets.fresh(scan).await?;
            for target in destinations {
                let clusters = self.resolve(target, &*usage, |_| true)?;
                all.extend(clusters.into_iter().map(|(cluster, _)| (cluster, target)));
            }
        }
        if !sources.is_empty() {
            let collect = |member: Node<'_>| {
                let [name, annotations] = member.get("metadata").fields(["name", "annotations"]);
                let source = annotations.get(JOINED_FROM).text();
                let source = source.map(|it| Target::JoinedFrom(it.into()));
                let target = sources.iter().find(|&&it| Some(it) == source.as_ref());
                let cluster = name.text().map(|it| ClusterRef::Member(it.into()));
                all.extend(cluster.zip(target.copied()));
            };
            let members = secrets_in(self.policy.current().namespace(), Form::Metadata);
            members
                .labelled(label::CREDENTIAL_TYPE)
                .list(&self.client, collect)
                .await?;
        }
        Ok(all)
    }
}
