//! `backup` and `restore` of clusters. [`crate::drill`] has a whole hub.

use std::path::PathBuf;

use anyhow::{Context, Result};
use fleet_tests::objects::text;
use fleet_tests::{Proxy, kinds, scratch};
use serde_json::{Value, json};

use crate::world::*;

async fn backup_tokens(token: &str) -> Result<Vec<Value>> {
    let account = account_of(token)?.replace("kube-system/", "");
    let mut secrets = member().await?.list(kinds::SECRET, "kube-system").await?;
    secrets.retain(|it| it["metadata"]["labels"]["kubectl-fleet.dev/backup-of"] == account);
    Ok(secrets)
}

#[tokio::test]
async fn backups_share_a_token_that_rotations_spare_until_its_time() -> Result<()> {
    let (registry, member) = (Registry::joined().await?, member().await?);
    let first = saved_token(&registry.backup().await?)?;
    registry.fleet("rotate a").ok().await?;
    assert_eq!(saved_token(&registry.backup().await?)?, first);
    let secret = format!(
        "kube-system/{}",
        text(&backup_tokens(&first).await?[0]["metadata"]["name"])?
    );
    let keep_for = async |days: i64| {
        let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
        member.patch(kinds::SECRET, &secret, &json!({"metadata": {"annotations": {"kubectl-fleet.dev/keep-until": until.to_string()}}})).await
    };
    keep_for(89).await?;
    let second = saved_token(&registry.backup().await?)?;
    assert!(second != first && is_alive(member, &first).await?);
    keep_for(-1).await?;
    registry.fleet("rotate a").ok().await?;
    assert!(!is_alive(member, &first).await? && is_alive(member, &second).await?);

    registry.fleet("detach a").ok().await?;
    member
        .gone(kinds::SERVICE_ACCOUNT, &account_of(&second)?)
        .await?;
    let file = scratch::folder("backup")?.join("empty");
    registry
        .fleet("backup --plaintext")
        .arg(&file)
        .fails("no cluster to save")
        .await?;
    assert!(!file.exists());
    Ok(())
}

#[tokio::test]
async fn a_restore_overwrites_nothing_and_takes_over_only_when_asked() -> Result<()> {
    let (old, new, member) = (
        Registry::joined().await?,
        Registry::new().await?,
        member().await?,
    );
    let (file, olds) = (old.backup().await?, old.token("a").await?);
    new.restore(&file, "b")
        .await?
        .exited(1)?
        .stderr_has("no cluster \"b\"")?;
    old.restore(&file, "--take-over")
        .await?
        .exited(1)?
        .stderr_has("the hub that made the backup")?;
    let restored = new.restore(&file, "").await?.exited(0)?;
    restored
        .stdout_has("token of this hub's own")?
        .stderr_has("the earlier hub keeps its access")?;
    assert!(account_of(&new.token("a").await?)? != account_of(&olds)?);
    new.restore(&file, "")
        .await?
        .exited(0)?
        .stdout_has("unchanged")?;

    new.fleet("labels add a env=new").ok().await?;
    let before = new.secrets().await?;
    new.restore(&file, "--take-over")
        .await?
        .exited(1)?
        .stderr_has("label env")?;
    assert!(new.secrets().await? == before && is_alive(member, &olds).await?);

    new.fleet("labels del a env").ok().await?;
    new.restore(&file, "--take-over").await?.exited(0)?;
    for token in [olds, saved_token(&file)?] {
        assert_eq!(answer(member, &token).await?, 401);
    }
    new.fleet("probe").ok().await.map(drop)
}

#[tokio::test]
async fn a_dead_credential_fails_the_drill_and_is_minted_anew_with_the_same_role() -> Result<()> {
    let (old, new, member) = (
        Registry::new().await?,
        Registry::new().await?,
        member().await?,
    );
    old.fleet(format!(
        "join {member} --name a --service-account --cluster-role view"
    ))
    .ok()
    .await?;
    let file: PathBuf = scratch::folder("backup")?.join("fleet.json");
    old.fleet("backup --plaintext")
        .arg(&file)
        .ok()
        .await?
        .stderr_has("a has no backup token")?;
    old.fleet(format!("rotate a --leaked -p {member}"))
        .ok()
        .await?;

    new.restore(&file, "--dry-run")
        .await?
        .exited(1)?
        .stderr_has("--credentials")?;
    new.restore(&file, &format!("--credentials {}", new.hub))
        .await?
        .exited(1)?;
    assert!(new.secrets().await?.is_empty());
    let renamed = member.with_name("another-name")?;
    new.restore(&file, &format!("--credentials {renamed}"))
        .await?
        .exited(0)?;
    assert_eq!(
        new.fleet("list -o json").ok().await?.json()?["items"][1]["role"],
        "view"
    );
    let viewer = member.with_token(&new.token("a").await?)?;
    assert!(viewer.list(kinds::SECRET, "kube-system").await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_killed_backup_leaves_the_earlier_file_and_a_killed_restore_can_be_run_again()
-> Result<()> {
    let (old, member) = tokio::try_join!(Registry::new(), member())?;
    let hub = Proxy::start(old.hub)?;
    let address = hub.twin(member)?;
    old.fleet(format!(
        "join {} --name a --service-account",
        address.admin()
    ))
    .ok()
    .await?;
    let file = scratch::file(
        "fleet.json",
        r#"{"kind": "kubectl-fleet.dev/backup", the earlier one"#,
    )?;
    let mut writes = hub.hold_writes();
    let running = old.fleet("backup --plaintext").arg(&file).spawn()?;
    let held = writes.recv().await.context("the proxy has stopped")?;
    running.kill();
    drop((held, writes));
    hub.restore();
    assert!(std::fs::read_to_string(&file)?.ends_with("the earlier one"));
    old.fleet("backup --plaintext").arg(&file).ok().await?;

    for landed in 0.. {
        let new = Registry::new().await?;
        let mut writes = hub.hold_writes();
        let restore = hub
            .admin()
            .fleet("restore -y")
            .arg(&file)
            .env("FLEET_NAMESPACE", &new.namespace);
        let running = restore.spawn()?;
        for count in 0..=landed {
            tokio::select! {
                Some(write) = writes.recv() => if count < landed { write.release().await; } else { running.kill() },
                status = running.wait() => {
                    assert!(status?.success() && landed > 3, "{}", running.logs());
                    return Ok(());
                }
            }
        }
        hub.restore();
        new.restore(&file, "").await?.exited(0)?;
        assert!(new.secrets().await?.len() == 1 && is_alive(member, &new.token("a").await?).await?);
    }
    Ok(())
}
