//! Detaching where no webhook judges.

use anyhow::Result;
use fleet_tests::{fixtures, kinds, net, unique};
use serde_json::json;

use crate::world::{Registry, World, registry, world};

#[tokio::test]
async fn whatever_vela_wrote_can_be_detached_with_the_member_dead() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .store("dead", &member.with_server(&net::dead_url()?)?, |_| {})
        .await?;
    registry
        .store("odd.type", member, |secret| {
            secret["metadata"]["labels"][fixtures::CREDENTIAL_TYPE] = json!("Password")
        })
        .await?;
    registry
        .store("empty", member, |secret| secret["data"] = json!({}))
        .await?;
    registry
        .fleet("detach dead odd.type empty")
        .ok()
        .await?
        .stderr_has("its credential stays valid")?;
    assert!(registry.names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn only_a_member_can_be_detached_and_a_wrong_name_stops_no_other() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .store("plain", member, |secret| {
            secret["metadata"]["labels"] = json!({})
        })
        .await?;
    registry.store("prod", member, |_| {}).await?;
    for how in ["client", "server"] {
        registry
            .fleet(format!("detach prod --dry-run={how}"))
            .ok()
            .await?
            .stdout_has("dry run")?;
    }
    let output = registry
        .fleet("detach local plain ../x prod")
        .fails("3 of 4")
        .await?;
    output
        .stderr_has("it is the hub")?
        .stderr_has("no cluster has that name")?
        .stdout_has("\"prod\" detached")?;
    assert_eq!(registry.names().await?, ["plain"]);
    registry
        .fleet("detach prod --ignore-not-found")
        .ok()
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_cluster_in_use_stays_until_it_is_free_or_forced() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let (registry, freed, forced) = (
        Registry::on(other).await?,
        unique("freed"),
        unique("forced"),
    );
    for name in [&freed, &forced] {
        registry.store(name, member, |_| {}).await?;
        other
            .create(&fixtures::application(&registry.namespace, name, &[name]))
            .await?;
        let user = format!("in use by 1 object (Application {})", registry.path(name));
        for command in [
            format!("detach {name}"),
            format!("detach {name} --dry-run"),
            format!("rename {name} new"),
        ] {
            registry.fleet(command).fails(&user).await?;
        }
    }
    other
        .delete(kinds::APPLICATION, &registry.path(&freed))
        .await?;
    registry.fleet(format!("detach {freed}")).ok().await?;
    registry
        .fleet(format!("detach {forced} --force"))
        .ok()
        .await?;
    assert!(registry.names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn usage_that_cannot_be_read_is_refused() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let registry = Registry::on(other).await?;
    registry.store("prod", member, |_| {}).await?;
    let narrow = other
        .user(
            &unique("narrow"),
            &json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "delete"]}]),
        )
        .await?;
    registry
        .fleet_as(&narrow, "detach prod")
        .fails("cannot tell whether")
        .await?
        .stderr_has("forbidden")?;
    registry
        .fleet_as(&narrow, "detach prod --force")
        .ok()
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_finalizer_is_reported() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .store("held", member, |secret| {
            secret["metadata"]["finalizers"] = json!(["example.com/hold"])
        })
        .await?;
    registry
        .fleet("detach held")
        .ok()
        .await?
        .stdout_has("a finalizer still holds")?;
    Ok(())
}
