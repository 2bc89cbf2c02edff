//! The row of a ManagedCluster, field by field.

use anyhow::{Context, Result};
use fleet_tests::programs::checkout;
use fleet_tests::{crds, kinds, unique};
use serde_json::{Value, json};

use crate::objects::{INFO, SEARCH_LABEL, cluster, condition, info, set_labels, set_status};
use crate::rig::{Stage, Steady, idle, metric, steady, swept};

#[tokio::test]
async fn a_row_is_exactly_what_the_search_api_reads() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let east = cluster(hub, "east", json!({SEARCH_LABEL: "available"})).await?;
    let status = json!({
        "capacity": {"cpu": "12", "memory": "48Gi"},
        "version": {"kubernetes": "v1.33.2"},
        "conditions": [condition("HubAcceptedManagedCluster", "True"), condition("ManagedClusterConditionAvailable", "True")],
    });
    set_status(hub, "east", status).await?;
    info(hub, "east", "east", "https://console.example").await?;

    let expected = json!({
        "kind": "Cluster",
        "kind_plural": "managedclusterinfos",
        "apigroup": "internal.open-cluster-management.io",
        "_hubClusterResource": true,
        "_hubId": hub.get(fleet_tests::kinds::NAMESPACE, "kube-system").await?["metadata"]["uid"],
        "name": "east",
        "created": east["metadata"]["creationTimestamp"],
        "cpu": 12,
        "memory": "48Gi",
        "kubernetesVersion": "v1.33.2",
        "HubAcceptedManagedCluster": "True",
        "ManagedClusterConditionAvailable": "True",
        "consoleURL": "https://console.example",
        "apiEndpoint": "https://api.example:6443",
        "nodes": 3,
        "label": {SEARCH_LABEL: "available"},
        "addon": {
            "application-manager": "false",
            "cert-policy-controller": "false",
            "cluster-proxy": "false",
            "config-policy-controller": "false",
            "governance-policy-framework": "false",
            "iam-policy-controller": "false",
            "observability-controller": "false",
            "search-collector": "true",
            "work-manager": "false",
        },
    });
    assert_eq!(search.shows("east", expected.clone()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn what_is_removed_from_the_hub_is_removed_from_the_row() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let name = &unique("shrinks");
    cluster(hub, name, json!({"a": "1", "b": "2"})).await?;
    set_status(
        hub,
        name,
        json!({"conditions": [condition("A", "False"), condition("B", "Unknown")]}),
    )
    .await?;
    info(hub, name, name, "https://console.example").await?;
    search
        .shows(
            name,
            json!({"label": {"a": "1", "b": "2"}, "A": "False", "B": "Unknown", "nodes": 3}),
        )
        .await?;

    set_labels(hub, name, json!({"a": null})).await?;
    set_status(hub, name, json!({"conditions": [condition("B", "True")]})).await?;
    search
        .shows(name, json!({"label": {"b": "2"}, "A": null, "B": "True"}))
        .await?;

    set_labels(hub, name, Value::Null).await?;
    hub.delete(INFO, &format!("{name}/{name}")).await?;
    let bare = json!({
        "label": null, "addon": null, "consoleURL": null, "nodes": null, "apiEndpoint": null,
        "cpu": 0, "memory": "0", "kubernetesVersion": "",
    });
    search.shows(name, bare).await.map(drop)
}

#[tokio::test]
async fn cpu_rounds_up_and_memory_is_spelt_as_the_api_server_would() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let name = &unique("sized");
    cluster(hub, name, json!({})).await?;
    for (cpu, whole) in [(json!("7500m"), 8), (json!(4), 4), (json!("0.5"), 1)] {
        set_status(hub, name, json!({"capacity": {"cpu": cpu}})).await?;
        search.shows(name, json!({"cpu": whole})).await?;
    }
    for memory in [
        "49152Mi",
        "1.5Gi",
        "16265940Ki",
        "0.5Ki",
        "1.1Ki",
        "1000",
        "1024",
        "12000000k",
        "1.5",
        "12e6",
        "1e4",
        "0Gi",
    ] {
        let quota = json!({
            "apiVersion": "v1", "kind": "ResourceQuota",
            "metadata": {"namespace": "default", "name": unique("quota")},
            "spec": {"hard": {"memory": memory}},
        });
        let canonical = hub.create(&quota).await?["spec"]["hard"]["memory"].take();
        set_status(hub, name, json!({"capacity": {"memory": memory}})).await?;
        search.shows(name, json!({"memory": canonical})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_condition_cannot_replace_a_property() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let name = &unique("conditions");
    cluster(hub, name, json!({})).await?;
    let conditions =
        ["name", "kind", "namespace", "label", "Ready"].map(|kind| condition(kind, "True"));
    set_status(hub, name, json!({"conditions": conditions})).await?;
    let expected =
        json!({"Ready": "True", "name": name, "kind": "Cluster", "namespace": null, "label": null});
    search.shows(name, expected).await.map(drop)
}

#[tokio::test]
async fn an_info_counts_only_in_its_clusters_namespace_and_makes_no_row() -> Result<()> {
    let Steady { hub, pod, search } = steady().await?;
    let [victim, deleted, never, witness] = &["victim", "deleted", "never", "witness"].map(unique);
    for name in [victim, deleted, witness] {
        cluster(hub, name, json!({})).await?;
        search.has_row(name).await?;
    }
    hub.delete(kinds::MANAGED_CLUSTER, deleted).await?;
    search.loses_row(deleted).await?;

    for (namespace, name) in [
        (witness, victim),
        (deleted, deleted),
        (never, never),
        (witness, witness),
    ] {
        info(hub, namespace, name, "https://console.example").await?;
    }
    search.shows(witness, json!({"nodes": 3})).await?;
    idle(pod).await?;
    assert_eq!(search.has_row(victim).await?.get("consoleURL"), None);
    assert_eq!(
        (search.row(deleted).await?, search.row(never).await?),
        (None, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_cannot_be_decoded_keeps_its_rows() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let pod = stage.sweeper().start().await?;
    cluster(hub, "odd", json!({SEARCH_LABEL: "available"})).await?;
    set_status(hub, "odd", json!({"capacity": {"cpu": "2"}})).await?;
    let before = search.shows("odd", json!({"cpu": 2})).await?;
    search.collect(&["odd"]).await?;

    // Even the strictest CRD lets this through.
    set_status(hub, "odd", json!({"capacity": {"cpu": "9Ei"}})).await?;
    pod.logged("cannot decode").await?;
    swept(&pod).await?;
    assert_eq!(search.row("odd").await?, Some(before));
    search.keeps(&["odd"]).await
}

#[tokio::test]
async fn a_row_that_is_right_is_neither_written_nor_locked() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    cluster(hub, "still", json!({"a": "b"})).await?;
    info(hub, "still", "still", "https://console.example").await?;
    stage.run_once().await?;
    search.shows("still", json!({"nodes": 3})).await?;
    let version = "SELECT concat(xmin, ' ', xmax) FROM search.resources";
    let before = search.column(version).await?;

    let pod = stage.sweeper().start().await?;
    swept(&pod).await?;
    hub.patch(
        kinds::MANAGED_CLUSTER,
        "still",
        &json!({"spec": {"leaseDurationSeconds": 5}}),
    )
    .await?;
    swept(&pod).await?;
    assert_eq!(search.column(version).await?, before);
    assert_eq!(metric(&pod, "rows_written_total").await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn rows_follow_the_crds_as_they_come_go_and_return() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let both = [crds::MANAGED_CLUSTERS, crate::objects::INFOS];
    hub.remove_crds(&both).await?;
    let pod = stage.controller().start().await?;
    pod.logged("waiting for the CRD").await?;
    for name in ["first", "second"] {
        hub.install_crds(&both).await?;
        cluster(hub, name, json!({})).await?;
        info(hub, name, name, "").await?;
        search.shows(name, json!({"nodes": 3})).await?;
        hub.remove_crds(&both).await?;
        search.lists(&[]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_queries_in_the_manual_run() -> Result<()> {
    let Steady { search, .. } = steady().await?;
    let manual = std::fs::read_to_string(checkout().join("docs/reference/inventory.md"))?;
    let blocks: Vec<_> = manual.split("```sql").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        search
            .execute(block.split_once("```").context("the block has no end")?.0)
            .await?;
    }
    Ok(())
}
