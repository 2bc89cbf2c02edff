//! The conditions of a GitopsCluster, from what was found.

use fleet_tools::capi;

use super::resource::Reference;
use crate::runtime::Condition;

const READY: &str = "Ready";
pub const CONNECTIVITY: &str = "ClusterConnectivity";
pub const PROVISIONED: &str = "ClusterProvisioned";

/// The result of reading one object.
pub enum Lookup<T> {
    Found(T),
    /// It does not exist. Holds the message for a condition.
    Missing(String),
    /// The read failed. Holds the message for a condition.
    Failed(String),
}

impl<T> Lookup<T> {
    pub fn presence(&self) -> Lookup<()> {
        match self {
            Self::Found(_) => Lookup::Found(()),
            Self::Missing(why) => Lookup::Missing(why.clone()),
            Self::Failed(why) => Lookup::Failed(why.clone()),
        }
    }
}

pub fn invalid_reference() -> Condition {
    let message = "set exactly one of spec.secretRef and spec.capiClusterRef";
    Condition::no(READY, "InvalidReference", message)
}

pub fn cluster_api_disabled() -> Condition {
    let message = "the controller runs with --capi-enabled=false; turn that on, or use a secretRef";
    Condition::no(READY, "CAPINotEnabled", message)
}

pub fn awaiting_deletion(reference: &Reference) -> Condition {
    let (reason, kind, name) = match reference {
        Reference::Secret(name) => ("WaitingForSecretDeletion", "Secret", name),
        Reference::Cluster(name) => ("WaitingForCAPIClusterDeletion", "Cluster", name),
    };
    Condition::no(
        READY,
        reason,
        format!("waiting for {kind} {name} to be deleted"),
    )
}

pub fn ready_by_secret<T>(name: &str, secret: &Lookup<T>) -> Condition {
    match secret {
        Lookup::Found(_) => Condition::yes(READY, "SecretFound", format!("found Secret {name}")),
        Lookup::Missing(why) | Lookup::Failed(why) => Condition::no(READY, "WaitingForSecret", why),
    }
}

pub fn ready_by_cluster(name: &str, cluster: &Lookup<crate::runtime::CapiCluster>) -> Condition {
    match cluster {
        Lookup::Found(cluster) if capi::is_control_plane_ready(&cluster.status) => {
            Condition::yes(READY, "ControlPlaneReadyStatus", "")
        }
        Lookup::Found(_) => {
            let message = format!("waiting for the control plane of Cluster {name}");
            Condition::no(READY, "WaitingForControlPlaneReadyStatus", message)
        }
        Lookup::Missing(why) | Lookup::Failed(why) => {
            Condition::no(READY, "WaitingForCAPICluster", why)
        }
    }
}

pub fn provisioned(evidence: &str) -> Condition {
    Condition::yes(PROVISIONED, "ClusterProvisioned", evidence)
}

pub fn reachable() -> Condition {
    Condition::yes(
        CONNECTIVITY,
        "ClusterConnectionSucceeded",
        "the cluster accepts the credential",
    )
}

pub fn unreachable(why: impl Into<String>) -> Condition {
    Condition::no(CONNECTIVITY, "ClusterConnectionFailed", why)
}
