//! A member whose Cluster has gone: moved away, made anew or deleted.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleet_tests::proxy::{Action, Held};
use fleet_tests::{Proxy, kinds, unique};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::capi::{JOINED_FROM, labelled, provision};
use super::{stage, stored};
use crate::objects::*;

#[tokio::test]
async fn a_move_that_the_controller_sees_ends_the_tie_though_the_member_is_silent() -> Result<()> {
    let hub = stage().await?;
    let (name, address) = (unique("east"), Proxy::start(&hub.servers.member)?);
    let (path, secret) = (format!("clusters/{name}"), stored(&name));
    let pod = hub.replica().start().await?;
    provision(&hub, &path, json!({}), address.admin()).await?;
    hub.shown(&name, "Healthy").await?;
    drop(address);
    hub.patch(CLUSTER, &path, &json!({"spec": {"paused": true}}))
        .await?;
    hub.delete(CLUSTER, &path).await?;
    told(&hub, &secret, "Released", "moved away").await?;
    hub.idle(&pod).await?;
    let member = hub.get(kinds::SECRET, &secret).await?;
    assert!(member["metadata"]["annotations"][JOINED_FROM].is_null());
    Ok(())
}

#[tokio::test]
async fn a_member_outlives_a_move_and_a_rename_and_is_not_taken_over_by_a_rebuilt_cluster()
-> Result<()> {
    let hub = stage().await?;
    let [first_name, name] = ["east", "renamed"].map(unique);
    let (path, secret) = (format!("clusters/{first_name}"), stored(&name));
    let pod = hub.replica().start().await?;
    provision(&hub, &path, json!({"env": "prod"}), hub.member.admin()).await?;
    told(&hub, &path, "Joined", "").await?;
    hub.fleet(format!("rename {first_name} {name}"))
        .ok()
        .await?;
    let token = hub.token(&name).await?;

    // As `clusterctl move` does it, while no controller looks.
    pod.stop().await?;
    hub.patch(CLUSTER, &path, &json!({"spec": {"paused": true}}))
        .await?;
    hub.delete(CLUSTER, &path).await?;
    hub.delete(kinds::SECRET, &format!("{path}-kubeconfig"))
        .await?;
    let patient = hub.replica().env("FLEET_CAPI_DETACH_AFTER", "1h");
    let pod = patient.start().await?;
    told(&hub, &secret, "Kept", "as after a move").await?;

    // A server with another CA passes on the member's id.
    let stranger = Proxy::start(crate::member().await?)?;
    stranger.route("", &hub.servers.member);
    provision(&hub, &path, json!({"env": "strange"}), stranger.admin()).await?;
    told(&hub, &path, "Rebuilt", &format!("detach {name}")).await?;
    hub.delete(CLUSTER, &path).await?;

    provision(
        &hub,
        &path,
        json!({"env": "rebuilt"}),
        crate::member().await?,
    )
    .await?;
    told(&hub, &path, "Rebuilt", &format!("detach {name}")).await?;
    labelled(&hub, &secret, "env", json!("prod")).await?;

    // It is moved back.
    hub.delete(CLUSTER, &path).await?;
    provision(&hub, &path, json!({"env": "back"}), hub.member.admin()).await?;
    labelled(&hub, &secret, "env", json!("back")).await?;
    assert!(hub.token(&name).await? == token);
    assert!(
        hub.find(kinds::SECRET, &stored(&first_name))
            .await?
            .is_none()
    );

    // It is moved for good while no controller looks. One that refuses its token is there all the same.
    pod.stop().await?;
    hub.delete(CLUSTER, &path).await?;
    hub.member
        .intercept(|_| Action::Fail(401, "revoked".into()));
    let _pod = hub.replica().start().await?;
    told(&hub, &secret, "Released", "").await?;
    assert!(hub.token(&name).await? == token);
    Ok(())
}

/// Lets the controllers' writes through until one is a delete, and gives that.
async fn next_delete(writes: &mut UnboundedReceiver<Held>) -> Result<Held> {
    let search = async {
        while let Some(write) = writes.recv().await {
            if write.request.method == Method::DELETE {
                return Some(write);
            }
            write.release().await;
        }
        None
    };
    let found = timeout(Duration::from_secs(60), search).await;
    found.ok().flatten().context("no delete came")
}

async fn loses(delete: Held) -> Result<()> {
    let answer = delete.release().await.context("the controller gave up")?;
    ensure!(answer.status == 409, "the delete got {}", answer.status);
    Ok(())
}

/// Lets the controllers' writes through until `end`, and fails if one is a delete.
async fn no_delete_until<T>(
    writes: &mut UnboundedReceiver<Held>,
    end: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        Ok(_) = next_delete(writes) => anyhow::bail!("it deleted the rescued member"),
        outcome = end => outcome,
    }
}

#[tokio::test]
async fn a_member_that_is_rescued_between_its_last_probe_and_the_delete_stays() -> Result<()> {
    let hub = stage().await?;
    let member = &hub.servers.member;
    let (first, second) = (Proxy::start(member)?, Proxy::start(member)?);
    let name = unique("east");
    let (path, secret) = (format!("clusters/{name}"), stored(&name));
    let pod = hub.replica().start().await?;
    provision(&hub, &path, json!({}), first.admin()).await?;
    told(&hub, &path, "Joined", "").await?;
    let detach = hub.fleet(format!("detach {name} --dry-run=server"));
    (detach.ok().await?)
        .stderr_has(&format!("joins it again while Cluster {path}"))?
        .stderr_has("selector")?;

    let mut writes = hub.to_hub.hold_writes();
    drop(first);
    hub.delete(CLUSTER, &path).await?;

    // Another address gets the whole wait, though it is silent too.
    let delete = next_delete(&mut writes).await?;
    let silent = json!({"stringData": {"endpoint": "https://127.0.0.1:1"}});
    hub.patch(kinds::SECRET, &secret, &silent).await?;
    let changed = Instant::now();
    loses(delete).await?;
    let delete = next_delete(&mut writes).await?;
    assert!(changed.elapsed() >= Duration::from_secs(1));

    annotate(&hub, kinds::SECRET, &secret, JOINED_FROM, Value::Null).await?;
    loses(delete).await?;
    no_delete_until(&mut writes, hub.idle(&pod)).await?;

    annotate(
        &hub,
        kinds::SECRET,
        &secret,
        JOINED_FROM,
        json!(format!("capi/{path}")),
    )
    .await?;
    let delete = next_delete(&mut writes).await?;
    let (admin, url) = (hub.member.admin(), second.url());
    let join = format!("join {admin} --name {name} --service-account --overwrite --endpoint {url}");
    hub.fleet(join).ok().await?;
    loses(delete).await?;
    no_delete_until(&mut writes, told(&hub, &secret, "Released", "")).await?;
    hub.get(kinds::SECRET, &secret).await.map(drop)
}
