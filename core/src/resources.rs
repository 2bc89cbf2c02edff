//! Other systems' resources, which the fleet handles as dynamic objects.

use kube::core::{ApiResource, GroupVersionKind};

/// A resource from its group, version, kind and plural.
pub fn named(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

pub fn managed_cluster() -> ApiResource {
    named(
        "cluster.open-cluster-management.io",
        "v1",
        "ManagedCluster",
        "managedclusters",
    )
}

pub fn manifest_work() -> ApiResource {
    named(
        "work.open-cluster-management.io",
        "v1",
        "ManifestWork",
        "manifestworks",
    )
}
