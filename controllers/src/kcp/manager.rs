//! What a ClusterManager asks for, how it is doing, and which workspace it holds.

use fleet_core::foreign::{Condition, Conditions, Crd};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use super::path::{BadPath, WorkspacePath};
use crate::runtime::{CustomObject, FIELD_MANAGER, finalizer};

/// The annotation in which a user names the workspace.
pub const WANTED_WORKSPACE: &str = "kcp-integration.open-cluster-management.io/workspace";
pub const FINALIZER: &str = "kubectl-fleet.dev/kcp-webhooks";
/// The annotation in which we record the workspace that we have written to.
pub const HELD_WORKSPACE: &str = "kubectl-fleet.dev/kcp-workspace";

pub const CLUSTER_MANAGERS: Crd = Crd {
    group: "operator.open-cluster-management.io",
    plural: "clustermanagers",
    kind: "ClusterManager",
    versions: &["v1"],
};

pub type ClusterManager = CustomObject<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    deploy_option: Option<DeployOption>,
}

#[derive(Clone, Debug, Deserialize)]
struct DeployOption {
    mode: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Conditions,
}

/// What OCM's operator says of the hub, with its message.
pub enum Health {
    Working,
    Failed(String),
    Degraded(String),
}

impl ClusterManager {
    /// The workspace that it asks for, unless it is none of our concern or is being deleted.
    pub fn wanted(&self) -> Option<Result<WorkspacePath, BadPath>> {
        if !self.name_any().starts_with("kcp-") || self.metadata.deletion_timestamp.is_some() {
            return None;
        }
        Some(self.annotations().get(WANTED_WORKSPACE)?.parse())
    }

    pub fn held(&self) -> Option<WorkspacePath> {
        self.annotations().get(HELD_WORKSPACE)?.parse().ok()
    }

    /// `None` until OCM's operator has reported it.
    pub fn health(&self) -> Option<Health> {
        let conditions = &self.status.get().ok()?.conditions;
        let message = |condition: &Condition| condition.message.clone().unwrap_or_default();
        let applied = conditions.get("Applied")?;
        if !applied.is_true() {
            return Some(Health::Failed(message(applied)));
        }
        let degraded = ["HubRegistrationDegraded", "HubPlacementDegraded"]
            .into_iter()
            .filter_map(|kind| conditions.get(kind))
            .find(|condition| condition.is_true());
        Some(degraded.map_or(Health::Working, |found| Health::Degraded(message(found))))
    }

    /// Where its CA bundle and Services may be, best first. Older releases always used its name.
    pub fn namespaces(&self) -> Vec<String> {
        let mut namespaces = vec![self.name_any()];
        if self.deploy_mode() != Some("Hosted") {
            namespaces.push("open-cluster-management-hub".to_owned());
        }
        namespaces
    }

    fn deploy_mode(&self) -> Option<&str> {
        self.spec
            .get()
            .ok()?
            .deploy_option
            .as_ref()?
            .mode
            .as_deref()
    }
}

/// Records that it holds `workspace`, or none, and returns it as it now is.
pub async fn set_held(
    api: &Api<ClusterManager>,
    manager: &ClusterManager,
    workspace: Option<&WorkspacePath>,
) -> kube::Result<ClusterManager> {
    if manager.held().as_ref() == workspace
        && finalizer::is_on(manager, FINALIZER) == workspace.is_some()
    {
        return Ok(manager.clone());
    }
    let others = manager
        .finalizers()
        .iter()
        .map(String::as_str)
        .filter(|other| *other != FINALIZER);
    let patch = json!({"metadata": {
        "resourceVersion": manager.resource_version(),
        "finalizers": others.chain(workspace.map(|_| FINALIZER)).collect::<Vec<_>>(),
        "annotations": {HELD_WORKSPACE: workspace.map(ToString::to_string)},
    }});
    api.patch(
        &manager.name_any(),
        &PatchParams::apply(FIELD_MANAGER),
        &Patch::Merge(patch),
    )
    .await
}
