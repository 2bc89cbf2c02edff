//! `force-detach-until` and its RBAC verb.

use anyhow::{Context, Result};
use fleet_tests::fixtures::{CREDENTIAL_TYPE, application, cluster_secret};
use fleet_tests::{eventually, kinds, unique};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::hubs::{Fleet, Hub, denied, fleet, refused, secret};
use crate::in_use::managed_cluster;

fn force(minutes: i64) -> Value {
    let until = Timestamp::now() + SignedDuration::from_mins(minutes);
    json!({"metadata": {"annotations": {"kubectl-fleet.dev/force-detach-until": until.to_string()}}})
}

fn secret_rights() -> Value {
    json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]})
}

#[tokio::test]
async fn forcing_takes_the_verb_for_that_cluster_and_is_audited() -> Result<()> {
    let Fleet {
        hub,
        webhook,
        audit_log,
        ..
    } = fleet().await?;
    let (mine, other) = (hub.add_used_cluster().await?, hub.add_used_cluster().await?);
    let verb = json!({"apiGroups": ["kubectl-fleet.dev"], "resources": ["clusters"], "resourceNames": [mine], "verbs": ["force-detach"]});
    let operator = hub
        .user(&unique("operator"), &json!([secret_rights(), verb]))
        .await?;

    refused(
        operator
            .patch(kinds::SECRET, &secret(&other), &force(1))
            .await,
        "may not force the detach",
    )?;
    operator
        .fleet(format!("detach {other} --force"))
        .fails("may not force the detach")
        .await?;
    hub.get(kinds::SECRET, &secret(&other)).await?;

    operator
        .fleet(format!("detach {mine} --force"))
        .ok()
        .await?;
    hub.gone(kinds::SECRET, &secret(&mine)).await?;
    let record = format!("detached {mine} without the in-use rule");
    webhook.logged(&record).await?;
    let annotation = format!(r#""clusters.kubectl-fleet.dev/force-detach":"{record}""#);
    eventually("the audit event", || async {
        std::fs::read_to_string(audit_log)?
            .find(&annotation)
            .context("not logged")
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn an_override_holds_only_within_its_five_minutes() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_used_cluster().await?;
    refused(
        hub.patch(kinds::SECRET, &secret(&name), &force(60)).await,
        "at most 5 minutes ahead",
    )?;
    hub.patch(kinds::SECRET, &secret(&name), &force(-1)).await?;
    denied(hub.try_detach(&name).await?, 403, "is in use")?;
    hub.patch(kinds::SECRET, &secret(&name), &force(4)).await?;
    hub.delete(kinds::SECRET, &secret(&name)).await
}

#[tokio::test]
async fn an_override_cannot_be_planted_before_the_secret_becomes_a_cluster() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let operator = hub
        .user(&unique("operator"), &json!([secret_rights()]))
        .await?;
    let name = unique("planted");
    let mut plain = cluster_secret(&name, member)?;
    plain["metadata"]["labels"] = json!({});
    plain["metadata"]["annotations"] = force(4)["metadata"]["annotations"].take();
    operator.create(&plain).await?;
    let label = json!({"metadata": {"labels": {CREDENTIAL_TYPE: "ServiceAccountToken"}}});
    refused(
        operator.patch(kinds::SECRET, &secret(&name), &label).await,
        "may not force the detach",
    )
    .map(drop)
}

#[tokio::test]
async fn a_managed_cluster_is_forced_in_the_same_way() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = unique("spoke");
    hub.create(&managed_cluster(&name)).await?;
    hub.create(&application("default", &name, &[&name])).await?;
    let rights = json!([{"apiGroups": ["cluster.open-cluster-management.io"], "resources": ["managedclusters"], "verbs": ["*"]}]);
    let operator = hub.user(&unique("operator"), &rights).await?;
    refused(
        operator
            .patch(kinds::MANAGED_CLUSTER, &name, &force(4))
            .await,
        "may not force the detach",
    )?;
    hub.patch(kinds::MANAGED_CLUSTER, &name, &force(4)).await?;
    hub.delete(kinds::MANAGED_CLUSTER, &name).await
}
