//! What the controller cannot be sure of, it keeps.

use std::sync::Arc;

use anyhow::Result;
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::proxy::{Action, Seen};
use fleet_tests::{Proxy, crds, kinds};
use serde_json::json;
use tokio::sync::{Notify, watch};

use crate::objects::{ADDONS, addon, cluster, collected_cluster, info, secret, set_labels};
use crate::rig::{Stage, idle, reaches, swept};

/// Whether it is a page of the list that a watch begins with.
fn lists(seen: &Seen, plural: &str) -> bool {
    seen.path.ends_with(plural) && seen.query.contains("limit=")
}

/// Whether it asks about one object before a deletion.
fn asks(seen: &Seen, plural: &str) -> bool {
    seen.path.ends_with(plural) && !seen.is_watch() && !lists(seen, plural)
}

fn page(metadata: serde_json::Value) -> Action {
    Action::Reply(json!({"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": []}))
}

/// Leaves rows of "deleted", which is gone, and of "no-add-on", which has only lost its add-on.
async fn stage_with_stale_rows() -> Result<Stage> {
    let stage = Stage::take().await?;
    for name in ["deleted", "no-add-on"] {
        cluster(stage.hub, name, json!({})).await?;
    }
    info(stage.hub, "no-add-on", "no-add-on", "").await?;
    stage.run_once().await?;
    stage.search.collect(&["deleted", "no-add-on"]).await?;
    stage.hub.delete(kinds::MANAGED_CLUSTER, "deleted").await?;
    Ok(stage)
}

async fn stale_rows_stay_until_restored(stage: &Stage, proxy: &Proxy) -> Result<()> {
    stage.search.keeps(&["deleted", "no-add-on"]).await?;
    assert!(stage.search.row("deleted").await?.is_some());
    proxy.restore();
    stage.search.loses_row("deleted").await?;
    stage.search.purges("deleted").await?;
    stage.search.purges("no-add-on").await
}

#[tokio::test]
async fn a_list_that_fails_halfway_deletes_nothing() -> Result<()> {
    let stage = stage_with_stale_rows().await?;
    stage.hub.create(&secret("joined")).await?;
    let proxy = Proxy::start(stage.hub)?;
    proxy.intercept(|seen| match lists(seen, "managedclusters") {
        true if seen.query.contains("continue=") => Action::Fail(500, "etcd is away".into()),
        true => page(json!({"resourceVersion": "1", "continue": "more"})),
        false => Action::Forward,
    });
    let pod = stage.sweeper().through(&proxy).start().await?;
    pod.logged("etcd is away").await?;
    stage.search.has_row("joined").await?;
    swept(&pod).await?;
    stale_rows_stay_until_restored(&stage, &proxy).await
}

#[tokio::test]
async fn a_forbidden_list_deletes_nothing_and_erases_no_key() -> Result<()> {
    let stage = stage_with_stale_rows().await?;
    set_labels(stage.hub, "no-add-on", json!({"new": "label"})).await?;
    let proxy = Proxy::start(stage.hub)?;
    proxy.intercept(|seen| {
        match ["secrets", "managedclusteraddons", "managedclusterinfos"]
            .iter()
            .any(|plural| lists(seen, plural))
        {
            true => Action::Fail(403, "no rights".into()),
            false => Action::Forward,
        }
    });
    let pod = stage.sweeper().through(&proxy).start().await?;
    stage
        .search
        .shows("no-add-on", json!({"label": {"new": "label"}, "nodes": 3}))
        .await?;
    swept(&pod).await?;
    stale_rows_stay_until_restored(&stage, &proxy).await
}

#[tokio::test]
async fn nothing_is_deleted_unless_the_hub_confirms_it_in_full() -> Result<()> {
    let stage = stage_with_stale_rows().await?;
    let proxy = Proxy::start(stage.hub)?;
    let fail = |forbidden: &'static [&'static str], partial: &'static [&'static str]| {
        proxy.intercept(move |seen| {
            let among = |plurals: &[&str]| plurals.iter().any(|plural| asks(seen, plural));
            if among(forbidden) {
                Action::Fail(403, "no rights".into())
            } else if among(partial) {
                page(json!({"resourceVersion": "1", "continue": "more"}))
            } else {
                Action::Forward
            }
        })
    };
    fail(&["managedclusters"], &[]);
    let pod = stage.controller().through(&proxy).start().await?;
    pod.logged("no rights").await?;
    reaches(&pod, "failing_purges", |count| count == 2.0).await?;

    // The faults overlap. Otherwise a check that is under way could get a true answer about the
    // Secret before the change and one about the ManagedCluster after it, and rightly delete.
    let partial = &["secrets", "managedclusteraddons"];
    fail(&["managedclusters"], partial);
    pod.logged("list of secrets is incomplete").await?;
    fail(&[], partial);
    pod.logged("list of managedclusteraddons is incomplete")
        .await?;
    idle(&pod).await?;
    stale_rows_stay_until_restored(&stage, &proxy).await
}

#[tokio::test]
async fn a_watch_that_lags_costs_no_new_cluster_its_rows() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    cluster(hub, "new-add-on", json!({})).await?;
    let proxy = Proxy::start(hub)?;
    proxy.hold_watches();
    let pod = stage.sweeper().arg("--inventory-adopt").through(&proxy);
    let pod = pod.start().await?;
    search.has_row("new-add-on").await?;
    swept(&pod).await?;

    addon(hub, "new-add-on", "search-collector").await?;
    collected_cluster(hub, "new-cluster").await?;
    hub.create(&secret("new-secret")).await?;
    let names = ["new-add-on", "new-cluster", "new-secret"];
    search.collect(&names).await?;
    search.collect(&["gone"]).await?;
    search.purges("gone").await?;
    swept(&pod).await?;
    assert_eq!(
        search.row("new-cluster").await?,
        None,
        "the watch does not lag"
    );
    search.keeps(&names).await?;
    proxy.restore();
    search.lists(&names).await
}

#[tokio::test]
async fn a_row_written_after_the_hub_answered_outlives_the_purge() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    collected_cluster(hub, "rejoined").await?;
    let proxy = Proxy::start(hub)?;
    let pod = stage.controller().through(&proxy).start().await?;
    search.has_row("rejoined").await?;

    // The CRD is asked about last, when the cluster has been found missing.
    search.collect(&["rejoined"]).await?;
    let (asked, (resume, resumed)) = (Arc::new(Notify::new()), watch::channel(()));
    let asking = asked.clone();
    proxy.intercept(move |seen| {
        if asks(seen, "customresourcedefinitions") {
            asking.notify_one();
            let _ = tokio::task::block_in_place(|| {
                futures::executor::block_on(resumed.clone().changed())
            });
        }
        Action::Forward
    });
    hub.delete(kinds::MANAGED_CLUSTER, "rejoined").await?;
    tokio::time::timeout(fleet_tests::PATIENCE, asked.notified()).await?;
    collected_cluster(hub, "rejoined").await?;
    search
        .add_resource("rejoined", json!({"kind": "Late"}))
        .await?;
    drop(resume);

    idle(&pod).await?;
    assert!(
        search
            .others("rejoined")
            .await?
            .iter()
            .any(|row| row.contains("Late"))
    );
    search.has_row("rejoined").await.map(drop)
}

#[tokio::test]
async fn other_writers_lose_nothing_to_a_crd_that_goes_or_is_missing() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    addon(hub, "managed", "search-collector").await?;
    cluster(hub, "managed", json!({})).await?;
    hub.create(&secret("joined")).await?;
    let pod = stage.sweeper().start().await?;
    search.lists(&["joined", "managed"]).await?;
    search.collect(&["joined", "managed"]).await?;

    for crd in [ADDONS, crds::MANAGED_CLUSTERS] {
        // The finalizer stretches the moment in which the objects have gone and the CRD has not.
        let finalizers = |list| json!({"metadata": {"finalizers": list}});
        hub.patch(kinds::CRD, crd, &finalizers(json!(["example.com/wait"])))
            .await?;
        hub.delete(kinds::CRD, crd).await?;
        pod.until("the objects to go", || async {
            let left = hub.get(kinds::CRD, crd).await?["metadata"]["finalizers"].take();
            anyhow::ensure!(left == json!(["example.com/wait"]), "{left}");
            Ok(())
        })
        .await?;
        swept(&pod).await?;
        hub.patch(kinds::CRD, crd, &finalizers(json!(null))).await?;
        hub.gone(kinds::CRD, crd).await?;
        swept(&pod).await?;
        search.keeps(&["joined", "managed"]).await?;
    }
    search.lists(&["joined"]).await?;

    hub.delete(kinds::SECRET, &format!("{REGISTRY}/joined"))
        .await?;
    search.purges("joined").await?;
    search.keeps(&["managed"]).await
}
