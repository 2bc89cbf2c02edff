//! The plan of a drain: which of a cluster's users may be deleted, and in what order.
//!
//! A drain deletes only an object that deploys to that one cluster and that nothing would bring
//! back. Any other user is a [`Blocker`], and so is one of which that cannot be told.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, sync::Arc};

use fleet_core::json::Node;

use crate::{
    argocd::{ApplicationSet, ArgoCluster},
    usage::{Kind, Lookup, ObjectId, Role, Source, UsageUnknown, Use},
    workloads::{ClusterRef, Target, Workloads},
};

/// The cluster that is to be emptied, with all that bears on its users.
pub struct Retirement<'a, L> {
    pub cluster: &'a ClusterRef,
    /// Its Secrets in each Argo CD.
    pub secrets: &'a [Arc<ArgoCluster>],
    pub users: &'a [Use],
    pub usage: &'a L,
    pub sets: &'a [ApplicationSet],
    pub registry: &'a str,
}

/// One user, as it was when it was judged.
#[derive(Debug)]
pub struct Step {
    pub user: ObjectId,
    pub uid: String,
    pub version: String,
    pub is_terminating: bool,
    /// Whether its tool deletes it with another user, so that the drain only waits for it.
    pub follows: bool,
    pub workloads: Workloads,
}

/// A user that a drain must not delete.
#[derive(Debug)]
pub struct Blocker {
    pub user: ObjectId,
    /// Why, and what to edit.
    pub reason: String,
    /// How its workloads outlast that edit, or empty.
    pub how_to_keep: &'static str,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.user, self.reason)?;
        match self.how_to_keep {
            "" => Ok(()),
            how => write!(f, ". That removes its workloads, unless you first {how}"),
        }
    }
}

impl Blocker {
    pub fn new(user: &ObjectId, reason: impl Into<String>) -> Self {
        Self {
            user: user.clone(),
            reason: reason.into(),
            how_to_keep: "",
        }
    }
}

impl Step {
    /// Makes it a blocker if its trackers have a cluster other than `own`.
    pub fn require_tracked_only(
        self,
        own: &ClusterRef,
        tracked: &[ClusterRef],
    ) -> Result<Self, Blocker> {
        let Some(other) = tracked.iter().find(|&it| it != own) else {
            return Ok(self);
        };
        let reason = format!("it still has resources on \"{other}\"; let its workflow finish");
        Err(Blocker::new(&self.user, reason))
    }
}

impl<L: Lookup> Retirement<'_, L> {
    pub fn step(&self, kind: &'static Kind, object: Node<'_>) -> Result<Step, Blocker> {
        let (user, workloads) = kind.workloads_of(object, self.registry);
        let metadata = object.get("metadata");
        let follows = kind.read_workloads.is_none();
        let checked = match follows {
            true => self.require_follower(kind, object),
            false => (self.require_only_here(&workloads))
                .and_then(|secret| self.require_gone_for_good(&user, metadata, &workloads, secret)),
        };
        if let Err(reason) = checked {
            let how_to_keep = workloads.how_to_keep;
            return Err(Blocker {
                user,
                reason,
                how_to_keep,
            });
        }
        let [uid, version, deleted] =
            metadata.fields(["uid", "resourceVersion", "deletionTimestamp"]);
        Ok(Step {
            user,
            uid: uid.text().unwrap_or_default().into(),
            version: version.text().unwrap_or_default().into(),
            is_terminating: deleted.exists(),
            follows,
            workloads,
        })
    }

    /// Of the kinds that deploy nothing themselves, only a tracker goes, with its Application.
    fn require_follower(&self, kind: &'static Kind, object: Node<'_>) -> Result<(), String> {
        let entry = Source::within(kind, None).entry(&kind.name.into(), object);
        let Role::TrackerOf(application) = &entry.role else {
            return Err(
                "objects for other clusters may refer to it; take the cluster out of it".into(),
            );
        };
        let is_ours = |name: &str| matches!(self.cluster, ClusterRef::Member(own) if own == name);
        let is_only_here =
            (entry.clusters.as_ref()).is_ok_and(|all| all.iter().all(|it| is_ours(it)));
        if is_only_here && self.users.iter().any(|it| it.object == *application) {
            return Ok(());
        }
        Err(format!(
            "KubeVela keeps it for {application}; take the cluster out of that, and let its workflow run"
        ))
    }

    /// Gives the cluster's Secret in Argo CD, for an Application of Argo CD.
    fn require_only_here(&self, workloads: &Workloads) -> Result<Option<&ArgoCluster>, String> {
        if workloads.selects_by_label {
            return Err("it chooses clusters by label; change its selector or the cluster's labels, and let its workflow run".into());
        }
        let mut secret = None;
        for target in &workloads.targets {
            match target {
                Target::Cluster(cluster) if cluster == self.cluster => {}
                Target::Cluster(other) => {
                    return Err(format!(
                        "it also deploys to \"{other}\"; take this cluster out of it"
                    ));
                }
                Target::Destination(destination) => {
                    let meant = destination
                        .secrets(self.usage)
                        .map_err(|it| it.to_string())?;
                    let own = |it: &Arc<ArgoCluster>| {
                        self.secrets
                            .iter()
                            .find(|own| own.location() == it.location())
                    };
                    secret = Some(
                        &**meant
                            .iter()
                            .find_map(own)
                            .ok_or_else(|| elsewhere(workloads))?,
                    );
                    if let Some(other) = meant.iter().find(|it| own(it).is_none()) {
                        let (namespace, name) = other.location();
                        return Err(format!(
                            "Secret {namespace}/{name} has its destination too, and stays; move it off that destination, or first detach one of the two"
                        ));
                    }
                }
                // The caller reads those, for `require_tracked_only`.
                Target::Tracked(_) => {}
                Target::JoinedFrom(_) => return Err(elsewhere(workloads)),
            }
        }
        match workloads.targets.is_empty() {
            true => Err(elsewhere(workloads)),
            false => Ok(secret),
        }
    }

    fn require_gone_for_good(
        &self,
        user: &ObjectId,
        metadata: Node<'_>,
        workloads: &Workloads,
        secret: Option<&ArgoCluster>,
    ) -> Result<(), String> {
        let Some((owner, secret)) = workloads.owner.as_ref().zip(secret) else {
            return source_of(metadata).map_or(Ok(()), |(source, mark)| {
                Err(format!("{source} would bring it back, going by its {mark}; remove it there, or that mark if it is untrue"))
            });
        };
        let id = ApplicationSet::identify(user.namespace.as_deref(), &owner.name);
        match self.sets.iter().find(|set| set.id == id) {
            Some(set) if !set.ends_with(secret) => Err(format!(
                "{id} may generate it again, since it has more than cluster generators or no plain destination; take the cluster out of that set"
            )),
            _ => Ok(()),
        }
    }

    /// The Applications that reach the cluster through `others`, which are Argo CD's own Secrets for its
    /// server. A drain of the member would leave their workloads.
    pub fn through(&self, others: &[Arc<ArgoCluster>]) -> Result<Vec<Blocker>, UsageUnknown> {
        let mut blockers = Vec::new();
        let is_own = |it: &ArgoCluster| {
            self.secrets
                .iter()
                .any(|own| own.location() == it.location())
        };
        for other in others.iter().filter(|it| !is_own(it)) {
            let (namespace, name) = other.location();
            let reason = format!(
                "it deploys to this server through Secret {namespace}/{name}; first run `kubectl fleet detach {namespace}/{name} --drain`"
            );
            let mut applications = self.usage.applications_on(other)?;
            applications.retain(|it| !self.users.contains(it));
            blockers.extend(
                applications
                    .iter()
                    .map(|it| Blocker::new(&it.object, &reason)),
            );
        }
        Ok(blockers)
    }

    /// Those of its Secrets for which an ApplicationSet would make a deleted Application again.
    pub fn selected_secrets(&self) -> impl Iterator<Item = &Arc<ArgoCluster>> {
        (self.secrets.iter()).filter(|it| self.sets.iter().any(|set| set.selects(it)))
    }
}

fn elsewhere(workloads: &Workloads) -> String {
    match &workloads.owner {
        Some(owner) => format!(
            "ApplicationSet {} makes it for this cluster, but it may deploy to another; take the cluster out of that set",
            owner.name
        ),
        None => {
            "it may deploy to another cluster; correct its destination, or delete it".to_owned()
        }
    }
}

/// What keeps the object in step with a source of its own, and the mark that shows it.
fn source_of(metadata: Node<'_>) -> Option<(String, &'static str)> {
    let [labels, annotations, owners] =
        metadata.fields(["labels", "annotations", "ownerReferences"]);
    let owner = owners.items().into_iter().find_map(|owner| {
        let [kind, name, is_controller] = owner.fields(["kind", "name", "controller"]);
        (is_controller.decode() == Some(true)).then_some(())?;
        Some((
            format!("{} {}", kind.text()?, name.text()?),
            "ownerReferences",
        ))
    });
    let marks = [
        (
            labels,
            "kustomize.toolkit.fluxcd.io/name",
            "Flux's Kustomization",
        ),
        (labels, "helm.toolkit.fluxcd.io/name", "Flux's HelmRelease"),
        (
            annotations,
            "argocd.argoproj.io/tracking-id",
            "Argo CD's Application",
        ),
        (annotations, "meta.helm.sh/release-name", "the Helm release"),
        (labels, "app.oam.dev/name", "KubeVela's Application"),
        (
            labels,
            "work.open-cluster-management.io/manifestworkreplicaset",
            "ManifestWorkReplicaSet",
        ),
        // Argo CD tracks by this label unless it is told otherwise, up to version 3.
        (
            labels,
            "app.kubernetes.io/instance",
            "the Application or release",
        ),
    ];
    owner.or_else(|| {
        marks.into_iter().find_map(|(map, key, tool)| {
            Some((
                format!("{tool} {}", map.get(key).text()?.split(':').next()?),
                key,
            ))
        })
    })
}

/// The steps in rounds, each of which begins when the one before is gone. What depends on another
/// step goes before it, and so does a later wave.
pub fn rounds(mut steps: Vec<Step>) -> Vec<Vec<Step>> {
    let mut rounds = Vec::new();
    while !steps.is_empty() {
        let needed: BTreeSet<ObjectId> = (steps.iter())
            .flat_map(|it| it.workloads.depends_on.iter().cloned())
            .collect();
        let rank = |it: &Step| (!it.follows, !needed.contains(&it.user), it.workloads.wave);
        // If all that is left depends on one another, they share the highest rank, and go together.
        let highest = steps.iter().map(rank).max();
        let (round, rest) = steps.into_iter().partition(|it| Some(rank(it)) == highest);
        rounds.push(round);
        steps = rest;
    }
    rounds
}
