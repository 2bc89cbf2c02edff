//! Only the leader writes, and the next one trusts nothing but the hub and the database.

use anyhow::{Result, ensure};
use fleet_tests::pod::PodBuilder;
use fleet_tests::proxy::Action;
use fleet_tests::{Pod, Proxy, kinds, net};
use serde_json::json;

use crate::objects::{CRDS, cluster, info, set_labels};
use crate::rig::{Stage, metric, postgres};
use crate::search::Search;

fn hasty(controller: PodBuilder) -> PodBuilder {
    controller
        .env("FLEET_LEASE_DURATION", "4s")
        .env("FLEET_LEASE_RENEW_DEADLINE", "3s")
        .env("FLEET_LEASE_RETRY_PERIOD", "200ms")
}

async fn leads(pod: &Pod, is_leader: bool) -> Result<()> {
    pod.until("leadership to move", || async {
        ensure!((pod.metric("fleet_controller_leader", &[]).await? == 1.0) == is_leader);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_standby_makes_up_for_a_killed_leader() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    for name in ["changed", "deleted"] {
        cluster(hub, name, json!({})).await?;
    }
    info(hub, "changed", "changed", "").await?;
    // The same host name must not make them one candidate.
    let replica = || hasty(stage.controller()).env("HOSTNAME", "same");
    let leader = replica().start().await?;
    search.lists(&["changed", "deleted"]).await?;
    let standby = replica().start().await?;
    set_labels(hub, "changed", json!({"by": "leader"})).await?;
    search
        .shows("changed", json!({"label": {"by": "leader"}}))
        .await?;
    // A machine that stalls can cost the leader its Lease; nothing else may.
    let has_worked = metric(&standby, "sweeps_total").await? > 0.0;
    assert!(!has_worked || leader.logs().contains("not renewed by the deadline"));

    leader.kill();
    hub.delete(kinds::MANAGED_CLUSTER, "deleted").await?;
    cluster(hub, "added", json!({})).await?;
    set_labels(hub, "changed", json!({"by": "standby"})).await?;
    search.lists(&["added", "changed"]).await?;
    search
        .shows("changed", json!({"label": {"by": "standby"}, "nodes": 3}))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_deposed_leader_stops_and_starts_afresh_when_it_leads_again() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    for name in ["locked", "wiped"] {
        cluster(hub, name, json!({})).await?;
    }
    let proxy = Proxy::start(hub)?;
    let deposed = hasty(stage.controller()).through(&proxy).start().await?;
    search.lists(&["locked", "wiped"]).await?;
    let mut other_writer = search.pool.begin().await?;
    sqlx::query("SELECT FROM search.resources WHERE cluster = 'locked' FOR UPDATE")
        .execute(&mut *other_writer)
        .await?;
    hub.delete(kinds::MANAGED_CLUSTER, "locked").await?;
    deposed.logged("cannot delete the cluster's rows").await?;

    proxy.intercept(|seen| match seen.path.contains("leases") {
        true => Action::Fail(500, "no Lease".into()),
        false => Action::Forward,
    });
    leads(&deposed, false).await?;
    stage.disconnected().await?;
    other_writer.rollback().await?;

    // With a database of its own, the successor shows what the deposed one would have written.
    let elsewhere = postgres().await?.database().await?;
    let successor = stage
        .controller()
        .env("DATABASE_URL", elsewhere.url())
        .start()
        .await?;
    cluster(hub, "added", json!({})).await?;
    Search::of(&elsewhere).lists(&["added", "wiped"]).await?;
    search.lists(&["locked", "wiped"]).await?;

    search
        .execute("DELETE FROM search.resources WHERE cluster = 'wiped'")
        .await?;
    successor.stop().await?;
    proxy.restore();
    search.lists(&["added", "wiped"]).await
}

#[tokio::test]
async fn it_stops_cleanly_with_no_crd_and_a_database_that_never_answers() -> Result<()> {
    let stage = Stage::take().await?;
    stage.hub.remove_crds(&CRDS).await?;
    let hung = net::Hung::start()?;
    let url = format!("postgres://user:password@{}/search", hung.address());
    let pod = stage.controller().env("DATABASE_URL", url).start().await?;
    pod.logged("waiting for the CRD").await?;
    assert!(pod.stop().await?.success());
    pod.logged("released the Lease").await
}
