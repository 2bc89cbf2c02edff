//! Other systems' resources, which the fleet handles as dynamic objects.

use kube::core::{ApiResource, GroupVersionKind};

/// A resource from its group, version, kind and plural.
pub fn named(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

pub fn application() -> ApiResource {
    named("core.oam.dev", "v1beta1", "Application", "applications")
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

/// The condition of that type in an object's `status.conditions`.
pub fn condition<'a>(object: &'a serde_json::Value, kind: &str) -> Option<&'a serde_json::Value> {
    object["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|condition| condition["type"] == kind)
}
