//! A copy keeps a working token when its entry goes, its labels are refused or its controller is down.

use anyhow::Result;
use fleet_tests::fixtures::flux::{KUSTOMIZATION, kustomization};
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, crds, kinds};
use http::Method;
use serde_json::{Value, json};

use super::revocation::is_valid;
use super::rig::*;

/// The hub as the controllers see it once the entries' roles have gone: only the registry's Secrets.
fn without_roles(rig: &Rig) -> Result<Proxy> {
    let proxy = Proxy::start(rig)?;
    proxy.intercept(|seen| {
        if seen.path.ends_with("/secrets") && !seen.path.contains("/vela-system/") {
            Action::Fail(403, "no".into())
        } else {
            Action::Forward
        }
    });
    Ok(proxy)
}

#[tokio::test]
async fn a_copy_whose_entry_has_gone_keeps_its_token_and_its_cluster() -> Result<()> {
    let entry = format!("publish: [{{kind: flux, namespace: {FLUX}}}]");
    let (rig, member) = (rig(&entry).await?, member().await?);
    rig.install_crds(crds::FLUX).await?;
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(1).await?;
    let (held, blind) = (rig.stored_token("a").await?, without_roles(&rig)?);
    rig.configure("integrations.yaml", "").await?;
    rig.at_rest(0).await?;
    rig.fleet("rename a b").ok().await?;
    rig.create(&kustomization(FLUX, "web", "fleet-kubeconfig-a"))
        .await?;
    rig.fleet("rename b c").fails("flux-system/web").await?;
    rig.fleet("describe b")
        .ok()
        .await?
        .stdout_has("flux-system/web")?;

    for hub in [blind.admin(), rig.admin()] {
        hub.fleet("rotate b").fails("no publish entry").await?;
        assert!(is_valid(member, &held).await?);
        let doctor = hub.fleet("doctor").run().await?;
        doctor.stdout_has("no publish entry")?;
    }
    (blind.admin().fleet("detach b").fails("may not look")).await?;
    rig.fleet("detach b").fails("flux-system/web").await?;
    let forced = rig.fleet("detach b --force --dry-run").ok().await?;
    forced.stderr_has("flux-system/web")?;
    rig.delete(KUSTOMIZATION, &format!("{FLUX}/web")).await?;
    rig.fleet("detach b --dry-run=server").ok().await?;

    // Once somebody has seen that the copy is gone, nobody needs to look again.
    rig.delete(kinds::SECRET, &for_flux("a")).await?;
    rig.fleet("rotate b").ok().await?;
    assert!(!is_valid(member, &held).await?);
    blind.admin().fleet("rotate b").ok().await?;
    blind.admin().fleet("detach b").ok().await.map(drop)
}

#[tokio::test]
async fn a_later_detach_revokes_the_token_in_a_copy_without_an_entry_only_by_force() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(2).await?;
    let held = rig.stored_token("a").await?;
    rig.configure("integrations.yaml", "").await?;
    rig.at_rest(0).await?;
    rig.delete(kinds::SECRET, &source("a")).await?;
    let later = format!("detach a -p {member}");
    rig.fleet(&later).fails("no publish entry").await?;
    assert!(is_valid(member, &held).await?);
    rig.fleet(later + " --force").ok().await?;
    assert!(!is_valid(member, &held).await?);
    Ok(())
}

#[tokio::test]
async fn a_backup_has_the_limits_that_are_yet_to_be_recorded() -> Result<()> {
    let rig = rig(BOTH).await?;
    rig.store("a", |_| ()).await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let confine = json!({"stringData": {"project": "shop"}});
    rig.edit(&for_argocd("a"), confine).await?;
    let backup = rig.fleet("export-config --direct").ok().await?;
    backup.stdout_has("shop").map(drop)
}

#[tokio::test]
async fn a_copy_whose_labels_are_refused_gets_its_new_token() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(2).await?;
    rig.proxy.intercept(|seen| {
        let sent: Value = serde_json::from_slice(&seen.body).unwrap_or_default();
        match seen.method {
            Method::PUT if sent["metadata"]["labels"]["env"] == "dev" => {
                Action::Fail(403, "the selector rule".into())
            }
            _ => Action::Forward,
        }
    });
    rig.fleet("labels add a env=dev").ok().await?;
    let old = rig.stored_token("a").await?;
    rig.fleet("rotate a --timeout 30s").ok().await?;
    assert!(!is_valid(member, &old).await?);
    for copy in copies("a") {
        let copy = rig.holding(&copy, &rig.stored_token("a").await?).await?;
        assert!(copy["metadata"]["labels"]["env"].is_null());
    }
    rig.gauge("problems", &[r#"reason="NotWritten""#], 2)
        .await?;

    rig.proxy.restore();
    rig.restart_controller().await?;
    let is_labelled = |copy: &Value| copy["metadata"]["labels"]["env"] == "dev";
    rig.until(&for_argocd("a"), is_labelled).await.map(drop)
}

#[tokio::test]
async fn doctor_finds_the_token_that_a_rotation_left_valid_for_a_copy() -> Result<()> {
    const FINDING: &str = "has not revoked its earlier token";
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let old = rig.stored_token("a").await?;
    (rig.fleet("rotate a --timeout 6s").fails("still holds it")).await?;
    rig.pod.restart().await?;
    for copy in copies("a") {
        rig.holding(&copy, &rig.stored_token("a").await?).await?;
    }
    assert!(is_valid(member, &old).await?);
    rig.fleet("doctor").run().await?.stdout_has(FINDING)?;

    rig.fleet("rotate a").ok().await?;
    assert!(!is_valid(member, &old).await?);
    rig.fleet("doctor").run().await?.lacks(FINDING).map(drop)
}
