//! Commands whose current context is not the hub that the user meant.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use fleet_tests::{Cmd, scratch};

use crate::world::{Registry, World, registry};

#[tokio::test]
async fn a_member_becomes_a_hub_only_by_force() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --service-account"))
        .ok()
        .await?;
    let on_member = Registry::on(member).await?;
    let join = format!("join {other}");
    on_member
        .fleet(&join)
        .fails("is a member of a fleet")
        .await?;
    assert!(on_member.names().await?.is_empty());
    on_member.fleet(join + " --force").ok().await.map(drop)
}

#[tokio::test]
async fn a_backup_is_never_empty_and_only_its_owner_reads_it() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let file = scratch::folder("backup")?.join("backup.yaml");
    let export = Cmd::new("sh")
        .args([
            "-c",
            "umask 022; kubectl fleet export-config --direct > \"$0\"",
        ])
        .arg(&file)
        .env("KUBECONFIG", registry.hub.path())
        .env("FLEET_NAMESPACE", &registry.namespace);
    export.clone().fails("no cluster to export").await?;
    registry.fleet(format!("join {member}")).ok().await?;
    export.ok().await?;
    assert!(std::fs::read_to_string(&file)?.contains(member.token()?));
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[tokio::test]
async fn probe_and_doctor_say_what_they_have_not_looked_at() -> Result<()> {
    const NOTHING_PROBED: &str = "nothing was probed";
    const UNASKED: &str = "whether the members answer was not checked";
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet("probe")
        .ok()
        .await?
        .stderr_has(NOTHING_PROBED)?;
    registry.fleet("doctor").run().await?.lacks(UNASKED)?;
    registry.store("prod", member, |_| {}).await?;
    registry.fleet("probe").ok().await?.lacks(NOTHING_PROBED)?;
    registry
        .fleet("doctor")
        .run()
        .await?
        .stderr_has(UNASKED)
        .map(drop)
}
