//! Open Cluster Management. A member is a ManagedCluster, and a ManifestWork uses the cluster that
//! its namespace is named after.

mod managed_cluster;

use fleet_core::foreign::{Crd, named};
use fleet_core::json::Node;
use kube_core::ApiResource;
use serde_json::json;

pub use self::managed_cluster::{
    ClientConfig, ManagedCluster, ManagedClusterSpec, ManagedClusterStatus,
};
use crate::{
    tool::Description,
    usage::{Kind, Object},
    workloads::{Target, Workloads},
};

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
        read_references: |work, found| {
            found.add_cluster(cluster_of(work).unwrap_or_default());
            Ok(())
        },
        read_workloads: Some(manifest_work_workloads),
        ..Kind::DEFAULTS
    }],
    ..Description::EMPTY
};

/// `None` for a ManifestWork that the platform puts on every cluster, and removes again by itself.
fn cluster_of(work: Object<'_>) -> Option<&str> {
    let is_the_platforms = (work.labels.fields([ADDON_LABEL, KLUSTERLET_LABEL])).map(Node::exists);
    (work.id.namespace.as_deref()).filter(|_| !is_the_platforms.contains(&true))
}

/// The agent orphans by taking itself off the owners of each resource, when it next applies the
/// ManifestWork. It applies none that is being deleted, so the option counts only once it has.
fn manifest_work_workloads(work: Object<'_>) -> Workloads {
    let [metadata, spec, status] = work.json.fields(["metadata", "spec", "status"]);
    let policy = spec.get("deleteOption").get("propagationPolicy").text();
    let is_behind = status.get("conditions").items().into_iter().any(|it| {
        let [kind, status, seen] = it.fields(["type", "status", "observedGeneration"]);
        let is_current = seen.decode::<i64>() >= metadata.get("generation").decode();
        kind.text().as_deref() == Some("Applied")
            && !(is_current && status.text().as_deref() == Some("True"))
    });
    let orphans = policy.as_deref() == Some("Orphan") && !is_behind;
    Workloads {
        targets: cluster_of(work)
            .and_then(Target::named)
            .into_iter()
            .collect(),
        why_kept: orphans.then_some("its deleteOption is Orphan"),
        how_to_keep: "set its spec.deleteOption.propagationPolicy to Orphan",
        keep_workloads_patch: Some(
            json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}),
        ),
        ..Workloads::default()
    }
}

pub fn managed_cluster() -> ApiResource {
    ApiResource::erase::<ManagedCluster>(&())
}

pub fn manifest_work() -> ApiResource {
    named(WORK_GROUP, "v1", "ManifestWork", "manifestworks")
}
