//! The `health` controller, and what commands show of its verdicts.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use fleet_tests::objects::items;
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, fixtures, kinds, net, unique};
use http::Method;
use serde_json::json;

use super::{HEALTH, MALFORMED, measured, stage, stored};
use crate::gitops::PROBE;
use crate::hub::{asked, count};
use crate::lab::LEASE;
use crate::objects::{annotate, events, told};

#[tokio::test]
async fn a_dead_member_is_reported_but_one_lost_probe_is_not_and_hung_ones_delay_nobody()
-> Result<()> {
    let hub = stage().await?;
    let (name, listener) = (unique("east"), net::Hung::start()?);
    let hung = hub.member.admin().with_server(&listener.url())?;
    for number in 0..20 {
        hub.create(&fixtures::cluster_secret(
            &format!("a-hung-{number}"),
            &hung,
        )?)
        .await?;
    }
    hub.create(&fixtures::cluster_secret(&name, hub.member.admin())?)
        .await?;
    hub.create(&fixtures::application("default", "shop", &[&name]))
        .await?;
    let pod = hub.replica().start().await?;

    hub.judged(MALFORMED, "Invalid").await?;
    let item = hub.shown(&name, "Healthy").await?;
    assert!(item["version"].is_string() && item["tokenCreated"].is_null());
    assert!(!pod.metrics().await?.contains("a-hung"));
    measured(&pod, "fleet_member_up", &name, |up| up == 1.0).await?;
    let wide = hub.fleet("list -o wide").ok().await?.stdout;
    assert!(
        wide.lines()
            .any(|row| row.starts_with(&name) && row.ends_with(" Healthy"))
    );

    told(&hub, &stored(MALFORMED), "Invalid", "token").await?;
    hub.to_hub.forget();
    hub.member.forget();
    let is_first = AtomicBool::new(true);
    hub.member
        .intercept(move |_| match is_first.swap(false, Ordering::SeqCst) {
            true => Action::Fail(401, "lost".into()),
            false => Action::Forward,
        });
    let probes = count(&hub.member, Method::POST, PROBE);
    asked(&pod, &hub.member, Method::POST, PROBE, probes + 4).await?;
    let mut writes = hub.to_hub.writes();
    writes.retain(|write| !write.path.contains("/leases"));
    assert!(writes.is_empty(), "{writes:#?}");

    hub.member
        .intercept(|_| Action::Fail(401, "revoked".into()));
    hub.shown(&name, "Unauthorized").await?;
    told(
        &hub,
        &stored(&name),
        "Unauthorized",
        "rejects the credential",
    )
    .await?;
    measured(&pod, "fleet_member_up", &name, |up| up == 0.0).await?;
    let describe = hub.fleet(format!("describe {name}"));
    describe.ok().await?.stdout_has("Unauthorized")?;
    let report = hub.fleet("doctor -o json").run().await?.exited(1)?.json()?;
    assert!(items(&report["items"]).any(|it| it["check"] == "health" && it["subject"] == name));

    hub.member.restore();
    told(&hub, &stored(&name), "Healthy", "").await?;
    assert_eq!(events(&hub, &stored(&name)).await?.len(), 2);
    assert!(!pod.logs().contains(hub.member.admin().token()?));

    hub.fleet(format!("detach {name} --force")).ok().await?;
    let is_forgotten = || async {
        ensure!(!pod.metrics().await?.contains(&name));
        Ok(())
    };
    pod.until("the series to go", is_forgotten).await
}

#[tokio::test]
async fn a_verdict_that_nobody_keeps_up_to_date_is_not_shown() -> Result<()> {
    let hub = stage().await?;
    let name = unique("east");
    hub.create(&fixtures::cluster_secret(&name, hub.member.admin())?)
        .await?;
    let pod = hub.replica().start().await?;
    hub.shown(&name, "Healthy").await?;
    // Any user may see that it is current.
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]);
    let reader = hub.user(&unique("reader"), &rules).await?;
    reader
        .fleet("list -o wide")
        .ok()
        .await?
        .stdout_has("Healthy")?;

    // The member fails, and the hub does not take the verdict.
    hub.to_hub.intercept(|seen| match seen.method {
        Method::PATCH => Action::Fail(403, "not now".into()),
        _ => Action::Forward,
    });
    hub.member.refuse();
    hub.shown(&name, "Unknown").await?;
    hub.member.restore();
    hub.shown(&name, "Healthy").await?;
    hub.to_hub.restore();

    pod.stop().await?;
    let describe = hub.fleet(format!("describe {name}")).ok().await?;
    describe
        .stdout_has("Unknown: no health controller")?
        .stdout_has("it was Healthy")?;
    let doctor = hub.fleet("doctor").run().await?;
    doctor
        .stderr_has("no health controller")?
        .lacks("probes fail")?;

    // A new leader does not vouch for what it has not yet seen itself.
    hub.member.intercept(|_| Action::Hang);
    let pod = hub.replica().start().await?;
    hub.idle(&pod).await?;
    hub.fleet("list -o wide").ok().await?.lacks("Healthy")?;
    hub.member.restore();
    hub.member.disconnect();
    hub.shown(&name, "Healthy").await?;

    pod.kill();
    let short = json!({"spec": {"leaseDurationSeconds": 1}});
    hub.patch(kinds::LEASE, LEASE, &short).await?;
    hub.shown(&name, "Unknown").await.map(drop)
}

#[tokio::test]
async fn an_ocm_member_has_its_agents_verdict() -> Result<()> {
    let hub = stage().await?;
    let (name, kind) = (unique("pulling"), kinds::MANAGED_CLUSTER);
    let spec = json!({"hubAcceptsClient": true});
    hub.create(
        &json!({"apiVersion": kind.0, "kind": kind.1, "metadata": {"name": name}, "spec": spec}),
    )
    .await?;
    let _pod = hub.replica().start().await?;
    hub.shown(&name, "Unavailable").await?;
    let available = json!({
        "type": "ManagedClusterConditionAvailable", "status": "True", "reason": "Heard",
        "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z",
    });
    hub.patch_status(kind, &name, &json!({"conditions": [available]}))
        .await?;
    hub.shown(&name, "Healthy").await?;
    hub.delete(kind, &name).await
}

#[tokio::test]
async fn a_verdict_that_lands_in_the_middle_of_a_command_does_not_fail_it() -> Result<()> {
    let hub = stage().await?;
    let (east, west) = (unique("east"), unique("west"));
    hub.join(&east).await?;
    let rejoin = format!(
        "join {} --service-account --overwrite --name {east}",
        hub.member.admin()
    );
    let (there, back) = (
        format!("rename {east} {west}"),
        format!("rename {west} {east}"),
    );
    // Each command, with the number of its writes to the hub that precede the verdict.
    let cases = [
        (&format!("rotate {east}"), 0),
        (&rejoin, 0),
        (&there, 0),
        (&back, 1),
        (&there, 2),
        (&back, 3),
    ];
    for (command, place) in cases {
        let proxy = Proxy::start(&hub)?;
        let mut held = proxy.hold_writes();
        let interfere = async {
            let mut writes = 0;
            while let Some(write) = held.recv().await {
                for name in [&east, &west].into_iter().filter(|_| writes == place) {
                    let found = hub.find(kinds::SECRET, &stored(name)).await?;
                    if found.is_some_and(|secret| {
                        secret["metadata"]["labels"][fixtures::CREDENTIAL_TYPE].is_string()
                    }) {
                        annotate(
                            &hub,
                            kinds::SECRET,
                            &stored(name),
                            HEALTH,
                            unique("Verdict").into(),
                        )
                        .await?;
                    }
                }
                writes += 1;
                write.release().await;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            output = proxy.admin().fleet(command).ok() => drop(output?),
            failed = interfere => failed?,
        }
    }
    let listed = hub.fleet("list -o name").ok().await?;
    listed.stdout_has(&east)?.lacks(&west)?;
    hub.fleet(format!("probe {east}")).ok().await.map(drop)
}

#[tokio::test]
async fn a_members_error_is_one_escaped_line_in_its_event_and_in_the_log() -> Result<()> {
    let hub = stage().await?;
    let name = unique("east");
    hub.create(&fixtures::cluster_secret(&name, hub.member.admin())?)
        .await?;
    hub.member
        .intercept(|_| Action::Fail(500, "a\u{1b}[2J\n\u{202e}z".into()));
    let pod = hub.replica().start().await?;
    let event = told(&hub, &stored(&name), "ServerError", "[2J").await?;
    let message = event["message"].as_str().unwrap_or_default();
    assert!(message.contains(r"a\u{1b}[2J\n\u{202e}z"), "{event}");
    assert!(!pod.logs().contains('\u{202e}'));
    Ok(())
}
