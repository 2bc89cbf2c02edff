//! The webhook's start-up and memory as the hub grows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_tests::{ControlPlane, Pod, Process, kinds};
use http::Method;
use serde_json::Value;

use crate::bench::{Bench, peak_memory, time};
use crate::report::{Bound, Report, Samples, Unit};

const APPLICATIONS: [usize; 3] = [1_000, 10_000, 50_000];

pub async fn run(bench: &Bench) -> Result<Report> {
    let hub = bench.fleet_hub().await?;
    let mut report = Report::new(format!(
        "The webhook's start, with {} clusters",
        bench.clusters()
    ));
    let mut before: Option<(usize, Samples, Samples)> = None;
    for size in APPLICATIONS.map(|full| bench.size(full)) {
        bench
            .add_applications(&hub, before.as_ref().map_or(0, |(size, ..)| *size)..size)
            .await?;
        let path = hub.collection(kinds::APPLICATION, "").await?;
        let [
            mut start,
            mut memory,
            mut list,
            mut own,
            mut server,
            mut etcd,
        ]: [Samples; 6] = Default::default();
        for _ in 0..bench.few_repeats() {
            list.push(
                time(async {
                    hub.request(Method::GET, &path, &Value::Null)
                        .await?
                        .success()
                })
                .await?,
            );
            let (server_before, etcd_before) =
                (cpu_time(hub.api_server())?, read_from_etcd(&hub).await?);
            let webhook = hub.webhook().spawn().await?;
            let started = Instant::now();
            webhook
                .until("readiness", || poll_readiness(&webhook))
                .await?;
            start.push(started.elapsed().as_secs_f64());
            own.push(cpu_time(&webhook)?);
            server.push(cpu_time(hub.api_server())? - server_before);
            etcd.push(read_from_etcd(&hub).await? - etcd_before);
            webhook.ready().await?;
            memory.push(peak_memory(&webhook)?);
        }
        let from_etcd = format!(
            "the API server's CPU time, with {:.0} of them read from etcd",
            etcd.median()
        );
        for (what, samples) in [
            ("until ready", &start),
            ("the webhook's CPU time", &own),
            (&from_etcd, &server),
            ("the bare HTTP list", &list),
        ] {
            report.figure(
                format!("{size} Applications: {what}"),
                samples,
                Unit::Seconds,
            );
        }
        report.figure(
            format!("{size} Applications: peak memory"),
            &memory,
            Unit::Mebibytes,
        );
        if let Some((smaller, start_before, memory_before)) = before {
            let linear = || Bound::AtMost(size as f64 / smaller as f64);
            report.target(
                format!("Start-up, {size} to {smaller}"),
                start.over(&start_before),
                linear(),
            );
            report.target(
                format!("Memory, {size} to {smaller}"),
                memory.over(&memory_before),
                linear(),
            );
        }
        before = Some((size, start, memory));
    }
    Ok(report)
}

/// Polls at a short, even pace, since a growing pause would show in the figure.
async fn poll_readiness(webhook: &Pod) -> Result<()> {
    while !webhook
        .admin("/readyz")
        .await
        .is_ok_and(|reply| reply.status == 200)
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// In seconds, over all its threads.
fn cpu_time(process: &Process) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let (_, fields) = stat.rsplit_once(')').context("an unknown form of stat")?;
    let user_and_system = fields
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(str::parse::<f64>);
    Ok(user_and_system.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// How many Applications the API server has listed from etcd, and so not from its cache.
async fn read_from_etcd(hub: &ControlPlane) -> Result<f64> {
    let metrics = hub
        .request(Method::GET, "/metrics", &Value::Null)
        .await?
        .success()?
        .body;
    let is_wanted = |line: &&str| {
        line.starts_with("apiserver_storage_list_fetched_objects_total")
            && line.contains("applications")
    };
    Ok(metrics
        .lines()
        .filter(is_wanted)
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}
