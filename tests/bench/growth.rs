//! The webhook's start-up and memory as the hub grows.

use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_tests::Pod;

use crate::bench::{Bench, peak_memory};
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
        let (mut start, mut memory) = <(Samples, Samples)>::default();
        for _ in 0..bench.few_repeats() {
            let webhook = hub.webhook().spawn().await?;
            let started = Instant::now();
            webhook
                .until("readiness", || poll_readiness(&webhook))
                .await?;
            start.push(started.elapsed().as_secs_f64());
            webhook.ready().await?;
            memory.push(peak_memory(&webhook)?);
        }
        report.figure(
            format!("{size} Applications: until ready"),
            &start,
            Unit::Seconds,
        );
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
