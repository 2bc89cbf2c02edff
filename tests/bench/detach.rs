//! `detach` of unused clusters, where each permission needs proof that no Application uses them.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::kinds;
use http::Method;
use serde_json::{Value, json};

use crate::bench::{Bench, create_all, time};
use crate::report::{Bound, Report, Samples, Unit};

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, member) = (bench.busy_hub().await?, bench.member().await?);
    let _webhook = hub.webhook().start().await?;
    let detach = async |count: usize, words: &str| {
        create_all(hub, 0..count, |n| {
            let mut secret = fixtures::cluster_secret(&format!("unused-{n}"), member)?;
            secret["metadata"]["labels"]["unused"] = json!("true");
            Ok(secret)
        })
        .await?;
        let output = hub
            .fleet("detach")
            .words(words)
            .limit(Duration::from_secs(1800))
            .ok()
            .await?;
        let left = hub.list(kinds::SECRET, REGISTRY).await?.len();
        ensure!(
            left == bench.clusters(),
            "{left} clusters are left after {output}"
        );
        Ok(output.elapsed.as_secs_f64())
    };

    let path = hub.collection(kinds::APPLICATION, "").await?;
    let (mut one, mut list, mut batch) = <(Samples, Samples, Samples)>::default();
    for _ in 0..bench.repeats() {
        one.push(detach(1, "unused-0").await?);
        list.push(
            time(async {
                hub.request(Method::GET, &path, &Value::Null)
                    .await?
                    .success()
            })
            .await?,
        );
    }
    let clusters = bench.clusters();
    for _ in 0..bench.few_repeats() {
        batch.push(detach(clusters, "-l unused=true -y").await?);
    }

    let mut report = Report::new(format!(
        "Detaching, with {} Applications and the webhook on",
        bench.applications()
    ));
    report.figure("`kubectl fleet detach`, one cluster", &one, Unit::Seconds);
    report.figure(
        "The bare HTTP list of the Applications",
        &list,
        Unit::Seconds,
    );
    report.figure(
        format!("`kubectl fleet detach -l`, {clusters} clusters"),
        &batch,
        Unit::Seconds,
    );
    report.target(
        "One detach to one list",
        one.over(&list),
        Bound::AtMost(1.5),
    );
    report.target(
        "The batch to one detach",
        batch.over(&one),
        Bound::AtMost(30.0),
    );
    Ok(report)
}
