//! Tokens that no cluster holds any more are revoked, however they were left behind.

use anyhow::Result;
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, kinds};

use crate::accounts::{account_of, live_tokens};
use crate::world::{World, registry};

#[tokio::test]
async fn a_later_detach_revokes_the_token_of_a_member_that_was_unreachable() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let address = Proxy::start(member)?;
    for name in ["first", "second"] {
        let join = format!(
            "join {} --name {name} --service-account --allow-duplicate",
            address.admin()
        );
        registry.fleet(join).ok().await?;
    }
    let account = account_of(&registry, "first").await?;
    let later = |name: &str| registry.fleet(format!("detach {name} -p {member}"));
    registry.fleet("rename second renamed").ok().await?;
    later("second").fails("no cluster has that name").await?;

    address.refuse();
    let detached = registry.fleet("detach first").ok().await?;
    detached.stderr_has("`kubectl fleet detach first -p KUBECONFIG` revokes it")?;
    assert_eq!(live_tokens(member, &account).await?.len(), 2);
    later("first").ok().await?.stderr_has("revoked its token")?;
    let kept = registry.value("renamed", "token").await?;
    assert_eq!(live_tokens(member, &account).await?, [kept]);

    let detached = registry.fleet("detach renamed").ok().await?;
    detached.lacks("detach renamed -p")?;
    for name in ["nosuch", "renamed"] {
        let refused = later(name).fails("no cluster has that name").await?;
        refused.stderr_has("detach second -p")?;
    }
    later("second --dry-run")
        .ok()
        .await?
        .stderr_has("would revoke")?;
    assert_eq!(live_tokens(member, &account).await?.len(), 1);
    let removed = later("second").ok().await?;
    removed.stderr_has("removed serviceaccount")?;
    assert!(live_tokens(member, &account).await?.is_empty());
    member.gone(kinds::CLUSTER_ROLE_BINDING, &account).await?;
    later("renamed")
        .fails("no cluster has that name")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_token_that_was_never_stored_is_revoked_under_any_name_and_a_backups_is_not() -> Result<()>
{
    let (registry, World { hub, member, .. }) = registry().await?;
    let join = |name| format!("join {member} --name {name} --service-account --allow-duplicate");
    for name in ["saved", "old"] {
        registry.fleet(join(name)).ok().await?;
    }
    let (account, saved) = (
        account_of(&registry, "old").await?,
        registry.value("saved", "token").await?,
    );
    registry
        .fleet("detach saved --keep-credential")
        .ok()
        .await?;

    // Each dies between minting and storing.
    let dying = Proxy::start(hub)?;
    dying.intercept(|request| match request.method.as_str() {
        "PUT" => Action::Close,
        _ => Action::Forward,
    });
    for command in ["rotate old".to_owned(), join("never")] {
        registry
            .fleet_as(dying.admin(), command)
            .fails("may or may not")
            .await?;
    }
    assert_eq!(live_tokens(member, &account).await?.len(), 4);
    for command in ["detach never", "rename old new", "rotate new"] {
        registry.fleet(command).ok().await?;
    }
    let mut expected = [saved, registry.value("new", "token").await?];
    let mut live = live_tokens(member, &account).await?;
    expected.sort();
    live.sort();
    assert!(live == expected, "{} tokens are valid", live.len());
    Ok(())
}

#[tokio::test]
async fn a_later_detach_leaves_the_token_that_another_name_has_kept() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    for name in ["kept", "late"] {
        let join = format!("join {member} --name {name} --service-account --allow-duplicate");
        registry.fleet(join).ok().await?;
    }
    let account = account_of(&registry, "kept").await?;
    let kept = registry.value("kept", "token").await?;
    let both = registry.fleet("detach kept late --keep-credential");
    both.ok().await?;
    let later = registry.fleet(format!("detach late -p {member}"));
    later.ok().await?.stderr_has("made for \"kept\"")?;
    assert_eq!(live_tokens(member, &account).await?, [kept]);
    Ok(())
}
