//! `probe` of a fleet in which every tenth member hangs.

use anyhow::{Result, ensure};
use fleet_tests::fixtures;
use fleet_tests::net::Hung;
use fleet_tests::objects::items;

use crate::bench::{Bench, cluster, create_all};
use crate::report::{Bound, Report, Samples, Unit};

const TIMEOUT_SECONDS: f64 = 2.0;

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, member) = tokio::try_join!(bench.hub(), bench.member())?;
    let listener = Hung::start()?;
    let hung = member.with_server(&listener.url())?;
    let clusters = bench.size(200);
    let hangs = |number: usize| number.is_multiple_of(10);
    create_all(&hub, 0..clusters, |n| {
        fixtures::cluster_secret(&cluster(n), if hangs(n) { &hung } else { member })
    })
    .await?;

    let mut samples = Samples::default();
    for _ in 0..bench.repeats() {
        let output = hub
            .fleet(format!("probe --timeout {TIMEOUT_SECONDS}s -o json"))
            .run()
            .await?
            .exited(1)?;
        let results = output.json()?;
        for number in 0..clusters {
            let result = items(&results["items"]).find(|result| result["name"] == cluster(number));
            let right = result.is_some_and(|result| {
                let timed_out = result["reason"]
                    .to_string()
                    .to_lowercase()
                    .contains("timeout");
                result["healthy"] == !hangs(number) && timed_out == hangs(number)
            });
            ensure!(
                right,
                "the wrong result for {}: {result:?}",
                cluster(number)
            );
        }
        samples.push(output.elapsed.as_secs_f64());
    }

    let mut report = Report::new(format!(
        "Probing {clusters} clusters, {} of them hung",
        clusters.div_ceil(10)
    ));
    report.figure(
        format!("`kubectl fleet probe --timeout {TIMEOUT_SECONDS}s`"),
        &samples,
        Unit::Seconds,
    );
    report.target(
        "To the timeout",
        samples.median() / TIMEOUT_SECONDS,
        Bound::AtMost(1.25),
    );
    Ok(report)
}
