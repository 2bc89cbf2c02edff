//! What deleting a tool's object does to the workloads that it has deployed.
//!
//! Each tool reads its own objects into [`Workloads`]. The workloads rule goes by that to hold a
//! deletion, and a [drain](crate::drain) to carry one out.

use std::{fmt, str::FromStr};

use fleet_core::{
    json::Node,
    keys::{
        LOCAL,
        annotation::{DRAINING_UNTIL, PROTECTED},
    },
    labels::Labels,
    name::{is_dns_label, is_dns_subdomain},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Tool,
    argocd::Destination,
    usage::{Kind, ObjectId},
};

/// A cluster, as commands call it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClusterRef {
    Hub,
    Member(String),
    /// One of Argo CD's own, which has not joined.
    Guarded {
        namespace: String,
        secret: String,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("that is neither a cluster's name nor NAMESPACE/SECRET")]
pub struct NoClusterRef;

/// What it accepts is safe in a URL.
impl FromStr for ClusterRef {
    type Err = NoClusterRef;

    fn from_str(text: &str) -> Result<Self, NoClusterRef> {
        match text.split_once('/') {
            None if text == LOCAL => Ok(Self::Hub),
            None if is_dns_subdomain(text) => Ok(Self::Member(text.to_owned())),
            Some((namespace, secret)) if is_dns_label(namespace) && is_dns_subdomain(secret) => {
                Ok(Self::Guarded {
                    namespace: namespace.to_owned(),
                    secret: secret.to_owned(),
                })
            }
            _ => Err(NoClusterRef),
        }
    }
}

impl fmt::Display for ClusterRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub => f.write_str(LOCAL),
            Self::Member(name) => f.write_str(name),
            Self::Guarded { namespace, secret } => write!(f, "{namespace}/{secret}"),
        }
    }
}

/// What `protect` and `detach --drain` have written on a cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// The reason, which may be empty.
    pub protection: Option<Box<str>>,
    pub draining_until: Option<Timestamp>,
}

impl Marks {
    pub fn of(annotations: &Labels) -> Self {
        Self {
            protection: annotations.get(PROTECTED).map(|it| it.as_str().into()),
            draining_until: (annotations.get(DRAINING_UNTIL)).and_then(|it| it.parse().ok()),
        }
    }
}

/// How an object says where its workloads are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Cluster(ClusterRef),
    Destination(Destination),
    /// The members that were joined for this Cluster of Cluster API, as their annotation names it.
    JoinedFrom(String),
    /// The clusters in the trackers of this KubeVela Application.
    Tracked(ObjectId),
}

impl Target {
    /// `None` if no cluster can have that name. An empty one means the hub.
    pub(crate) fn named(cluster: &str) -> Option<Self> {
        let name = if cluster.is_empty() { LOCAL } else { cluster };
        (name.parse().ok().filter(|_| !name.contains('/'))).map(Self::Cluster)
    }
}

/// The ApplicationSet that owns an Application, in the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: String,
    pub uid: String,
}

/// What one object has deployed.
#[derive(Debug, Default)]
pub struct Workloads {
    pub targets: Vec<Target>,
    /// Whether it chooses clusters by their labels, and so may be meant for more than `targets`.
    pub selects_by_label: bool,
    /// Why they would stay if the object were deleted now. `None` if they would go with it.
    pub why_kept: Option<&'static str>,
    /// The merge patch that makes them stay, if the tool has one.
    pub keep_workloads_patch: Option<Value>,
    /// How a person makes them outlast an edit that takes the object off a cluster.
    pub how_to_keep: &'static str,
    pub owner: Option<Owner>,
    /// A higher wave is deployed later, and so removed earlier.
    pub wave: i64,
    pub depends_on: Vec<ObjectId>,
}

/// The kinds whose deletion can remove workloads.
pub fn kinds() -> impl Iterator<Item = &'static Kind> {
    let all = Tool::ALL.iter().flat_map(|tool| tool.description().kinds);
    all.filter(|kind| kind.read_workloads.is_some())
}

pub(crate) fn finalizers(metadata: Node<'_>) -> Vec<String> {
    metadata.get("finalizers").decode().unwrap_or_default()
}
