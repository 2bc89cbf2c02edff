//! The GitopsCluster. `manifests/components/gitops/crd.yaml` is generated from these types.

use fleet_core::foreign::Crd;
use fleet_tools::capi;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::runtime::{ConditionsStatus, CustomObject};

pub const GITOPS_CLUSTERS: Crd = Crd {
    group: "gitops.weave.works",
    plural: "gitopsclusters",
    kind: "GitopsCluster",
    versions: &["v1alpha1"],
};

pub const FINALIZER: &str = "clusters.gitops.weave.works";
/// Declares a cluster with a `secretRef` provisioned. Its presence counts, whatever its value.
pub const PROVISIONED: &str = "clusters.gitops.weave.works/provisioned";
/// Asks for no finalizer, with either kind of reference. Its presence counts.
pub const NO_FINALIZER: &str = "clusters.gitops.weave.works/no-secret-finalizer";

/// Where the cluster's kubeconfig is. Exactly one of the references is set.
#[allow(clippy::duplicated_attributes, reason = "columns share a type")]
#[derive(Clone, Debug, Default, CustomResource, KubeSchema, Deserialize, Serialize)]
#[kube(
    group = "gitops.weave.works",
    version = "v1alpha1",
    kind = "GitopsCluster",
    namespaced,
    status = "Status",
    doc = "A cluster that GitOps tools deliver to.",
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(
        name = "ClusterConnectivity",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"ClusterConnectivity\")].status"
    )
)]
#[x_kube(validation = Rule::new("has(self.secretRef) != has(self.capiClusterRef)").message("set exactly one of secretRef and capiClusterRef"))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// A Secret in this namespace, with a kubeconfig under the key `value` or `value.yaml`.
    secret_ref: Option<Name>,
    /// A Cluster API Cluster in this namespace.
    capi_cluster_ref: Option<Name>,
}

#[derive(Clone, Debug, JsonSchema, Deserialize, Serialize)]
struct Name {
    name: String,
}

/// What the controller last found.
#[derive(Clone, Debug, JsonSchema, Deserialize, Serialize)]
pub struct Status {
    /// Ready, ClusterConnectivity and ClusterProvisioned.
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, JsonSchema, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: Truth,
    reason: String,
    message: String,
    #[schemars(description = "When the status, reason or message last changed.")]
    last_transition_time: Time,
    /// The `metadata.generation` that this is about.
    observed_generation: Option<i64>,
}

#[derive(Clone, Debug, JsonSchema, Deserialize, Serialize)]
enum Truth {
    True,
    False,
    Unknown,
}

/// A GitopsCluster as it is read. The hub may have another CRD than ours, which admits objects
/// that [`GitopsCluster`] could not decode.
pub type StoredCluster = CustomObject<Spec, ConditionsStatus>;

/// What a GitopsCluster refers to, by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Secret(String),
    Cluster(String),
}

impl Reference {
    /// `None` unless exactly one is set, which a CRD without our rule does not ensure.
    pub fn of(object: &StoredCluster) -> Option<Self> {
        let spec = object.spec.get().ok()?.clone();
        match (spec.secret_ref, spec.capi_cluster_ref) {
            (Some(secret), None) => Some(Self::Secret(secret.name)),
            (None, Some(cluster)) => Some(Self::Cluster(cluster.name)),
            _ => None,
        }
    }

    pub fn kubeconfig_secret(&self) -> String {
        match self {
            Self::Secret(name) => name.clone(),
            Self::Cluster(name) => capi::kubeconfig_secret(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use kube::CustomResourceExt;

    use super::*;

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_generate() {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../manifests/components/gitops/crd.yaml");
        let generated = format!(
            "# Generated from the Rust types; do not edit.\n{}",
            fleet_core::yaml::to_string(&GitopsCluster::crd()).unwrap()
        );
        if std::env::var_os("FLEET_UPDATE_CRD").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let shipped = std::fs::read_to_string(&path).unwrap();
        assert_eq!(shipped, generated, "run this test with FLEET_UPDATE_CRD=1");
        assert_eq!(GitopsCluster::crd_name(), GITOPS_CLUSTERS.name());
    }
}
