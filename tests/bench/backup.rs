//! `backup` and `restore`, beside the join that mints as many tokens.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_tests::{Cmd, ControlPlane, kinds, scratch};

use crate::bench::Bench;
use crate::join::contexts;
use crate::report::{Bound, Report, Samples, Unit};

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, clusters) = (bench.hub().await?, bench.clusters());
    let [mut join, mut backup, mut restore] = <[Samples; 3]>::default();
    for _ in 0..bench.few_repeats() {
        // One API server stands for all members. It is new each time, since its tokens slow it down.
        let member = ControlPlane::builder("member").env("GOGC", "100");
        let member = member.controller_manager().start().await?;
        let all = scratch::file("all.kubeconfig", contexts(&member, clusters)?)?;
        let file = scratch::folder("backup")?.join("fleet.json");
        let (old, new) = (
            hub.new_namespace("old").await?,
            hub.new_namespace("new").await?,
        );
        for (samples, namespace, words, path) in [
            (
                &mut join,
                &old,
                "join --all-contexts --allow-duplicate --service-account",
                &all,
            ),
            (&mut backup, &old, "backup --plaintext", &file),
            (&mut restore, &new, "restore -y", &file),
        ] {
            let command = Cmd::new("kubectl-fleet").words(words).arg(path);
            let command = command
                .env("KUBECONFIG", hub.path())
                .env("FLEET_NAMESPACE", namespace);
            let output = command.limit(Duration::from_secs(1800)).ok().await?;
            samples.push(output.lacks("has no backup token")?.elapsed.as_secs_f64());
        }
        let restored = hub.list(kinds::SECRET, &new).await?.len();
        ensure!(
            restored == clusters,
            "{restored} of {clusters} clusters were restored"
        );
    }
    let mut report = Report::new("Backup");
    report.figure(
        format!("`join --service-account`, {clusters} clusters"),
        &join,
        Unit::Seconds,
    );
    for (name, samples) in [("backup", &backup), ("restore", &restore)] {
        report.figure(format!("`{name}` of them"), samples, Unit::Seconds);
        report.target(
            format!("`{name}` to that join"),
            samples.over(&join),
            Bound::AtMost(2.0),
        );
    }
    Ok(report)
}
