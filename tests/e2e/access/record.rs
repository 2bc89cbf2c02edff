//! The record of who changed or detached what.

use anyhow::{Result, ensure};
use fleet_tests::{eventually, kinds, unique};
use serde_json::{Value, json};

use crate::world::*;

/// The actions on that cluster in the webhook's log, in order.
fn logged(hub: &Stage, cluster: &str) -> Vec<Value> {
    let logs = hub.servers.webhook.logs();
    let lines = logs.lines().filter_map(|line| line.parse::<Value>().ok());
    let lines = lines.filter(|line| line["cluster"] == cluster && line["user"] == "admin");
    lines.map(|line| line["action"].clone()).collect()
}

async fn has_events(hub: &Stage, namespace: &str, cluster: &str, actions: &[&str]) -> Result<()> {
    let mut wanted = Vec::from_iter(actions.iter().map(|action| format!("{action} by admin")));
    wanted.sort();
    eventually("the Events", || async {
        let events = hub.list(kinds::EVENT, namespace).await?;
        let own = events.iter().filter(|it| {
            it["involvedObject"]["name"] == cluster && it["reason"] == "ClusterChanged"
        });
        let mut found = Vec::from_iter(own.filter_map(|it| it["message"].as_str()));
        found.sort();
        ensure!(found == wanted, "they are {found:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_admitted_change_leaves_one_line_and_one_event() -> Result<()> {
    let hub = stage().await?;
    let (east, west) = (unique("east"), unique("west"));
    hub.fleet(format!(
        "join {} --name {east} --service-account",
        hub.member
    ))
    .ok()
    .await?;
    let (pulling, kind) = (unique("pulling"), kinds::MANAGED_CLUSTER);
    hub.create(&json!({"apiVersion": kind.0, "kind": kind.1, "metadata": {"name": pulling}, "spec": {"hubAcceptsClient": true}})).await?;
    // The first health verdicts must leave no record. The controllers then stop, because a write
    // that conflicts with one of theirs is admitted, and so recorded, a second time.
    let have_verdicts = || async {
        for (kind, path) in [
            (kinds::SECRET, format!("vela-system/{east}")),
            (kind, pulling.clone()),
        ] {
            let annotations = &hub.get(kind, &path).await?["metadata"]["annotations"];
            ensure!(annotations["kubectl-fleet.dev/health"].is_string());
        }
        Ok(())
    };
    hub.controllers.until("the verdicts", have_verdicts).await?;
    hub.controllers.stop().await?;

    let moved = hub.member.server().replace("127.0.0.1", "localhost");
    for (command, code) in [
        (format!("labels add {east} env=prod"), 0),
        (format!("protect {east}"), 0),
        (format!("detach {east}"), 1),
        (format!("unprotect {east}"), 0),
        (format!("detach {east} --dry-run=server"), 0),
        (format!("rotate {east}"), 0),
        (format!("endpoint {east} {moved}"), 0),
        (format!("rename {east} {west}"), 0),
        (format!("detach {west}"), 0),
    ] {
        hub.fleet(command).run().await?.exited(code)?;
    }
    let actions = [
        "relabel",
        "protect",
        "unprotect",
        "change-credential",
        "move",
        "rename",
    ];
    for (cluster, actions) in [(&east, &actions[..]), (&west, &["detach"])] {
        has_events(&hub, "vela-system", cluster, actions).await?;
        assert_eq!(logged(&hub, cluster), actions);
    }

    for command in [
        format!("labels add {pulling} env=prod"),
        format!("protect {pulling}"),
        format!("unprotect {pulling}"),
    ] {
        hub.fleet(command).ok().await?;
    }
    hub.delete(kind, &pulling).await?;
    has_events(
        &hub,
        "default",
        &pulling,
        &["relabel", "protect", "unprotect", "detach"],
    )
    .await
}
