//! Cluster API. Its `Cluster`, in either version, is something to join; none of its objects uses one.

use fleet_core::foreign::{Conditions, Crd, Guarded};
use kube_core::ObjectMeta;
use serde::Deserialize;

use crate::{
    integrations::ConfigSection,
    tool::Description,
    usage::{Kind, Object, Scope},
    workloads::{Target, Workloads},
};

pub(crate) static DESCRIPTION: Description = Description {
    config_sections: &[ConfigSection::AutoJoin],
    kinds: &[Kind {
        group: CLUSTERS.group,
        resource: CLUSTERS.plural,
        name: "Cluster.cluster.x-k8s.io",
        scope: Scope::Never,
        read_workloads: Some(cluster_workloads),
        ..Kind::DEFAULTS
    }],
    ..Description::EMPTY
};

pub const CLUSTERS: Crd = Crd {
    group: "cluster.x-k8s.io",
    plural: "clusters",
    kind: "Cluster",
    versions: &["v1beta2", "v1beta1"],
};

const PAUSED: &str = "cluster.x-k8s.io/paused";

/// The Secret beside a Cluster that holds its kubeconfig.
pub fn kubeconfig_secret(cluster: &str) -> String {
    format!("{cluster}-kubeconfig")
}

/// The member that such a Secret leads to.
pub(crate) fn target_of_kubeconfig(namespace: &str, secret: &str) -> Option<Target> {
    Some(target(namespace, secret.strip_suffix("-kubeconfig")?))
}

fn target(namespace: &str, cluster: &str) -> Target {
    Target::JoinedFrom(format!("capi/{namespace}/{cluster}"))
}

/// Deleting a Cluster destroys the member, unless `clusterctl move` has taken it to another hub.
fn cluster_workloads(cluster: Object<'_>) -> Workloads {
    let annotations = cluster.json.get("metadata").get("annotations");
    let is_moved = (annotations.get("clusterctl.cluster.x-k8s.io/delete-for-move")).exists();
    let namespace = cluster.id.namespace.as_deref().unwrap_or_default();
    Workloads {
        targets: vec![target(namespace, &cluster.id.name)],
        why_kept: is_moved.then_some("it has been moved"),
        ..Workloads::default()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Spec {
    paused: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    phase: Option<String>,
    /// Only in v1beta1.
    control_plane_ready: Option<bool>,
    /// Only in v1beta2.
    initialization: Option<Initialization>,
    #[serde(default)]
    conditions: Guarded<Conditions>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialization {
    control_plane_initialized: Option<bool>,
}

/// Whether the control plane has ever come up. It says nothing of its health now.
pub fn is_control_plane_ready(status: &Guarded<Status>) -> bool {
    status.get().is_ok_and(|status| {
        let initialization = status.initialization.as_ref();
        initialization.and_then(|steps| steps.control_plane_initialized) == Some(true)
            || status.control_plane_ready == Some(true)
    })
}

/// Whether the API server has ever answered. Only a condition says so for a Cluster without a
/// `controlPlaneRef`, and up to Cluster API 1.10, where `controlPlaneReady` waits for a ready node.
/// That node may in turn wait for a network plugin that is deployed through the fleet.
pub fn has_api_server(status: &Guarded<Status>) -> bool {
    let conditions = status.get().and_then(|status| status.conditions.get());
    conditions.is_ok_and(|all| all.require("ControlPlaneInitialized").is_ok())
        || is_control_plane_ready(status)
}

/// Whether it has infrastructure and an endpoint, if not yet a control plane.
pub fn is_provisioned(status: &Guarded<Status>) -> bool {
    status
        .get()
        .is_ok_and(|status| status.phase.as_deref() == Some("Provisioned"))
}

pub fn is_paused(spec: &Guarded<Spec>, metadata: &ObjectMeta) -> bool {
    spec.get().is_ok_and(|spec| spec.paused == Some(true))
        || metadata
            .annotations
            .iter()
            .any(|all| all.contains_key(PAUSED))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_control_plane_is_read_in_either_version() {
        for (status, is_ready) in [
            (json!({"controlPlaneReady": true}), true),
            (
                json!({"initialization": {"controlPlaneInitialized": true}}),
                true,
            ),
            (
                json!({"controlPlaneReady": false, "initialization": {}}),
                false,
            ),
            (json!({"controlPlaneReady": "yes"}), false),
            (json!(null), false),
        ] {
            let read = from_value(status.clone()).unwrap();
            assert_eq!(is_control_plane_ready(&read), is_ready, "{status}");
        }
    }
}
