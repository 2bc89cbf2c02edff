//! The hub's objects, as Open Cluster Management and KubeVela write them.

use anyhow::Result;
use fleet_tests::fixtures::{CREDENTIAL_TYPE, REGISTRY};
use fleet_tests::{Kind, Kubeconfig, base64, crds, kinds};
use serde_json::{Value, json};

pub const INFO: Kind = Kind(
    "internal.open-cluster-management.io/v1beta1",
    "ManagedClusterInfo",
);
pub const ADDON: Kind = Kind(
    "addon.open-cluster-management.io/v1alpha1",
    "ManagedClusterAddOn",
);
pub const INFOS: &str = "managedclusterinfos.internal.open-cluster-management.io";
pub const ADDONS: &str = "managedclusteraddons.addon.open-cluster-management.io";
pub const CRDS: [&str; 3] = [crds::MANAGED_CLUSTERS, INFOS, ADDONS];
pub const SEARCH_LABEL: &str = "feature.open-cluster-management.io/addon-search-collector";

pub async fn cluster(hub: &Kubeconfig, name: &str, labels: Value) -> Result<Value> {
    let Kind(version, kind) = kinds::MANAGED_CLUSTER;
    let metadata = json!({"name": name, "labels": labels});
    hub.create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {"hubAcceptsClient": true}})).await
}

/// A cluster with the search add-on, and the label that says so.
pub async fn collected_cluster(hub: &Kubeconfig, name: &str) -> Result<Value> {
    addon(hub, name, "search-collector").await?;
    cluster(hub, name, json!({SEARCH_LABEL: "available"})).await
}

pub async fn set_status(hub: &Kubeconfig, name: &str, status: Value) -> Result<()> {
    hub.patch_status(kinds::MANAGED_CLUSTER, name, &status)
        .await
        .map(drop)
}

pub async fn set_labels(hub: &Kubeconfig, name: &str, labels: Value) -> Result<()> {
    let patch = json!({"metadata": {"labels": labels}});
    hub.patch(kinds::MANAGED_CLUSTER, name, &patch)
        .await
        .map(drop)
}

pub fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "reason": "Test", "message": "", "lastTransitionTime": "2026-01-05T09:30:00Z"})
}

async fn namespaced(
    hub: &Kubeconfig,
    Kind(version, kind): Kind<'_>,
    namespace: &str,
    name: &str,
    spec: Value,
) -> Result<()> {
    hub.ensure_namespace(namespace).await?;
    let metadata = json!({"namespace": namespace, "name": name});
    hub.apply(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
        .await
        .map(drop)
}

pub async fn addon(hub: &Kubeconfig, cluster: &str, name: &str) -> Result<()> {
    namespaced(
        hub,
        ADDON,
        cluster,
        name,
        json!({"installNamespace": "agent"}),
    )
    .await
}

/// A ManagedClusterInfo with three nodes.
pub async fn info(hub: &Kubeconfig, namespace: &str, name: &str, console: &str) -> Result<()> {
    namespaced(
        hub,
        INFO,
        namespace,
        name,
        json!({"masterEndpoint": "https://api.example:6443"}),
    )
    .await?;
    let status =
        json!({"consoleURL": console, "nodeList": [{"name": "a"}, {"name": "b"}, {"name": "c"}]});
    hub.patch_status(INFO, &format!("{namespace}/{name}"), &status)
        .await
        .map(drop)
}

/// A cluster Secret, to change before creating it.
pub fn secret(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": REGISTRY, "labels": {CREDENTIAL_TYPE: "ServiceAccountToken"}},
        "data": {"endpoint": base64("https://127.0.0.1:1"), "token": base64("a-token")},
    })
}

pub fn aliased_secret(name: &str, alias: &str) -> Value {
    let mut secret = secret(name);
    secret["metadata"]["annotations"] = json!({"cluster.core.oam.dev/cluster-alias": alias});
    secret
}
