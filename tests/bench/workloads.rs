//! What the `workloads` hook costs a deletion, and what a held one asks of the API server.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::argocd::{APPLICATION, RESOURCES_FINALIZER};
use fleet_tests::web::Reply;
use fleet_tests::{Kubeconfig, eventually, kinds, scratch};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use crate::bench::{Bench, cluster, time};
use crate::fleet::Fleet;
use crate::report::{Bound, Report, Samples, Unit};
use crate::workload::{ARGOCD_NAMESPACE, Workload, application};

const WITHOUT: &str = "publish: [{kind: argocd, namespace: argocd}]";

pub async fn run(bench: &Bench) -> Result<Report> {
    let (clusters, applications, batch) =
        (bench.clusters(), bench.applications(), bench.size(1_000));
    let fleet = Fleet::start(bench, Workload::Argocd, clusters).await?;
    fleet.grow_to(applications).await?;
    let hub = &fleet.hub;
    let (_webhook, _controllers) =
        tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
    let is_published = || async {
        ensure!(hub.list(kinds::SECRET, ARGOCD_NAMESPACE).await?.len() == clusters);
        Ok(())
    };
    eventually("the copies", is_published).await?;
    // Application 0 is on the one protected cluster. Each of the others is deleted once.
    hub.fleet(format!("protect {}", cluster(0))).ok().await?;
    give_finalizers(hub, &[0]).await?;
    let mut unprotected = (0..applications).filter(|n| n % clusters != 0);

    let [mut without, mut with, mut held] = <[Samples; 3]>::default();
    let mut reads = 0.0;
    for _ in 0..bench.few_repeats().min(4) {
        for (is_guarded, samples) in [(false, &mut without), (true, &mut with)] {
            guard(hub, is_guarded).await?;
            let numbers = Vec::from_iter(unprotected.by_ref().take(batch));
            give_finalizers(hub, &numbers).await?;
            // One at a time, as the ApplicationSet controller deletes.
            let deletes = async {
                for &number in &numbers {
                    delete(hub, number, "").await?.success()?;
                }
                Ok(())
            };
            samples.push(time(deletes).await?);
        }
        let before = secret_reads(hub).await?;
        let refusals = async {
            for _ in 0..batch {
                ensure!(delete(hub, 0, "").await?.status == 403);
            }
            Ok(())
        };
        held.push(time(refusals).await?);
        reads += secret_reads(hub).await? - before;
    }

    let mut report = Report::new(format!(
        "Deleting Argo CD's Applications, among {applications} on {clusters} clusters"
    ));
    report.figure(
        format!("{batch} deletions, without the hook"),
        &without,
        Unit::Seconds,
    );
    report.figure(
        format!("{batch} deletions, with the hook"),
        &with,
        Unit::Seconds,
    );
    report.figure(format!("{batch} held deletions"), &held, Unit::Seconds);
    report.target(
        "With the hook to without",
        with.over(&without),
        Bound::AtMost(3.0),
    );
    report.note(format!(
        "The API server answered {reads} gets and lists of Secrets during all held deletions."
    ));
    Ok(report)
}

/// Adds or removes the entry, and waits until the API server goes by that.
async fn guard(hub: &Kubeconfig, is_guarded: bool) -> Result<()> {
    let entry = if is_guarded {
        "guard: [{kind: workloads}]"
    } else {
        ""
    };
    let file = scratch::file("integrations.yaml", format!("{WITHOUT}\n{entry}"))?;
    hub.install(&format!("--prune --integrations {}", file.display()))
        .await?;
    let has_effect = || async {
        let reply = delete(hub, 0, "dryRun=All").await?;
        ensure!(reply.status == if is_guarded { 403 } else { 200 }, reply);
        Ok(())
    };
    eventually("the hook", has_effect).await
}

async fn give_finalizers(hub: &Kubeconfig, numbers: &[usize]) -> Result<()> {
    let patch = json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}});
    let patches = stream::iter(numbers).map(async |&number| {
        let name = format!("{ARGOCD_NAMESPACE}/{}", application(number));
        hub.patch(APPLICATION, &name, &patch).await.map(drop)
    });
    patches.buffer_unordered(16).try_collect().await
}

async fn delete(hub: &Kubeconfig, number: usize, query: &str) -> Result<Reply> {
    let name = format!("{ARGOCD_NAMESPACE}/{}", application(number));
    let path = format!("{}?{query}", hub.locate(APPLICATION, &name).await?);
    hub.request(Method::DELETE, &path, &Value::Null).await
}

/// By the API server's own count.
async fn secret_reads(hub: &Kubeconfig) -> Result<f64> {
    let metrics = hub.kubectl("get --raw /metrics").ok().await?.stdout;
    let is_read = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"resource="secrets""#)
            && (line.contains(r#"verb="GET""#) || line.contains(r#"verb="LIST""#))
    };
    let counts = metrics.lines().filter(is_read);
    Ok(counts
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}
