//! What Argo CD's administrators set on a copy comes back with it.

use anyhow::Result;
use fleet_tests::proxy::Action;
use fleet_tests::{base64, kinds};
use http::Method;
use serde_json::{Value, json};

use super::rig::*;

const KEYS: [&str; 4] = ["project", "namespaces", "clusterResources", "shard"];

async fn confine(rig: &Rig, cluster: &str, project: &str) -> Result<Value> {
    let limits =
        json!({"project": project, "namespaces": "a,b", "clusterResources": "true", "shard": "1"});
    let patch = json!({"stringData": limits});
    let copy = rig
        .patch(kinds::SECRET, &for_argocd(cluster), &patch)
        .await?;
    Ok(limits_of(&copy))
}

fn limits_of(copy: &Value) -> Value {
    json!(KEYS.map(|key| &copy["data"][key]))
}

/// The limits of the copy at first sight.
async fn comes_with(rig: &Rig, cluster: &str) -> Result<Value> {
    Ok(limits_of(&rig.present(&for_argocd(cluster)).await?))
}

#[tokio::test]
async fn a_copys_limits_come_back_as_they_last_were() -> Result<()> {
    let rig = rig(BOTH).await?;
    rig.store("a", |_| {}).await?;
    rig.present(&for_argocd("a")).await?;
    let shop = confine(&rig, "a", "shop").await?;
    rig.fleet("rename a b").ok().await?;
    assert_eq!(comes_with(&rig, "b").await?, shop);

    // The controller hears of the edit and the deletion together.
    rig.at_rest(2).await?;
    rig.proxy.hold_watches();
    let bank = confine(&rig, "b", "bank").await?;
    rig.delete(kinds::SECRET, &for_argocd("b")).await?;
    rig.proxy.restore();
    assert_eq!(comes_with(&rig, "b").await?, bank);

    // A new process has only the record.
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    rig.delete(kinds::SECRET, &for_argocd("b")).await?;
    rig.pod.restart().await?;
    assert_eq!(comes_with(&rig, "b").await?, bank);

    // Whoever lifts the limits has that kept too.
    let lifted = Value::from_iter(KEYS.map(|key| (key, Value::Null)));
    rig.edit(&for_argocd("b"), json!({"data": lifted})).await?;
    rig.delete(kinds::SECRET, &for_argocd("b")).await?;
    assert_eq!(comes_with(&rig, "b").await?, limits_of(&json!({})));
    Ok(())
}

#[tokio::test]
async fn limits_set_while_the_controller_is_down_outlast_renames_and_a_replacement() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let former = json!({"kubectl-fleet.dev/cluster-id": "former"});
    rig.store("a", |it| it["metadata"]["annotations"] = former)
        .await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let shop = confine(&rig, "a", "shop").await?;
    let replace = format!("join {member} --name c --replace");
    for command in ["rename a b", "rename b c", &replace] {
        rig.fleet(command).ok().await?;
    }
    rig.pod.restart().await?;
    assert_eq!(comes_with(&rig, "c").await?, shop);
    rig.gone(kinds::SECRET, &for_argocd("a")).await?;

    // Another member that takes a name gets nothing of the cluster that had it.
    rig.store("a", |_| {}).await?;
    assert_eq!(comes_with(&rig, "a").await?, limits_of(&json!({})));
    Ok(())
}

#[tokio::test]
async fn a_copy_stays_until_its_limits_are_on_record() -> Result<()> {
    let rig = rig(BOTH).await?;
    rig.store("a", |_| {}).await?;
    rig.at_rest(2).await?;
    rig.proxy.intercept(|seen| match seen.method {
        Method::PATCH => Action::Fail(403, "no".into()),
        _ => Action::Forward,
    });
    let shop = confine(&rig, "a", "shop").await?;
    rig.gauge("problems", &[r#"reason="NotRecorded""#], 1)
        .await?;
    // A record that cannot be written holds up no renewal.
    rig.edit(&source("a"), json!({"data": {"token": base64("new")}}))
        .await?;
    rig.holding(&for_argocd("a"), "new").await?;

    rig.fleet("rename a b").ok().await?;
    rig.gone(kinds::SECRET, &for_flux("a")).await?;
    rig.pod.stop().await?;
    rig.proxy.restore();
    rig.pod.restart().await?;
    assert_eq!(comes_with(&rig, "b").await?, shop);
    Ok(())
}
