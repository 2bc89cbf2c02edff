//! The workloads rule: no deletion may remove workloads from a protected cluster, unless an
//! annotation says that it is meant. And the draining rule, which keeps an emptied cluster empty.

use fleet_core::{
    json::Node,
    keys::annotation::ALLOW_DELETE,
    rules::{Refusal, Rule},
    text::{printable, shortened},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    argocd::ApplicationSet,
    usage::{Kind, User},
    workloads::{ClusterRef, Marks, Owner, Target},
};

const MAX_REASON_CHARACTERS: usize = 200;
/// The warning for a deletion of our own namespace. `install` asks for it to see that the hooks answer.
pub const ENDS_THE_GUARD: &str =
    "this namespace has the webhook that guards the workloads of protected clusters";

/// What an object's `allow-delete` annotation says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Allowance {
    #[default]
    Absent,
    Always,
    Until(Timestamp),
    Unreadable,
}

impl Allowance {
    /// How far ahead the time may lie. A later one would be forgotten while it still counts.
    pub const LIMIT: SignedDuration = SignedDuration::from_hours(1);

    pub fn of(metadata: Node<'_>) -> Self {
        match metadata
            .get("annotations")
            .get(ALLOW_DELETE)
            .text()
            .as_deref()
        {
            None => Self::Absent,
            Some("always") => Self::Always,
            Some(time) => time.parse().map_or(Self::Unreadable, Self::Until),
        }
    }

    pub fn holds(self, now: Timestamp) -> bool {
        match self {
            Self::Always => true,
            Self::Until(until) => until > now && until.duration_since(now) <= Self::LIMIT,
            Self::Absent | Self::Unreadable => false,
        }
    }
}

/// An object whose deletion would remove workloads, and that does not itself allow that.
#[derive(Debug)]
pub struct Deletion {
    pub user: User,
    pub targets: Vec<Target>,
    /// Its allowance counts too.
    pub owner: Option<Owner>,
    kind: &'static Kind,
    orphaning: Option<Value>,
}

/// The object that a refusal says to annotate.
#[derive(Clone, Copy)]
pub enum Via<'a> {
    Itself,
    /// Its ApplicationSet, which then tries each of its deletions again at once.
    Owner,
    /// That set is what the request deletes.
    DeletedOwner,
    Namespace,
    /// The CRD of this name.
    Crd(&'a str),
}

impl Deletion {
    /// `None` if deleting the object is harmless, is allowed, or was admitted earlier.
    pub fn of(
        kind: &'static Kind,
        object: Node<'_>,
        registry: &str,
        now: Timestamp,
    ) -> Option<Self> {
        let metadata = object.get("metadata");
        if metadata.get("deletionTimestamp").exists() || Allowance::of(metadata).holds(now) {
            return None;
        }
        let (user, workloads) = kind.read_workloads(object, registry);
        workloads.stay.is_none().then_some(Self {
            user,
            targets: workloads.targets,
            owner: workloads.owner,
            kind,
            orphaning: workloads.orphaning,
        })
    }

    /// For when it reaches `cluster`, which is protected for `reason`.
    pub fn refusal(
        &self,
        via: Via<'_>,
        cluster: &ClusterRef,
        reason: &str,
        now: Timestamp,
    ) -> Refusal {
        let (user, resource) = (&self.user, self.kind.qualified_resource());
        let namespace = user.namespace.as_deref().unwrap_or_default();
        let owner = self.owner.as_ref().map_or("", |it| &it.name);
        let itself = format!("{resource} -n {namespace} {}", user.name);
        let set = format!("{} -n {namespace} {owner}", ApplicationSet::CRD);
        let (deleted, annotated) = match via {
            Via::Itself => (user.to_string(), itself.clone()),
            Via::Owner => (user.to_string(), set.clone()),
            Via::DeletedOwner => (
                format!("ApplicationSet {namespace}/{owner}, and so {user},"),
                set.clone(),
            ),
            Via::Namespace => (
                format!("namespace {namespace}, and so {user},"),
                format!("namespace {namespace}"),
            ),
            Via::Crd(crd) => (
                format!("the CRD {crd}, and so {user},"),
                format!("crd {crd}"),
            ),
        };
        let reason = match reason {
            "" => String::new(),
            reason => format!(" ({})", shortened(reason, MAX_REASON_CHARACTERS)),
        };
        let what = format!(
            "deleting {deleted} would remove workloads from cluster \"{cluster}\", which is protected{reason}"
        );
        let keep = match (via, &self.orphaning) {
            (Via::Owner, _) => Some(format!(
                "keep them, make ApplicationSet {namespace}/{owner} generate it again"
            )),
            (Via::DeletedOwner, _) => Some(format!(
                "keep them and their Applications, run: kubectl delete {set} --cascade=orphan"
            )),
            (_, Some(patch)) => Some(format!(
                "keep them, first run: kubectl patch {itself} --type merge -p '{patch}'"
            )),
            (_, None) => None,
        };
        let remove = format!(
            "remove them, first run: kubectl annotate {annotated} --overwrite {ALLOW_DELETE}={}",
            suggested_time(now)
        );
        let safe = |line: String| printable(&line).into_owned();
        Rule::Workloads.refuse_with(safe(what), keep.into_iter().chain([remove]).map(safe))
    }
}

/// A controller writes each new refusal into its object's status, so the time changes only every
/// ten minutes. It is always some 50 minutes ahead.
fn suggested_time(now: Timestamp) -> Timestamp {
    let limit = now.as_second() + Allowance::LIMIT.as_secs();
    // A minute short of the limit, since the clocks of two replicas may differ.
    Timestamp::from_second((limit - 60) / 600 * 600).unwrap_or(now)
}

/// The draining rule, for a new Argo CD Application on `cluster`.
pub fn refuse_while_draining(
    cluster: &ClusterRef,
    marks: &Marks,
    now: Timestamp,
) -> Result<(), Refusal> {
    if marks.draining_until.is_none_or(|until| until <= now) {
        return Ok(());
    }
    let what = format!("cluster \"{cluster}\" is being drained, so it takes no new Application");
    let way_out =
        "deploy there, stop `kubectl fleet detach --drain`, whose mark lapses within three minutes";
    Err(Rule::Draining.refuse_with(what, [way_out.to_owned()]))
}

#[cfg(test)]
mod tests;
