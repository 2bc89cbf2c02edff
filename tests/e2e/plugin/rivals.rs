//! Overlaps that the `overlap` suite does not explore: with backups, other writers, finalizers and
//! few rights.

use anyhow::{Context, Result};
use fleet_tests::{Cmd, Output, Proxy, kinds, proxy::Action, unique};
use http::Method;
use serde_json::json;

use crate::{
    accounts::{account_of, live_tokens},
    world::{Registry, World, registry},
};

/// Runs `command`, whose hub is `proxy`, and `meanwhile` just before its first write with `method`.
async fn interrupted(
    command: Cmd,
    proxy: &Proxy,
    method: Method,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<Output> {
    let (mut writes, mut meanwhile) = (proxy.hold_writes(), Some(meanwhile));
    let gate = async {
        while let Some(held) = writes.recv().await {
            if let Some(meanwhile) = meanwhile.take_if(|_| held.request.method == method) {
                meanwhile.await?;
            }
            held.release().await;
        }
        Err(anyhow::anyhow!("the proxy stopped"))
    };
    let output = tokio::select! {
        output = command.run() => output,
        failure = gate => failure,
    };
    assert!(meanwhile.is_none(), "it sent no {method}");
    output
}

async fn minted_with_backup(registry: &Registry, join: &str) -> Result<String> {
    let join = format!("join {join} --service-account --name a");
    registry.fleet(join).ok().await?;
    Ok(registry.fleet("export-config --direct").ok().await?.stdout)
}

#[tokio::test]
async fn a_token_that_was_just_revoked_is_not_restored() -> Result<()> {
    let (detached, World { member, .. }) = registry().await?;
    let after_detach = async {
        let backup = minted_with_backup(&detached, &member.to_string()).await?;
        detached.fleet("detach a").ok().await?;
        let restore = detached.fleet("join - --all-contexts").stdin(backup);
        restore.run().await?.exited(1)?;
        assert!(detached.names().await?.is_empty());
        anyhow::Ok(())
    };
    let over_a_good_one = async {
        let (narrow, _) = registry().await?;
        let join = format!("{member} --cluster-role system:discovery");
        let backup = minted_with_backup(&narrow, &join).await?;
        narrow.fleet(format!("rotate a -p {member}")).ok().await?;
        let before = narrow.secret("a").await?;
        let restore = narrow.fleet("join - --all-contexts --overwrite");
        restore.stdin(backup).run().await?.exited(1)?;
        assert_eq!(narrow.secret("a").await?, before);
        Ok(())
    };
    tokio::try_join!(after_detach, over_a_good_one).map(drop)
}

#[tokio::test]
async fn a_detach_leaves_the_mark_of_a_restore_that_is_under_way() -> Result<()> {
    let (first, World { hub, member, .. }) = registry().await?;
    let backup = minted_with_backup(&first, &member.to_string()).await?;
    let (second, proxy) = (Registry::on(hub).await?, Proxy::start(hub)?);
    second
        .fleet("join - --name x")
        .stdin(backup.clone())
        .ok()
        .await?;
    let restore = second.fleet_as(proxy.admin(), "join - --name y --allow-duplicate");
    let detach = async { second.fleet("detach x").ok().await.map(drop) };
    interrupted(restore.stdin(backup.clone()), &proxy, Method::PUT, detach)
        .await?
        .exited(0)?;

    first.fleet("rotate a").ok().await?;
    let live = live_tokens(member, &account_of(&second, "y").await?).await?;
    assert!(live.contains(&second.value("y", "token").await?));
    Ok(())
}

#[tokio::test]
async fn a_rename_carries_over_a_rivals_edit_and_a_half_done_one_can_be_undone() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    registry.store("a", member, |_| {}).await?;
    let (proxy, note) = (
        Proxy::start(hub)?,
        json!({"metadata": {"annotations": {"note": "1"}}}),
    );
    let annotate = async {
        hub.patch(kinds::SECRET, &registry.path("a"), &note)
            .await
            .map(drop)
    };
    let rename = registry.fleet_as(proxy.admin(), "rename a b");
    let output = interrupted(rename, &proxy, Method::DELETE, annotate).await?;
    output.exited(0)?;
    assert_eq!(registry.names().await?, ["b"]);
    assert_eq!(
        registry.secret("b").await?["metadata"]["annotations"]["note"],
        "1"
    );

    registry.fleet("rename b a").ok().await?;
    let proxy = Proxy::start(hub)?;
    proxy.intercept(|seen| match seen.method {
        Method::DELETE if seen.may_store() => Action::Fail(500, "no word of its fate".into()),
        _ => Action::Forward,
    });
    let cut_off = registry.fleet_as(proxy.admin(), "rename a b");
    cut_off.run().await?.exited(1)?;
    assert_eq!(registry.names().await?, ["a", "b"]);

    for name in ["a", "b"] {
        let detach = registry.fleet(format!("detach {name}"));
        detach.fails("kubectl fleet rename b a").await?;
    }
    registry.fleet("rename b a").ok().await?;
    assert_eq!(registry.names().await?, ["a"]);
    registry.fleet("rename a b").ok().await?;
    assert_eq!(registry.names().await?, ["b"]);
    let again = registry.fleet("rename a b").ok().await?;
    again.stderr_has("nothing was changed").map(drop)
}

#[tokio::test]
async fn a_cluster_that_has_left_the_selector_is_not_detached() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let join = format!("join {member} --labels env=test");
    registry.fleet(join).ok().await?;
    let proxy = Proxy::start(hub)?;
    let promote = async {
        registry
            .fleet("labels add member env=prod")
            .ok()
            .await
            .map(drop)
    };
    let detach = registry.fleet_as(proxy.admin(), "detach -l env=test -y");
    let output = interrupted(detach, &proxy, Method::DELETE, promote).await?;
    output.exited(1)?.stderr_has("labels have changed")?;
    assert_eq!(registry.names().await?, ["member"]);
    Ok(())
}

#[tokio::test]
async fn rotations_cut_off_after_a_rename_leave_no_token_behind() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let proxy = Proxy::start(member)?;
    minted_with_backup(&registry, &proxy.admin().to_string()).await?;
    registry.fleet("rename a b").ok().await?;
    proxy.intercept(|seen| match seen.method {
        Method::DELETE => Action::Fail(403, "not now".into()),
        _ => Action::Forward,
    });
    for _ in 0..4 {
        registry.fleet("rotate b").fails("not revoked").await?;
    }
    let account = account_of(&registry, "b").await?;
    // Each of these makes a token, marks it as stored, and revokes two.
    for left in [4, 3, 2] {
        proxy.restore();
        proxy.cut_after_writes(4);
        registry.fleet("rotate b").run().await?.exited(1)?;
        assert_eq!(live_tokens(member, &account).await?.len(), left);
    }
    proxy.restore();
    registry.fleet("rotate b").ok().await?;
    let stored = registry.value("b", "token").await?;
    assert_eq!(live_tokens(member, &account).await?, [stored]);
    Ok(())
}

#[tokio::test]
async fn users_who_may_not_patch_still_join_rename_and_detach() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let verbs = ["get", "list", "create", "delete", "bind"];
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]);
    let name = unique("no-patch");
    let (on_hub, on_member) =
        tokio::try_join!(hub.user(&name, &rules), member.user(&name, &rules))?;
    let join = format!("join {on_member} --service-account --name a");
    registry.fleet_as(&on_hub, join).ok().await?;
    registry.fleet_as(&on_hub, "rename a b").ok().await?;
    assert_eq!(registry.names().await?, ["b"]);
    let account = account_of(&registry, "b").await?;
    let detach = format!("detach b -p {on_member}");
    registry.fleet_as(&on_hub, detach).ok().await?;
    member.gone(kinds::CLUSTER_ROLE_BINDING, &account).await?;
    assert!(live_tokens(member, &account).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_secret_of_a_type_that_requires_keys_is_renamed() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let old = registry.store("a", member, |secret| {
        secret["type"] = json!("kubernetes.io/ssh-auth");
        secret["data"]["ssh-privatekey"] = json!("eA==");
    });
    let old = old.await?;
    registry.fleet("rename a b").ok().await?;
    assert_eq!(registry.secret("b").await?["data"], old["data"]);
    Ok(())
}

#[tokio::test]
async fn a_reservation_is_reported_and_a_terminating_cluster_gets_no_token() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let proxy = Proxy::start(hub)?;
    proxy.cut_after_writes(1);
    let join = format!("join {member} --service-account --name a");
    registry
        .fleet_as(proxy.admin(), &join)
        .run()
        .await?
        .exited(1)?;
    let doctor = registry.fleet("doctor").run().await?;
    doctor.stdout_has("a join has reserved the name")?;
    let freed = registry.fleet("detach a").ok().await?;
    freed.stderr_has("may be left on the member")?;
    assert!(registry.names().await?.is_empty());

    registry.fleet(join).ok().await?;
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let held = hub.patch(kinds::SECRET, &registry.path("a"), &hold).await;
    held.context("cannot add a finalizer")?;
    registry.fleet("detach a").ok().await?;
    registry
        .fleet("rotate a")
        .fails("being detached")
        .await
        .map(drop)
}
