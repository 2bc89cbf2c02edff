//! One leader at a time.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, ensure};
use fleet_tests::objects::text;
use fleet_tests::pod::PodBuilder;
use fleet_tests::proxy::Action;
use fleet_tests::{Kubeconfig, Pod, Proxy, kinds};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::gitops::{connect, declare};
use crate::hub::lock;
use crate::lab::{LEASE, lab};
use crate::member;
use crate::objects::once;

const DURATION: SignedDuration = SignedDuration::from_secs(5);

fn replica(hub: &Kubeconfig, [duration, deadline, retry]: [&str; 3]) -> PodBuilder {
    hub.controllers()
        .env("FLEET_LEASE_DURATION", duration)
        .env("FLEET_LEASE_RENEW_DEADLINE", deadline)
        .env("FLEET_LEASE_RETRY_PERIOD", retry)
}

fn brisk(hub: &Kubeconfig) -> PodBuilder {
    replica(hub, ["5s", "3s", "200ms"])
}

/// No timer of its own fires during a test.
fn drowsy(hub: &Kubeconfig) -> PodBuilder {
    replica(hub, ["60m", "45m", "40m"])
}

/// Waits until the Lease is the pod's and it knows so, and returns the Lease.
async fn leads(hub: &Kubeconfig, pod: &Pod) -> Result<Value> {
    let is_its = |lease: &Value| {
        lease["spec"]["holderIdentity"]
            .to_string()
            .contains(pod.name())
    };
    let lease = once(hub, kinds::LEASE, LEASE, is_its).await?;
    pod.until("the leader metric", || async {
        ensure!(is_leading(pod).await?);
        Ok(())
    })
    .await?;
    Ok(lease)
}

async fn is_leading(pod: &Pod) -> Result<bool> {
    Ok(pod.metric("fleet_controller_leader", &[]).await? == 1.0)
}

fn time(lease: &Value, field: &str) -> Result<Timestamp> {
    Ok(text(&lease["spec"][field])?.parse()?)
}

#[tokio::test]
async fn a_killed_leader_is_replaced_by_its_own_leases_clock_and_not_at_a_later_poll() -> Result<()>
{
    let (member, hub) = (member().await?, lab().await?);
    let leader = brisk(&hub).start().await?;
    leads(&hub, &leader).await?;
    let proxy = Proxy::start(&hub)?;
    let follower = drowsy(&hub).through(&proxy).start().await?;
    connect(&hub, member).await?;
    assert!(
        proxy
            .requests()
            .iter()
            .all(|seen| seen.path.contains("/leases"))
    );

    leader.kill();
    let last = hub.get(kinds::LEASE, LEASE).await?;
    let next = leads(&hub, &follower).await?;
    let silence = time(&next, "acquireTime")?.duration_since(time(&last, "renewTime")?);
    println!("took over {silence:#} after the last renewal of a {DURATION:#} Lease");
    assert!(silence >= DURATION / 10 * 9);
    assert!(next["spec"]["leaseTransitions"].as_i64() > last["spec"]["leaseTransitions"].as_i64());
    connect(&hub, member).await.map(drop)
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_hands_over_without_waiting() -> Result<()> {
    let hub = lab().await?;
    let leader = drowsy(&hub).start().await?;
    leads(&hub, &leader).await?;
    let follower = drowsy(&hub).start().await?;
    assert!(leader.stop().await?.success());
    leads(&hub, &follower).await.map(drop)
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_another_starts_and_can_lead_again() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    let proxy = Proxy::start(&hub)?;
    let first = brisk(&hub).through(&proxy).start().await?;
    leads(&hub, &first).await?;
    let second = drowsy(&hub).start().await?;

    proxy.hold_watches();
    proxy.intercept(|_| Action::Hang);
    leads(&hub, &second).await?;
    assert!(!is_leading(&first).await?);

    proxy.restore();
    second.stop().await?;
    leads(&hub, &first).await?;
    connect(&hub, member).await.map(drop)
}

#[tokio::test]
async fn a_leader_that_could_work_but_cannot_renew_does_no_work_beside_the_next() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    declare(&hub, member).await?;
    let (old_way, new_way) = (Proxy::start(&hub)?, Proxy::start(&hub)?);
    let busy = |replica: PodBuilder| replica.env("FLEET_GITOPS_RESYNC", "50ms");
    let old = busy(brisk(&hub)).through(&old_way).start().await?;
    leads(&hub, &old).await?;

    let note_work = |proxy: &Proxy, renewal: fn() -> Action| {
        let times = Arc::new(Mutex::new(Vec::new()));
        let noted = times.clone();
        proxy.intercept(move |seen| {
            if seen.path.contains("/leases") {
                return renewal();
            }
            lock(&noted).push(Instant::now());
            Action::Forward
        });
        times
    };
    let new_work = note_work(&new_way, || Action::Forward);
    let new = busy(drowsy(&hub)).through(&new_way).start().await?;
    let old_work = note_work(&old_way, || Action::Fail(503, "cut off".into()));
    new.until("the next leader to work", || async {
        ensure!(lock(&new_work).len() > 30);
        Ok(())
    })
    .await?;
    assert!(lock(&old_work).last().unwrap() < &lock(&new_work)[0]);
    Ok(())
}

#[tokio::test]
async fn a_leader_restores_a_deleted_lease_and_yields_one_that_is_taken() -> Result<()> {
    let hub = lab().await?;
    let leader = replica(&hub, ["60m", "45m", "100ms"]).start().await?;
    leads(&hub, &leader).await?;
    hub.delete(kinds::LEASE, LEASE).await?;
    leads(&hub, &leader).await?;

    hub.patch(
        kinds::LEASE,
        LEASE,
        &json!({"spec": {"holderIdentity": "another"}}),
    )
    .await?;
    leader.logged("stopped the controllers").await?;
    assert_eq!(
        hub.get(kinds::LEASE, LEASE).await?["spec"]["holderIdentity"],
        "another"
    );
    Ok(())
}
