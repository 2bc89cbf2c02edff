//! Open Cluster Management. A member is a ManagedCluster, and a ManifestWork uses the cluster that
//! its namespace is named after.

mod managed_cluster;

use fleet_core::foreign::{Crd, named};
use kube_core::ApiResource;

pub use self::managed_cluster::{
    ClientConfig, ManagedCluster, ManagedClusterSpec, ManagedClusterStatus,
};
use crate::{tool::Description, usage::Kind};

/// Marks a ManifestWork or a CSR as an add-on's own.
pub const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";
/// Marks the ManifestWorks by which ACM installs its agent on every cluster.
const KLUSTERLET_LABEL: &str = "import.open-cluster-management.io/klusterlet-works";
const WORK_GROUP: &str = "work.open-cluster-management.io";

pub const MANAGED_CLUSTERS: Crd = Crd {
    group: "cluster.open-cluster-management.io",
    plural: "managedclusters",
    kind: "ManagedCluster",
    versions: &["v1"],
};

pub(crate) static DESCRIPTION: Description = Description {
    kinds: &[Kind {
        group: WORK_GROUP,
        resource: "manifestworks",
        name: "ManifestWork",
        version: Some("v1"),
        metadata_only: true,
        read: |work, found| {
            let has_label = |key| work.labels.get(key).exists();
            if !has_label(ADDON_LABEL) && !has_label(KLUSTERLET_LABEL) {
                found.insert(work.user.namespace.as_deref().unwrap_or_default());
            }
            Ok(())
        },
        ..Kind::DEFAULTS
    }],
    ..Description::EMPTY
};

pub fn managed_cluster() -> ApiResource {
    ApiResource::erase::<ManagedCluster>(&())
}

pub fn manifest_work() -> ApiResource {
    named(WORK_GROUP, "v1", "ManifestWork", "manifestworks")
}
