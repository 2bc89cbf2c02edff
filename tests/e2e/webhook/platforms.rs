//! What KubeVela and ACM put on every cluster is no use of one.

use anyhow::Result;
use fleet_tests::fixtures::{REGISTRY, application};
use fleet_tests::{Kubeconfig, kinds};
use fleet_tools::usage::Lookup;
use serde_json::json;

use crate::hubs::{Fleet, Hub, denied, fleet};
use crate::sources::{packed_tracker, scan};

/// As the plugin counts them without a webhook.
async fn scanned_users(hub: &Kubeconfig, name: &str) -> Result<usize> {
    let usage = scan(&hub.client()?).await?;
    Ok(usage.uses_of(name)?.len())
}

#[tokio::test]
async fn a_klusterlet_work_is_no_use() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_cluster().await?;
    hub.ensure_namespace(&name).await?;
    let labels = json!({"import.open-cluster-management.io/klusterlet-works": "true"});
    let metadata = json!({"name": "klusterlet", "namespace": name, "labels": labels});
    let work = json!({"apiVersion": kinds::MANIFEST_WORK.0, "kind": "ManifestWork", "metadata": metadata, "spec": {}});
    hub.create(&work).await?;
    assert_eq!(scanned_users(hub, &name).await?, 0);
    hub.try_detach(&name).await?.success().map(drop)
}

#[tokio::test]
async fn an_add_on_and_its_trackers_use_only_the_clusters_that_its_policy_names() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let (name, named) = (hub.add_cluster().await?, hub.add_cluster().await?);
    let app = format!("addon-{name}");
    let key = format!("{REGISTRY}/{app}");
    let resources =
        json!([{"cluster": name, "apiVersion": "v1", "kind": "ConfigMap", "name": "x"}]);
    let mut tracker = packed_tracker(
        &app,
        "zstd",
        &zstd::encode_all(resources.to_string().as_bytes(), 1)?,
    );
    tracker["metadata"]["labels"] =
        json!({"app.oam.dev/name": app, "app.oam.dev/namespace": REGISTRY});
    hub.create(&tracker).await?;
    denied(hub.try_detach(&name).await?, 403, "ResourceTracker")?;

    let mut addon = application(REGISTRY, &app, &[&named]);
    addon["metadata"]["labels"] = json!({"addons.oam.dev/name": name});
    hub.create(&addon).await?;
    hub.patch_status(
        kinds::APPLICATION,
        &key,
        &json!({"appliedResources": resources}),
    )
    .await?;
    assert_eq!(scanned_users(hub, &name).await?, 0);
    hub.becomes_detachable(&name).await?;
    denied(hub.try_detach(&named).await?, 403, &key)?;

    // The label alone makes no add-on.
    let ordinary = json!({"metadata": {"labels": {"addons.oam.dev/name": "another"}}});
    hub.patch(kinds::APPLICATION, &key, &ordinary).await?;
    assert_eq!(scanned_users(hub, &name).await?, 2);
    denied(hub.try_detach(&name).await?, 403, "by 2 objects").map(drop)
}
