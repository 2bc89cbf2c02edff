//! Flux's kustomize-controller deploys to real members.

use std::time::Instant;

use anyhow::{Context, Result};
use fleet_tests::fixtures::flux::{self, Artifacts, KUSTOMIZATION};
use fleet_tests::{eventually, kinds};
use serde_json::{Value, json};

use super::{join, require_gone, require_untouched, workload};
use crate::world::*;

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}})
}

/// It applies the GitRepository of its own name.
fn deploying(name: &str, cluster: &str) -> Value {
    let mut object = kustomization(name, cluster);
    object["spec"]["sourceRef"]["name"] = json!(name);
    object["spec"]["retryInterval"] = json!("1s");
    object
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_KUSTOMIZE_CONTROLLER and FLEET_TEST_FLUX_CRDS"]
async fn accidents_are_held_until_allowed_and_a_drain_empties_a_member_or_leaves_it() -> Result<()>
{
    let World { hub, .. } = &World::on(bare_hub().await?).await?;
    let (_flux, artifacts) = (flux::start_controller(hub).await?, Artifacts::start()?);
    let (prod, kept) = tokio::try_join!(join(hub, "prod"), join(hub, "kept"))?;
    for name in ["deleted", "pruned", "base", "web", "left"] {
        artifacts
            .publish(hub, name, "first", &[config_map(name)])
            .await?;
    }
    // As in a Git repository whose root Kustomization, on the hub, applies those of the members.
    let root = [deploying("pruned", "prod"), config_map("root")];
    artifacts.publish(hub, "root", "first", &root).await?;
    let (mut on_hub, mut web) = (deploying("root", ""), deploying("web", "prod"));
    on_hub["spec"]["kubeConfig"] = Value::Null;
    web["spec"]["dependsOn"] = json!([{"name": "base"}]);
    for object in [
        on_hub,
        web,
        deploying("deleted", "prod"),
        deploying("base", "prod"),
        deploying("left", "kept"),
    ] {
        hub.create(&object).await?;
    }
    hub.fleet("protect prod").ok().await?;

    for name in ["deleted", "pruned"] {
        let before = workload(&prod, name).await?;
        let object = Stored(hub.get(KUSTOMIZATION, &format!("{FLUX}/{name}")).await?);
        if name == "pruned" {
            artifacts
                .publish(hub, "root", "renamed", &[config_map("root")])
                .await?;
            let is_refused = || async {
                let root = hub.get(KUSTOMIZATION, &format!("{FLUX}/root")).await?;
                root["status"]
                    .to_string()
                    .contains(HELD)
                    .then_some(())
                    .context("it shows none")
            };
            eventually("the refusal", is_refused).await?;
        }
        let refusal = object.is_held(hub).await?;
        require_untouched(&prod, name, &before).await?;
        let allowed = Instant::now();
        follow(hub, &refusal, "To remove them").await?;
        if name == "deleted" {
            object.delete(hub).await?;
        }
        prod.gone(kinds::CONFIG_MAP, &format!("default/{name}"))
            .await?;
        println!(
            "{name}: held, and gone {:.1?} after the refusal's command",
            allowed.elapsed()
        );
        hub.gone(KUSTOMIZATION, &format!("{FLUX}/{name}")).await?;
    }

    let (_, on_kept) = tokio::try_join!(workload(&prod, "web"), workload(&kept, "left"))?;
    hub.fleet("unprotect prod").ok().await?;
    let drained = hub.fleet("detach prod --drain -y").ok().await?;
    tokio::try_join!(require_gone(&prod, "web"), require_gone(&prod, "base"))?;
    let left = hub
        .fleet("detach kept --drain --keep-workloads -y")
        .ok()
        .await?;
    require_untouched(&kept, "left", &on_kept).await?;
    println!(
        "{drained}\n{left}\ndrains took {:.1?} and {:.1?}",
        drained.elapsed, left.elapsed
    );
    Ok(())
}
