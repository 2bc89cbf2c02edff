//! Open Cluster Management's kinds that the inventory reads, with the fields that it uses.

use fleet_core::foreign::{Crd, Guarded};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

pub const INFOS: Crd = Crd {
    group: "internal.open-cluster-management.io",
    plural: "managedclusterinfos",
    kind: "ManagedClusterInfo",
    versions: &["v1beta1"],
};

pub const ADDONS: Crd = Crd {
    group: "addon.open-cluster-management.io",
    plural: "managedclusteraddons",
    kind: "ManagedClusterAddOn",
    versions: &["v1alpha1", "v1beta1"],
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ManagedClusterInfo {
    pub metadata: ObjectMeta,
    pub spec: Guarded<InfoSpec>,
    pub status: Guarded<InfoStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InfoSpec {
    pub master_endpoint: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InfoStatus {
    #[serde(rename = "consoleURL")]
    pub console_url: Option<String>,
    pub node_list: Option<Vec<IgnoredAny>>,
}

/// It is in the namespace that has its cluster's name.
#[derive(Deserialize)]
pub struct ManagedClusterAddOn {
    pub metadata: ObjectMeta,
}
