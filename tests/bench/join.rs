//! `join`, with every credential proved against the member.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::{Cmd, ControlPlane, kinds, scratch};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::bench::{Bench, cluster};
use crate::report::{Bound, Report, Samples, Unit};

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, member) = tokio::try_join!(bench.hub(), bench.member())?;
    let join = Cmd::new("kubectl-fleet")
        .env("KUBECONFIG", hub.path())
        .arg("join");
    let create = hub
        .kubectl(format!("create secret generic member -n {REGISTRY}"))
        .args([
            format!("--from-literal=endpoint={}", member.server()),
            format!("--from-literal=ca.crt={}", member.ca_pem()),
            format!("--from-literal=token={}", member.token()?),
        ]);
    let (mut one, mut kubectl, mut batch) = <(Samples, Samples, Samples)>::default();
    for _ in 0..bench.many_repeats() {
        for (command, samples) in [
            (join.clone().arg(member.path()), &mut one),
            (create.clone(), &mut kubectl),
        ] {
            samples.push(command.ok().await?.elapsed.as_secs_f64());
            hub.delete(kinds::SECRET, &format!("{REGISTRY}/member"))
                .await?;
        }
    }

    hub.install("").await?;
    let _webhook = hub.webhook().start().await?;
    let clusters = bench.clusters();
    // One API server stands for all the members; each context still gets its own connection and proof.
    let all = scratch::file("all.kubeconfig", contexts(member, clusters)?)?;
    let join_all = join.arg(all).words("--all-contexts --allow-duplicate");
    for _ in 0..bench.few_repeats() {
        batch.push(join_all.clone().ok().await?.elapsed.as_secs_f64());
        let joined = hub.list(kinds::SECRET, REGISTRY).await?.len();
        ensure!(
            joined == clusters,
            "{joined} of {clusters} clusters were joined"
        );
        let delete = async |n| {
            hub.delete(kinds::SECRET, &format!("{REGISTRY}/{}", cluster(n)))
                .await
        };
        stream::iter(0..clusters)
            .map(delete)
            .buffer_unordered(64)
            .try_collect::<()>()
            .await?;
    }

    let mut report = Report::new("Joining");
    report.figure(
        "`kubectl-fleet join`, one cluster, bare hub",
        &one,
        Unit::Seconds,
    );
    report.figure("`kubectl create secret`", &kubectl, Unit::Seconds);
    report.figure(
        format!("`join --all-contexts`, {clusters} clusters, webhook on"),
        &batch,
        Unit::Seconds,
    );
    report.target(
        "One join to one `kubectl create secret`",
        one.over(&kubectl),
        Bound::AtMost(0.75),
    );
    let ratio = batch.over(&kubectl) / clusters as f64;
    report.target(
        format!("The batch to {clusters} times that median"),
        ratio,
        Bound::AtMost(0.15),
    );
    Ok(report)
}

/// A kubeconfig with `count` contexts, each with a cluster and a user of its own.
pub fn contexts(member: &ControlPlane, count: usize) -> Result<String> {
    let mut document = member.document();
    for list in ["clusters", "users", "contexts"] {
        let first = document[list][0].take();
        let entry = |name: String| {
            let mut entry = first.clone();
            if list == "contexts" {
                entry["context"] = json!({"cluster": name, "user": name});
            }
            entry["name"] = json!(name);
            entry
        };
        document[list] = (0..count).map(cluster).map(entry).collect();
    }
    document["current-context"] = json!(cluster(0));
    Ok(serde_saphyr::to_string(&document)?)
}
