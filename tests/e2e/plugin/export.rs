//! `export-config --direct` as a backup.

use anyhow::Result;
use fleet_tests::{Cmd, scratch};
use serde_json::{Value, json};

use crate::world::{Registry, World, registry};

#[tokio::test]
async fn a_backup_restores_onto_an_empty_hub() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let by_certificate = member.certificate_user("operator", "system:masters")?;
    registry
        .fleet(format!(
            "join {member} --name prod.eu --labels env=prod,tier=1 --service-account"
        ))
        .args(["--alias", "Prod: \"EU\" é"])
        .ok()
        .await?;
    registry
        .fleet(format!(
            "join {by_certificate} --name no --labels enabled=yes --allow-duplicate"
        ))
        .ok()
        .await?;
    let backup = scratch::file(
        "backup.yaml",
        registry.fleet("export-config --direct").ok().await?.stdout,
    )?;
    for context in ["prod.eu", "no"] {
        Cmd::kubectl(format!("--context {context} get namespace default"))
            .env("KUBECONFIG", &backup)
            .ok()
            .await?;
    }

    let restored = Registry::on(other).await?;
    restored
        .fleet("join --all-contexts")
        .arg(&backup)
        .ok()
        .await?;
    let essence = |secret: &Value| {
        json!([
            secret["metadata"]["name"],
            secret["metadata"]["labels"],
            secret["metadata"]["annotations"],
            secret["data"]
        ])
    };
    let (before, after) = (registry.secrets().await?, restored.secrets().await?);
    assert_eq!(
        after.iter().map(essence).collect::<Vec<_>>(),
        before.iter().map(essence).collect::<Vec<_>>()
    );
    restored.fleet("rotate prod.eu").ok().await?;
    Ok(())
}

#[tokio::test]
async fn an_incomplete_backup_fails_but_holds_the_rest() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .store("good", member, |secret| {
            secret["metadata"]["labels"]["env"] = json!("prod")
        })
        .await?;
    registry
        .store("broken", member, |secret| {
            secret["data"]["ca.crt"] = json!("anVuaw==")
        })
        .await?;
    registry
        .fleet("export-config --direct")
        .fails("broken is left out")
        .await?
        .stdout_has(member.token()?)?;
    registry
        .fleet("export-config --direct -l env=prod")
        .ok()
        .await?
        .lacks("broken")?;
    Ok(())
}
