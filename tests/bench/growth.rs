//! The guard as the hub grows: the webhook's start, its memory, and the cost of a detach.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet_tests::{Pod, kinds};
use http::Request;
use http_body_util::BodyExt;
use kube::client::Body;

use crate::bench::{Bench, memory_request, peak_memory};
use crate::fleet::Fleet;
use crate::machine::BusyCores;
use crate::report::{Bound, Report, Samples, Unit};
use crate::workload::{ARGOCD_NAMESPACE, Workload};

const PLUGIN: &str = "kubectl-fleet";
const MOST_BYTES: f64 = 2e6;

#[derive(Default)]
struct Figures {
    list: Samples,
    list_bytes: Samples,
    start: Samples,
    start_memory: Samples,
    detach: Samples,
    detach_bytes: Samples,
    busy_detach: Samples,
    batch: Samples,
    memory: Samples,
    missed_proofs: f64,
}

pub async fn run(bench: &Bench) -> Result<Report> {
    let own;
    let fleet = match bench.workload {
        Workload::Kubevela => Fleet::shared(bench).await?,
        other => {
            own = Fleet::start(bench, other, bench.clusters()).await?;
            &own
        }
    };
    let mut report = Report::new(format!(
        "The guard, with {} clusters and {} Applications",
        bench.clusters(),
        fleet.workload.name(),
    ));
    let request = memory_request(&fleet.hub, "fleet-webhook").await?;
    for size in [bench.size(1_000), bench.applications()] {
        fleet.grow_to(size).await?;
        let is_largest = size == bench.applications();
        let figures = measure(bench, fleet, is_largest).await?;
        figures.print(&mut report, size, bench.clusters());
        if is_largest {
            figures.judge(&mut report, bench.clusters(), request);
        }
    }
    Ok(report)
}

async fn measure(bench: &Bench, fleet: &Fleet, with_batch: bool) -> Result<Figures> {
    let mut figures = Figures::default();
    let detach = async |count| fleet.detach(PLUGIN, fleet.add_unused(count).await?).await;
    for _ in 0..bench.few_repeats() {
        let webhook = fleet.hub.webhook().spawn().await?;
        let started = Instant::now();
        webhook
            .until("readiness", || poll_readiness(&webhook))
            .await?;
        figures.start.push(started.elapsed().as_secs_f64());
        figures.start_memory.push(peak_memory(&webhook)?);
        webhook.ready().await?;
        // Argo CD's Applications use a cluster through its copy.
        let _publisher = match fleet.workload {
            Workload::Argocd => Some(publisher(fleet, bench.clusters()).await?),
            Workload::Kubevela => None,
        };
        fleet.check_guard().await?;

        for turn in 0..3 {
            // The API server's bookmarks have a beat, which each detach should meet at another point.
            tokio::time::sleep(Duration::from_millis(350) * turn).await;
            let idle = detach(1).await?;
            figures.detach.push(idle.seconds);
            figures.detach_bytes.push(idle.bytes);
            let _busy = BusyCores::start()?;
            tokio::time::sleep(Duration::from_millis(350) * turn).await;
            figures.busy_detach.push(detach(1).await?.seconds);
        }
        if with_batch {
            figures.batch.push(detach(bench.clusters()).await?.seconds);
        }
        figures.memory.push(peak_memory(&webhook)?);
        let missed = webhook.metric("fleet_usage_proofs_total", &["missed"]);
        figures.missed_proofs += missed.await?;

        let (seconds, bytes) = whole_list(fleet).await?;
        figures.list.push(seconds);
        figures.list_bytes.push(bytes);
    }
    Ok(figures)
}

impl Figures {
    fn print(&self, report: &mut Report, size: usize, clusters: usize) {
        let batch = format!("`detach -l`, {clusters} clusters");
        for (what, samples, unit) in [
            ("one whole list", &self.list, Unit::Seconds),
            ("its size", &self.list_bytes, Unit::Bytes),
            ("the webhook's start", &self.start, Unit::Seconds),
            ("peak memory by then", &self.start_memory, Unit::Mebibytes),
            ("`detach`", &self.detach, Unit::Seconds),
            ("its traffic", &self.detach_bytes, Unit::Bytes),
            ("`detach`, all cores busy", &self.busy_detach, Unit::Seconds),
            (&batch, &self.batch, Unit::Seconds),
            ("peak memory at the end", &self.memory, Unit::Mebibytes),
        ] {
            if !samples.is_empty() {
                report.figure(format!("{size} Applications: {what}"), samples, unit);
            }
        }
        let missed = self.missed_proofs;
        report.note(format!("{size} Applications: {missed} proofs missed."));
    }

    fn judge(&self, report: &mut Report, clusters: usize, request: f64) {
        let batch = format!("{clusters} detaches to one");
        let memory = format!("The highest peak to the request of {request} MiB");
        let traffic = self.detach_bytes.most() / MOST_BYTES;
        let busy = self.busy_detach.over(&self.detach);
        for (what, ratio, most) in [
            ("A detach's most traffic to 2 MB", traffic, 1.0),
            ("A detach on busy cores to one on idle ones", busy, 2.0),
            (&batch, self.batch.over(&self.detach), 10.0),
            (&memory, self.memory.most() / request, 1.0),
        ] {
            report.target(what, ratio, Bound::AtMost(most));
        }
    }
}

/// The seconds and bytes of one request for all Applications. The answer is counted, not parsed.
async fn whole_list(fleet: &Fleet) -> Result<(f64, f64)> {
    let path = fleet.hub.collection(fleet.workload.kind(), "").await?;
    let started = Instant::now();
    let request = Request::get(path).body(Body::empty())?;
    let response = fleet.hub.client()?.send(request).await?;
    ensure!(response.status().is_success(), response.status());
    let (mut body, mut bytes) = (response.into_body(), 0);
    while let Some(frame) = body.frame().await {
        bytes += frame?.into_data().unwrap_or_default().len();
    }
    Ok((started.elapsed().as_secs_f64(), bytes as f64))
}

/// The `publish` controller, once each cluster has its copy.
async fn publisher(fleet: &Fleet, clusters: usize) -> Result<Pod> {
    let controllers = fleet.hub.controllers().start().await?;
    let published = || async {
        let copies = fleet.hub.list(kinds::SECRET, ARGOCD_NAMESPACE).await?.len();
        ensure!(copies == clusters, "there are {copies}");
        Ok(())
    };
    controllers.until("the copies", published).await?;
    Ok(controllers)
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
