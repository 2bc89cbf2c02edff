//! The workloads rule: no deletion may remove workloads from a protected cluster, unless an
//! annotation says that it is meant. And the draining rule, which keeps an emptied cluster empty.

use fleet_core::{
    json::Node,
    keys::annotation::ALLOW_DELETE,
    rules::{Refusal, Rule, WayOut},
    text::{printable, shortened},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    argocd::ApplicationSet,
    usage::{Kind, ObjectId},
    workloads::{ClusterRef, Marks, Owner, Target},
};

const MAX_REASON_CHARACTERS: usize = 200;
/// The warning for a deletion of our own namespace. `install` asks for it to see that the hooks answer.
pub const UNINSTALL_WARNING: &str =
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
pub struct Removal {
    pub user: ObjectId,
    pub targets: Vec<Target>,
    /// Its allowance counts too.
    pub owner: Option<Owner>,
    kind: &'static Kind,
    keep_workloads_patch: Option<Value>,
    allowance: Allowance,
}

/// What the request deletes.
#[derive(Clone, Copy, PartialEq)]
pub enum DeletedObject<'a> {
    Itself,
    /// The ApplicationSet that owns it.
    Set,
    Namespace,
    /// The CRD of this name.
    Crd(&'a str),
}

/// A removal that reaches a protected cluster.
pub struct HeldRemoval<'a> {
    pub removal: &'a Removal,
    pub cluster: ClusterRef,
    /// Why that is protected.
    pub reason: Box<str>,
    /// The allowance of its ApplicationSet, if it has one that still exists.
    pub set: Option<Allowance>,
}

impl Removal {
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
        let (user, workloads) = kind.workloads_of(object, registry);
        workloads.why_kept.is_none().then_some(Self {
            user,
            targets: workloads.targets,
            owner: workloads.owner,
            kind,
            keep_workloads_patch: workloads.keep_workloads_patch,
            allowance: Allowance::of(metadata),
        })
    }
}

impl HeldRemoval<'_> {
    /// `own` is the allowance of what the request deletes.
    pub fn refusal(&self, via: DeletedObject<'_>, own: Allowance, now: Timestamp) -> Refusal {
        let Removal {
            user,
            owner,
            kind,
            keep_workloads_patch,
            allowance,
            ..
        } = self.removal;
        let namespace = user.namespace.as_deref().unwrap_or_default();
        let owner = owner.as_ref().map_or("", |it| &it.name);
        let (itself, sets) = (
            format!("{} -n {namespace} {}", kind.qualified_resource(), user.name),
            ApplicationSet::CRD,
        );
        let set = format!("{sets} -n {namespace} {owner}");
        let is_generated = self.set.is_some();

        let deleted = match via {
            DeletedObject::Itself => user.to_string(),
            DeletedObject::Set => format!("ApplicationSet {namespace}/{owner}, and so {user},"),
            DeletedObject::Namespace => format!("namespace {namespace}, and so {user},"),
            DeletedObject::Crd(crd) => format!("the CRD {crd}, and so {user},"),
        };
        let mut what = format!(
            "deleting {deleted} would remove workloads from cluster \"{}\", which is protected",
            self.cluster
        );
        if !self.reason.is_empty() {
            what += &format!(" ({})", shortened(&self.reason, MAX_REASON_CHARACTERS));
        }
        if [own, *allowance, self.set.unwrap_or_default()] != [Allowance::Absent; 3] {
            what += "; its allow-delete is neither a time within the next hour nor `always`";
        }

        // A set puts its Application's finalizer back, so a patch would not last.
        let keep = match via {
            DeletedObject::Itself if is_generated => Some(WayOut::in_order_to(
                "keep them",
                format!("see to it that ApplicationSet {namespace}/{owner} generates it"),
            )),
            _ if is_generated => Some(WayOut::in_order_to(
                "keep them and their Applications",
                format!("run: kubectl delete {set} --cascade=orphan"),
            )),
            _ => (keep_workloads_patch.as_ref()).map(|patch| {
                let action = format!("first run: kubectl patch {itself} --type merge -p '{patch}'");
                WayOut::in_order_to("keep them", action)
            }),
        };
        // An annotation on a set makes Argo CD retry at once, and also counts for the garbage collector.
        let (reach, annotated) = match via {
            DeletedObject::Itself if is_generated => {
                (", and let that set delete any Application for an hour", set)
            }
            DeletedObject::Itself => ("", itself),
            DeletedObject::Set => ("", set),
            DeletedObject::Namespace => ("", format!("namespace {namespace}")),
            DeletedObject::Crd(ApplicationSet::CRD) => {
                (" and those of every other set", format!("{sets} --all -A"))
            }
            DeletedObject::Crd(crd) => ("", format!("crd {crd}")),
        };
        let allow = format!(
            "first run: kubectl annotate {annotated} --overwrite {ALLOW_DELETE}={}",
            suggested_time(now)
        );
        let remove = WayOut::in_order_to(format!("remove them{reach}"), allow);
        Rule::Workloads.refuse_with(printable(&what).into(), keep.into_iter().chain([remove]))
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
    cluster: impl std::fmt::Display,
    marks: &Marks,
    now: Timestamp,
) -> Result<(), Refusal> {
    if marks.draining_until.is_none_or(|until| until <= now) {
        return Ok(());
    }
    let what = format!("cluster \"{cluster}\" is being drained, so it takes no new Application");
    let wait = "wait until three minutes after `kubectl fleet detach --drain` has ended";
    Err(Rule::Draining.refuse_with(what, [WayOut::in_order_to("deploy there", wait)]))
}

#[cfg(test)]
mod tests;
