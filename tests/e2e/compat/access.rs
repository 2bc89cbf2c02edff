//! A cluster that a release stored without a record of its access is never widened.

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::{ControlPlane, Kubeconfig, eventually, kinds, scratch, unbase64};
use serde_json::Value;

use crate::release::Release;
use crate::restore::{Restored, upgraded};

/// The release whose fleet has copies, an import, and the cluster `confined` with the role `view`.
const WITH_INTEGRATIONS: &str = "v2";

async fn fleet() -> Result<&'static Restored> {
    let fleets = upgraded().await?.iter().map(|today| &today.fleet);
    let mut fleets = fleets.filter(|fleet| fleet.release.folder.ends_with(WITH_INTEGRATIONS));
    fleets.next().context("no such release")
}

/// The member's administrator, at the address that the release stored.
fn administrator(fleet: &Restored) -> Result<Kubeconfig> {
    let at_address = fleet.member.with_server(&fleet.run.member)?;
    at_address.with_ca(&fleet.release.text("pki/ca.crt")?)
}

async fn data(hub: &Kubeconfig, path: &str) -> Result<Value> {
    Ok(hub.get(kinds::SECRET, path).await?["data"].take())
}

/// The ClusterRoles that are bound to the account whose token the cluster holds.
async fn roles(hub: &Kubeconfig, member: &Kubeconfig, name: &str) -> Result<Vec<String>> {
    let token = unbase64(&data(hub, &format!("{REGISTRY}/{name}")).await?["token"])?;
    let who = member.with_token(&token)?.kubectl("auth whoami -o json");
    let user = who.ok().await?.json()?["status"]["userInfo"]["username"].take();
    let mut roles = Vec::new();
    for binding in member.list(kinds::CLUSTER_ROLE_BINDING, "").await? {
        let part = |key| binding["subjects"][0][key].as_str().unwrap_or_default();
        if user
            == format!(
                "system:serviceaccount:{}:{}",
                part("namespace"),
                part("name")
            )
        {
            roles.extend(binding["roleRef"]["name"].as_str().map(str::to_owned));
        }
    }
    Ok(roles)
}

/// Waits for the cluster's Argo CD copy, and requires the limits that the release had on it.
async fn expect_confined_copy(hub: &Kubeconfig, name: &str) -> Result<()> {
    let path = format!("argocd/fleet-cluster-{name}");
    let copy = eventually("the copy", || data(hub, &path)).await?;
    for (key, value) in [
        ("project", "team-a"),
        ("namespaces", "shop"),
        ("shard", "1"),
    ] {
        ensure!(unbase64(&copy[key]).context(key)? == value, "{key} changed");
    }
    Ok(())
}

#[tokio::test]
async fn a_confined_cluster_keeps_its_role_and_its_copys_limits() -> Result<()> {
    let fleet = fleet().await?;
    let (hub, member, file) = (&fleet.hub, &fleet.member, administrator(fleet)?);
    assert_eq!(roles(hub, member, "confined").await?, ["view"]);

    hub.delete(kinds::SECRET, "argocd/fleet-cluster-confined")
        .await?;
    expect_confined_copy(hub, "confined").await?;

    hub.fleet("rename confined confined-2").ok().await?;
    expect_confined_copy(hub, "confined-2").await?;

    for flags in ["--overwrite", "--overwrite --service-account"] {
        let join = format!("join {file} --name confined-2 --allow-duplicate {flags}");
        hub.fleet(join).ok().await?;
        assert_eq!(roles(hub, member, "confined-2").await?, ["view"]);
        expect_confined_copy(hub, "confined-2").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_without_roles_restores_no_wider_token() -> Result<()> {
    let (old, hub) = tokio::try_join!(
        Restored::start(Release::named(WITH_INTEGRATIONS)),
        ControlPlane::start("new")
    )?;
    let file = scratch::file("backup.yaml", old.text("backup.yaml")?)?;
    let restore = hub.fleet("join --all-contexts --allow-duplicate").arg(file);
    restore.ok().await?;

    let renew = format!("join {} --name confined --overwrite", administrator(&old)?);
    // It may keep the role or refuse, since this hub did not make the account.
    let renewal = hub.fleet(renew + " --allow-duplicate").run().await?;
    let roles = roles(&hub, &old.member, "confined").await?;
    assert_eq!(roles, ["view"], "after {renewal}");
    Ok(())
}
