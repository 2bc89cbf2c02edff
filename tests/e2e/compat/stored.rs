//! Today's programs work on what a release stored, and lose none of it.

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::objects::{items, text};
use fleet_tests::{ControlPlane, Kubeconfig, base64, eventually, kinds, scratch, unbase64};
use serde_json::{Value, json};

use crate::compare::kept;
use crate::observe::{self, GITOPS_CLUSTER, TLS_SECRET};
use crate::record::integrations::CLUSTER;
use crate::release::Release;
use crate::restore::{Restored, address, upgraded};

const ALIAS: &str = "cluster.core.oam.dev/cluster-alias";
const ID: &str = "kubectl-fleet.dev/cluster-id";
const ACCOUNT: &str = "kubectl-fleet.dev/account";

async fn secret(hub: &Kubeconfig, name: &str) -> Result<Value> {
    hub.get(kinds::SECRET, &format!("{REGISTRY}/{name}")).await
}

async fn is_registered(hub: &Kubeconfig, name: &str) -> Result<bool> {
    Ok(hub
        .find(kinds::SECRET, &format!("{REGISTRY}/{name}"))
        .await?
        .is_some())
}

/// What makes a cluster the same under another name.
fn contents(secret: &Value) -> Value {
    let (labels, notes) = (
        &secret["metadata"]["labels"],
        &secret["metadata"]["annotations"],
    );
    json!({"data": secret["data"], "labels": labels, "alias": notes[ALIAS], "id": notes[ID]})
}

/// The member's Secrets that hold this cluster's token. With none, the token is revoked.
async fn tokens_of(member: &Kubeconfig, cluster: &Value) -> Result<usize> {
    let secrets = member.list(kinds::SECRET, "kube-system").await?;
    Ok(secrets
        .iter()
        .filter(|secret| secret["data"]["token"] == cluster["data"]["token"])
        .count())
}

#[tokio::test]
async fn an_upgrade_keeps_the_clusters_the_policy_the_ca_and_the_gitops_status() -> Result<()> {
    for today in upgraded().await? {
        for (mut old, new) in today
            .fleet
            .objects("hub.json")?
            .into_iter()
            .zip(&today.objects)
        {
            if ["Secret", "ConfigMap", "GitopsCluster"].contains(&text(&old["kind"])?) {
                old["metadata"]
                    .as_object_mut()
                    .context("no metadata")?
                    .remove("managedFields");
                kept(&old, new).context(address(&old)?.1)?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_webhook_enforces_the_old_policy_under_the_old_ca() -> Result<()> {
    for today in upgraded().await? {
        let Restored { hub, member, .. } = &today.fleet;
        let ca = hub.get(kinds::SECRET, TLS_SECRET).await?["data"]["ca.crt"].take();
        for kind in [kinds::VALIDATING, kinds::MUTATING] {
            for hook in items(&hub.get(kind, "fleet-webhook").await?["webhooks"]) {
                assert_eq!(hook["clientConfig"]["caBundle"], ca);
            }
        }
        let reserved = fixtures::cluster_secret("reserved", member)?.to_string();
        hub.kubectl("create -f -")
            .stdin(reserved)
            .fails("denied the request")
            .await?;
        hub.kubectl(format!("delete secret used -n {REGISTRY}"))
            .fails("in use")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn clusters_are_renamed_whole_and_detached_and_their_rows_follow() -> Result<()> {
    for today in upgraded().await? {
        let hub = &today.fleet.hub;
        for old in ["token", "certificate"] {
            let (new, before) = (format!("{old}-2"), secret(hub, old).await?);
            hub.fleet(format!("rename {old} {new}")).ok().await?;
            kept(&contents(&before), &contents(&secret(hub, &new).await?))?;
            hub.fleet(format!("probe {new}")).ok().await?;
            eventually("the row to follow", || async {
                let rows = observe::inventory(&today.database).await?["rows"].take();
                let has = |name: &str| rows.get(format!("cluster__{name}")).is_some();
                ensure!(has(&new) && !has(old));
                Ok(())
            })
            .await?;
            hub.fleet(format!("detach {new}")).ok().await?;
            assert!(!is_registered(hub, old).await? && !is_registered(hub, &new).await?);
        }
    }
    Ok(())
}

#[tokio::test]
async fn minted_tokens_are_rotated_and_revoked_and_the_last_takes_the_account() -> Result<()> {
    for today in upgraded().await? {
        let Restored { hub, member, .. } = &today.fleet;
        let (minted, renamed) = (secret(hub, "minted").await?, secret(hub, "renamed").await?);
        let account = text(&minted["metadata"]["annotations"][ACCOUNT])?;
        assert_eq!(tokens_of(member, &minted).await?, 1);
        assert_eq!(tokens_of(member, &renamed).await?, 1);

        hub.fleet("rotate minted").ok().await?;
        let rotated = secret(hub, "minted").await?;
        let mut expected = contents(&minted);
        expected["data"]["token"] = rotated["data"]["token"].clone();
        kept(&expected, &contents(&rotated))?;
        assert_eq!(tokens_of(member, &minted).await?, 0);
        hub.fleet("probe minted renamed").ok().await?;

        // Its token still bears the name that the cluster had before.
        hub.fleet("rename renamed renamed-2").ok().await?;
        hub.fleet("detach renamed-2").ok().await?;
        assert_eq!(tokens_of(member, &renamed).await?, 0);
        hub.fleet("probe minted").ok().await?;

        // It shares the account.
        if is_registered(hub, "auto").await? {
            hub.delete(CLUSTER, "clusters/auto").await?;
            hub.gone(CLUSTER, "clusters/auto").await?;
            hub.fleet("detach auto --ignore-not-found").ok().await?;
        }
        hub.fleet("detach minted").ok().await?;
        member.gone(kinds::CLUSTER_ROLE_BINDING, account).await?;
        member
            .gone(kinds::SERVICE_ACCOUNT, &format!("kube-system/{account}"))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_completed_secret_follows_its_kubeconfig() -> Result<()> {
    for today in upgraded().await? {
        let Restored { hub, member, .. } = &today.fleet;
        let patch = json!({"data": {"kubeconfig": base64(member.text()?)}});
        let edited = hub
            .patch(kinds::SECRET, &format!("{REGISTRY}/completed"), &patch)
            .await?;
        assert_eq!(unbase64(&edited["data"]["token"])?, member.token()?);
        assert_eq!(unbase64(&edited["data"]["endpoint"])?, member.server());
        hub.fleet("probe completed").ok().await?;
        hub.fleet("detach completed").ok().await?;
        assert!(!is_registered(hub, "completed").await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_half_done_rename_is_finished() -> Result<()> {
    for today in upgraded().await? {
        let hub = &today.fleet.hub;
        let before = secret(hub, "half-old").await?;
        hub.fleet("rename half-old half-new").ok().await?;
        assert!(!is_registered(hub, "half-old").await?);
        kept(
            &contents(&before),
            &contents(&secret(hub, "half-new").await?),
        )?;
        hub.fleet("probe half-new").ok().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_trial_that_was_left_over_is_detached() -> Result<()> {
    for today in upgraded().await? {
        let hub = &today.fleet.hub;
        let objects = today.objects.iter();
        let trial = objects
            .filter_map(|object| object["metadata"]["name"].as_str())
            .find(|name| name.starts_with("fleet-trial-"))
            .context("no trial")?;
        hub.fleet(format!("detach {trial} --hub-only")).ok().await?;
        assert!(!is_registered(hub, trial).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_gitops_cluster_is_released_from_its_finalizer() -> Result<()> {
    for today in upgraded().await? {
        let hub = &today.fleet.hub;
        hub.delete(GITOPS_CLUSTER, "default/east").await?;
        hub.get(GITOPS_CLUSTER, "default/east").await?;
        hub.delete(kinds::SECRET, "default/east").await?;
        hub.gone(GITOPS_CLUSTER, "default/east").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_restores_every_cluster_on_a_new_hub() -> Result<()> {
    for release in Release::all()? {
        // A fleet of its own, since restoring marks the member's tokens as shared.
        let (old, hub) = tokio::try_join!(Restored::start(release), ControlPlane::start("new"))?;
        let backup = old.text("backup.yaml")?;
        let file = scratch::file("backup.yaml", &backup)?;
        hub.fleet("join --all-contexts --allow-duplicate")
            .arg(file)
            .ok()
            .await?;
        hub.fleet("probe").ok().await?;
        for name in ["token", "certificate", "minted", "renamed", "used"] {
            let (before, after) = (secret(&old.hub, name).await?, secret(&hub, name).await?);
            kept(&contents(&before), &contents(&after)).context(name)?;
        }
        let again = hub.fleet("export-config --direct").ok().await?.yaml()?;
        let users = serde_saphyr::from_str::<Value>(&backup)?["users"].take();
        kept(&users, &again[0]["users"])?;
    }
    Ok(())
}
