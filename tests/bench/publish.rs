//! The publish controller: filling a namespace with copies, following a change, and writing
//! nothing at rest.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::{ControlPlane, PATIENCE, Pod, Proxy, base64, kinds};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::bench::{Bench, cluster, create_all, peak_memory, time};
use crate::report::{Bound, Report, Samples, Unit};

const FILL_RATIO: f64 = 1.5;
const CHANGE_SECONDS: f64 = 1.0;
/// Argo CD's copies cost the most: each is checked against every other's server and name.
const KIND: &str = "argocd";

pub async fn run(bench: &Bench) -> Result<Report> {
    let clusters = bench.size(5_000);
    let [mut fill, mut direct, mut change, mut memory]: [Samples; 4] = Default::default();
    for repeat in 0..bench.few_repeats() {
        let hub = bench.hub().await?;
        create_all(&hub, 0..clusters, |number| source(&hub, number)).await?;
        let namespace = hub.new_namespace("argocd").await?;
        publish_to(&hub, &namespace).await?;
        let started = Instant::now();
        let controller = hub.controllers().spawn().await?;
        at_rest(&controller, clusters).await?;
        fill.push(started.elapsed().as_secs_f64());

        let copy = |number| format!("{namespace}/fleet-cluster-{}", cluster(number));
        let model = hub.get(kinds::SECRET, &copy(clusters - 1)).await?;
        for round in 0..bench.many_repeats() {
            let (number, value) = (round * 251 % clusters, format!("{repeat}-{round}"));
            let took = time(relabel(&hub, &cluster(number), &copy(number), &value)).await?;
            change.push(took);
        }
        memory.push(peak_memory(&controller)?);
        controller.stop().await?;
        let writes = writes_after_restart(&hub, clusters).await?;
        ensure!(writes == 0, "the controller made {writes} writes at rest");

        let elsewhere = hub.new_namespace("direct").await?;
        let same = |number| Ok(like(&model, &elsewhere, number));
        direct.push(time(create_all(&hub, 0..clusters, same)).await?);
    }

    let mut report = Report::new(format!("Publishing {clusters} clusters to Argo CD"));
    let what = "From the controller's start to the last copy";
    report.figure(what, &fill, Unit::Seconds);
    report.figure("Creating as many Secrets directly", &direct, Unit::Seconds);
    let what = "From sending a change to reading it in the copy";
    report.figure(what, &change, Unit::Seconds);
    report.figure("The controller's peak memory", &memory, Unit::Mebibytes);
    let what = "Publishing to creating directly";
    report.target(what, fill.over(&direct), Bound::AtMost(FILL_RATIO));
    let what = format!("The slowest change to {CHANGE_SECONDS} s");
    report.target(what, change.most() / CHANGE_SECONDS, Bound::AtMost(1.0));
    report.note("Started again with every copy in step, the controller wrote only its Lease.");
    Ok(report)
}

fn source(hub: &ControlPlane, number: usize) -> Result<Value> {
    let mut secret = fixtures::cluster_secret(&cluster(number), hub)?;
    secret["metadata"]["labels"]["region"] = json!(format!("region-{}", number % 20));
    secret["data"]["endpoint"] = json!(base64(server(number)));
    // As long as a ServiceAccount's.
    secret["data"]["token"] = json!(base64("t".repeat(1_000)));
    Ok(secret)
}

fn server(number: usize) -> String {
    format!("https://{}.invalid:6443", cluster(number))
}

/// The webhook is not measured here, and would be called for no create of a copy.
async fn publish_to(hub: &ControlPlane, namespace: &str) -> Result<()> {
    let file = format!("publish: [{{kind: {KIND}, namespace: {namespace}}}]");
    let file = fleet_tests::scratch::file("integrations.yaml", file)?;
    let words = format!("--integrations {}", file.display());
    hub.install(&words).await?;
    for kind in [kinds::VALIDATING, kinds::MUTATING] {
        hub.delete(kind, "fleet-webhook").await?;
    }
    Ok(())
}

/// `model`, a copy that the controller made, for another cluster and namespace.
fn like(model: &Value, namespace: &str, number: usize) -> Value {
    let (name, made) = (cluster(number), &model["metadata"]);
    let mut secret = model.clone();
    secret["metadata"] = json!({
        "name": format!("fleet-cluster-{name}"),
        "namespace": namespace,
        "labels": made["labels"],
        "annotations": made["annotations"],
    });
    secret["data"]["name"] = json!(base64(name));
    secret["data"]["server"] = json!(base64(server(number)));
    secret
}

async fn relabel(hub: &ControlPlane, cluster: &str, copy: &str, value: &str) -> Result<()> {
    let patch = json!({"metadata": {"labels": {"round": value}}});
    let (source, started) = (format!("{REGISTRY}/{cluster}"), Instant::now());
    hub.patch(kinds::SECRET, &source, &patch).await?;
    while hub.get(kinds::SECRET, copy).await?["metadata"]["labels"]["round"] != value {
        ensure!(started.elapsed() < PATIENCE, "{copy} never got the label");
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

/// Waits until the controller's watch has shown it every copy, and it has checked them all.
async fn at_rest(controller: &Pod, copies: usize) -> Result<()> {
    let is_done = || async {
        for (name, wanted) in [("copies", copies), ("pending", 0)] {
            let name = format!("fleet_publish_{name}");
            let value = controller.metric(&name, &[]).await?;
            ensure!(value == wanted as f64, "{name} is {value}");
        }
        Ok(())
    };
    controller.until("every copy", is_done).await
}

async fn writes_after_restart(hub: &ControlPlane, copies: usize) -> Result<usize> {
    let proxy = Proxy::start(hub)?;
    let controller = hub.controllers().through(&proxy).spawn().await?;
    at_rest(&controller, copies).await?;
    controller.stop().await?;
    let writes = proxy.writes().into_iter();
    Ok(writes.filter(|it| !it.path.contains("/leases")).count())
}
