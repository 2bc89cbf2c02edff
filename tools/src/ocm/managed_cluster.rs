//! Open Cluster Management's record of a member.

use std::collections::BTreeMap;

use fleet_core::foreign::{Conditions, Guarded};
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta};
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ManagedCluster {
    pub metadata: ObjectMeta,
    pub spec: Guarded<ManagedClusterSpec>,
    pub status: Guarded<ManagedClusterStatus>,
}

fleet_core::foreign_resource!(
    ManagedCluster,
    super::MANAGED_CLUSTERS.group,
    "v1",
    super::MANAGED_CLUSTERS.plural,
    ClusterResourceScope
);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterSpec {
    pub hub_accepts_client: bool,
    pub managed_cluster_client_configs: Option<Vec<ClientConfig>>,
}

/// An address at which the member can be reached.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClientConfig {
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ManagedClusterStatus {
    pub conditions: Conditions,
    pub capacity: Option<BTreeMap<String, Quantity>>,
    version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Version {
    kubernetes: Option<String>,
}

impl ManagedCluster {
    /// The condition that says whether the hub hears from the member's agent.
    pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";

    pub fn is_accepted(&self) -> bool {
        self.spec.get().is_ok_and(|spec| spec.hub_accepts_client)
    }

    pub fn conditions(&self) -> &Conditions {
        self.status
            .get()
            .map_or(Conditions::NONE, |status| &status.conditions)
    }

    /// The version that the agent reports.
    pub fn kubernetes_version(&self) -> Option<&str> {
        self.status
            .get()
            .ok()?
            .version
            .as_ref()?
            .kubernetes
            .as_deref()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_status_that_cannot_be_decoded_leaves_the_rest() {
        let cluster: ManagedCluster = from_value(json!({
            "metadata": {"name": "east"},
            "spec": {"hubAcceptsClient": true},
            "status": {"conditions": 7},
        }))
        .unwrap();
        assert!(cluster.is_accepted() && cluster.status.get().is_err());
        assert_eq!(cluster.metadata.name.as_deref(), Some("east"));
    }
}
