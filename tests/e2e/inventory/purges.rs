//! What is deleted, and when.

use anyhow::Result;
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, kinds, unique};
use serde_json::json;

use crate::objects::{
    ADDON, INFO, SEARCH_LABEL, addon, cluster, collected_cluster, condition, info, secret,
    set_labels, set_status,
};
use crate::rig::{Stage, Steady, idle, reaches, steady, swept};

#[tokio::test]
async fn deleting_a_cluster_deletes_its_rows_and_no_others() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let name = &unique("deleted");
    let neighbour = &format!("{name}-2");
    for name in [name, neighbour] {
        collected_cluster(hub, name).await?;
        search.has_row(name).await?;
        search.collect(&[name]).await?;
    }
    hub.delete(kinds::MANAGED_CLUSTER, name).await?;
    search.loses_row(name).await?;
    assert_eq!(search.others(name).await?, [""; 0]);
    search.keeps(&[neighbour]).await
}

#[tokio::test]
async fn other_writers_rows_are_untouched_until_the_search_add_on_goes() -> Result<()> {
    let Steady { hub, pod, search } = steady().await?;
    let name = &unique("offline");
    collected_cluster(hub, name).await?;
    addon(hub, name, "work-manager").await?;
    info(hub, name, name, "").await?;
    search.shows(name, json!({"nodes": 3})).await?;
    search.collect(&[name]).await?;
    let collected = search.others(name).await?;

    hub.delete(ADDON, &format!("{name}/work-manager")).await?;
    hub.delete(INFO, &format!("{name}/{name}")).await?;
    set_status(
        hub,
        name,
        json!({"conditions": [condition("ManagedClusterConditionAvailable", "Unknown")]}),
    )
    .await?;
    set_labels(hub, name, json!({SEARCH_LABEL: "unreachable"})).await?;
    let row = search
        .shows(
            name,
            json!({"label": {SEARCH_LABEL: "unreachable"}, "nodes": null}),
        )
        .await?;
    idle(pod).await?;
    assert_eq!(search.others(name).await?, collected);

    hub.delete(ADDON, &format!("{name}/search-collector"))
        .await?;
    search.purges(name).await?;
    assert_eq!(search.row(name).await?, Some(row));
    Ok(())
}

#[tokio::test]
async fn a_sweep_deletes_what_went_while_nothing_ran_and_spares_the_rest() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    for name in ["available", "deleted", "no-add-on", "no-label"] {
        collected_cluster(hub, name).await?;
    }
    for health in ["unhealthy", "unreachable"] {
        cluster(hub, health, json!({SEARCH_LABEL: health})).await?;
    }
    cluster(hub, "hub", json!({"local-cluster": "true"})).await?;
    hub.create(&secret("detached")).await?;
    hub.create(&secret("joined")).await?;
    stage.run_once().await?;

    let spared = [
        "",
        "available",
        "hub",
        "joined",
        "local",
        "local-cluster",
        "no-label",
        "unhealthy",
        "unreachable",
    ];
    let stale = ["deleted", "detached", "no-add-on"];
    let unrecorded = ["unheard-of", "Not a/name,'x'=%"];
    for names in [&spared[..], &stale, &unrecorded] {
        search.collect(names).await?;
    }
    search.add_edge("only-edges").await?;
    search
        .add_resource("unlisted-hub", json!({"_hubClusterResource": true}))
        .await?;
    search.add_edge("unlisted-hub").await?;
    hub.delete(kinds::MANAGED_CLUSTER, "deleted").await?;
    hub.delete(kinds::SECRET, &format!("{REGISTRY}/detached"))
        .await?;
    hub.delete(ADDON, "no-add-on/search-collector").await?;
    for name in ["no-add-on", "no-label"] {
        set_labels(hub, name, json!(null)).await?;
    }

    let pod = stage.controller().start().await?;
    for name in stale {
        search.purges(name).await?;
    }
    idle(&pod).await?;
    search.keeps(&unrecorded).await?;
    pod.stop().await?;

    let pod = stage.controller().arg("--inventory-adopt").start().await?;
    for name in unrecorded.into_iter().chain(["only-edges"]) {
        search.purges(name).await?;
    }
    search
        .lists(&[
            "available",
            "hub",
            "joined",
            "no-add-on",
            "no-label",
            "unhealthy",
            "unreachable",
        ])
        .await?;
    idle(&pod).await?;
    search.keeps(&spared).await?;
    search.keeps(&["unlisted-hub"]).await
}

#[tokio::test]
async fn the_timer_mends_what_others_did_to_the_table() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let names = ["edited", "moved", "nulled", "wiped"];
    for name in names {
        cluster(hub, name, json!({})).await?;
    }
    let pod = stage.sweeper().arg("--inventory-adopt").start().await?;
    search.lists(&names).await?;
    let table = "SELECT r::text FROM search.resources r";
    let before = search.column(table).await?;

    let damage = r#"
        UPDATE search.resources SET data = data || '{"cpu": 1e400, "extra": 1}' WHERE cluster = 'edited';
        UPDATE search.resources SET cluster = NULL WHERE cluster = 'moved';
        UPDATE search.resources SET data = NULL WHERE cluster = 'nulled';
        DELETE FROM search.resources WHERE cluster = 'wiped';
        INSERT INTO search.resources VALUES ('cluster__ghost', 'ghost', '{}'), ('ghost/pod', 'ghost', '{}')"#;
    search.execute(damage).await?;
    swept(&pod).await?;
    assert_eq!(search.column(table).await?, before);
    Ok(())
}

#[tokio::test]
async fn a_deletion_between_watches_or_before_a_new_list_is_not_missed() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let names = ["deleted", "kept", "relisted", "resumed"];
    for name in names {
        collected_cluster(hub, name).await?;
    }
    stage.run_once().await?;
    search.collect(&names).await?;
    let proxy = Proxy::start(hub)?;
    let pod = stage.controller().through(&proxy).start().await?;
    pod.until("the watches", || async {
        let is_watched = |plural| {
            proxy
                .requests()
                .iter()
                .any(|seen| seen.is_watch() && seen.path.ends_with(plural))
        };
        anyhow::ensure!(is_watched("managedclusters") && is_watched("managedclusteraddons"));
        Ok(())
    })
    .await?;
    let answer_watches = |action: fn() -> Action| {
        proxy.intercept(move |seen| {
            match seen.is_watch() && seen.path.contains("managedcluster") {
                true => action(),
                false => Action::Forward,
            }
        });
        proxy.disconnect();
    };

    answer_watches(|| Action::Close);
    hub.delete(ADDON, "resumed/search-collector").await?;
    proxy.restore();
    search.purges("resumed").await?;

    answer_watches(|| {
        let expired =
            json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410});
        Action::Reply(json!({"type": "ERROR", "object": expired}))
    });
    hub.delete(ADDON, "relisted/search-collector").await?;
    hub.delete(kinds::MANAGED_CLUSTER, "deleted").await?;
    search.purges("relisted").await?;
    search.purges("deleted").await?;
    search.lists(&["kept", "relisted", "resumed"]).await?;
    search.keeps(&["kept"]).await
}

#[tokio::test]
async fn a_purge_that_is_held_up_is_whole_or_nothing_and_holds_up_no_other() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let names = ["free", "locked", "rejoined"];
    for name in names {
        collected_cluster(hub, name).await?;
    }
    let pod = stage.controller().start().await?;
    search.lists(&names).await?;
    search.collect(&names).await?;
    let mut other_writer = search.pool.begin().await?;
    sqlx::query("SELECT FROM search.edges WHERE cluster <> 'free' FOR UPDATE")
        .execute(&mut *other_writer)
        .await?;

    for name in ["locked", "rejoined", "free"] {
        hub.delete(kinds::MANAGED_CLUSTER, name).await?;
    }
    cluster(hub, "new", json!({})).await?;
    search.lists(&["locked", "new", "rejoined"]).await?;
    search.keeps(&["locked", "rejoined"]).await?;

    cluster(hub, "rejoined", json!({SEARCH_LABEL: "unhealthy"})).await?;
    search
        .shows("rejoined", json!({"label": {SEARCH_LABEL: "unhealthy"}}))
        .await?;
    idle(&pod).await?;
    other_writer.rollback().await?;
    search.lists(&["new", "rejoined"]).await?;
    reaches(&pod, "failing_purges", |count| count == 0.0).await?;
    search.purges("locked").await?;
    search.keeps(&["rejoined"]).await
}

#[tokio::test]
async fn looking_for_stale_rows_does_not_read_the_table_for_each_cluster() -> Result<()> {
    const CLUSTERS: usize = 40;
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    stage.run_once().await?;
    for _ in 0..CLUSTERS {
        cluster(hub, &unique("no-add-on"), json!({})).await?;
    }
    let crowd = "INSERT INTO search.edges SELECT n, '', '', '', '', 'local-cluster' FROM generate_series(1, 2000) n;
        ANALYZE search.edges";
    search.execute(crowd).await?;

    let pod = stage.controller().start().await?;
    reaches(&pod, "rows_written_total", |rows| rows == CLUSTERS as f64).await?;
    idle(&pod).await?;
    pod.stop().await?;
    stage.disconnected().await?;
    let read = search
        .column("SELECT seq_tup_read::text FROM pg_stat_user_tables WHERE relname = 'edges'")
        .await?;
    assert!(read[0].parse::<usize>()? < 2000 * CLUSTERS / 2, "{read:?}");
    Ok(())
}

#[tokio::test]
async fn an_empty_hub_leaves_the_clusters_that_others_have_recorded() -> Result<()> {
    let stage = Stage::take().await?;
    let (search, names) = (&stage.search, ["of-another-hub", "of-the-indexer"]);
    for name in names {
        collected_cluster(stage.hub, name).await?;
    }
    stage.run_once().await?;
    search.collect(&names).await?;
    for (name, data) in names
        .into_iter()
        .zip([r#"data || '{"_hubId": "another"}'"#, "data - '_hubId'"])
    {
        let update = format!(
            "UPDATE search.resources SET data = {data} WHERE uid = 'cluster__{name}' RETURNING uid"
        );
        search.column(&update).await?;
        stage.hub.delete(kinds::MANAGED_CLUSTER, name).await?;
    }
    stage.run_once().await?;
    search.lists(&names).await?;
    search.keeps(&names).await
}
