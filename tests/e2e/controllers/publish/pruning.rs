//! An entry goes only when the user says so, and takes only its unused copies with it.

use anyhow::Result;
use fleet_tests::fixtures::flux::kustomization;
use fleet_tests::{ControlPlane, crds, eventually, fixtures, kinds, scratch};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn a_file_that_drops_an_entry_needs_prune_which_deletes_the_unused_copies() -> Result<()> {
    let hub = ControlPlane::start("pruned").await?;
    hub.install_crds(crds::FLUX).await?;
    for namespace in [ARGOCD, FLUX, "clusters"] {
        hub.ensure_namespace(namespace).await?;
    }
    hub.install("--guard argocd --publish argocd --publish flux")
        .await?;
    let _pods = tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
    for name in ["used", "unused"] {
        let member = hub.with_server(&format!("https://{name}.invalid"))?;
        hub.create(&fixtures::cluster_secret(name, &member)?)
            .await?;
        for copy in copies(name) {
            eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
        }
    }
    hub.create(&kustomization(FLUX, "web", "fleet-kubeconfig-used"))
        .await?;
    let confine = json!({"stringData": {"project": "shop"}});
    let confined = hub
        .patch(kinds::SECRET, &for_argocd("unused"), &confine)
        .await?;
    let before = hub.get(kinds::CONFIG_MAP, POLICY).await?;

    let file = scratch::file(
        "integrations.yaml",
        "autoJoin: [{kind: capi, namespace: clusters}]",
    )?;
    let install = |flags| {
        hub.fleet(format!("install --no-wait {flags} --integrations"))
            .arg(&file)
    };
    let dropped = "leaves out guard argocd=argocd, publish argocd=argocd";
    install("").fails(dropped).await?.stderr_has("--prune")?;
    install("--prune --dry-run=server")
        .ok()
        .await?
        .stderr_has("fleet-kubeconfig-unused deleted")?;
    assert_eq!(hub.get(kinds::CONFIG_MAP, POLICY).await?, before);
    hub.get(kinds::SECRET, &for_flux("unused")).await?;

    install("--prune")
        .ok()
        .await?
        .stderr_has("fleet-kubeconfig-used stays")?;
    for copy in copies("unused").into_iter().chain([for_argocd("used")]) {
        assert!(hub.find(kinds::SECRET, &copy).await?.is_none(), "{copy}");
    }
    hub.get(kinds::SECRET, &for_flux("used")).await?;
    hub.fleet("detach used").fails("flux-system/web").await?;
    hub.fleet("doctor")
        .run()
        .await?
        .stdout_has("fleet-kubeconfig-used: no publish entry")?;

    hub.install("--publish argocd").await?;
    let copy = for_argocd("unused");
    let again = eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    assert_eq!(again["data"], confined["data"]);
    let detached = hub.fleet("detach unused").ok().await?;
    detached.stderr_has("was limited to project=shop").map(drop)
}

#[tokio::test]
async fn a_copy_without_an_entry_is_recorded_and_outlasts_the_wait_for_its_hook() -> Result<()> {
    let hub = ControlPlane::start("unhooked").await?;
    hub.install_crds(crds::FLUX).await?;
    hub.ensure_namespace(FLUX).await?;
    hub.install("--publish flux").await?;
    let (_webhook, controllers) =
        tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
    for name in ["used", "unused"] {
        let member = hub.with_server(&format!("https://{name}.invalid"))?;
        hub.create(&fixtures::cluster_secret(name, &member)?)
            .await?;
        let copy = for_flux(name);
        eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    }
    hub.create(&kustomization(FLUX, "web", "fleet-kubeconfig-used"))
        .await?;

    // As an earlier release left it, or a prune that was cut off: no entry, and no record.
    controllers.stop().await?;
    let no_entry = json!({"data": {"integrations.yaml": ""}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &no_entry).await?;
    let no_record = json!({"metadata": {"annotations": {"kubectl-fleet.dev/copy-limits": null}}});
    hub.patch(kinds::SECRET, &source("used"), &no_record)
        .await?;
    let prune = hub.fleet("install --no-wait --prune --integrations");
    let pruned = prune.arg(scratch::file("none.yaml", "")?).ok().await?;
    pruned.stderr_has("fleet-kubeconfig-unused deleted")?;
    let used = hub.get(kinds::SECRET, &source("used")).await?;
    assert!(used["metadata"]["annotations"].to_string().contains(FLUX));

    // As in the middle of an install: the entry is back, and its hook is not.
    hub.delete(kinds::SECRET, &source("used")).await?;
    hub.install("--publish flux").await?;
    let unhooked = json!({"webhooks": [{"name": "copies.kubectl-fleet.dev", "$patch": "delete"}]});
    let patch = hub.kubectl("patch validatingwebhookconfiguration fleet-webhook --patch");
    patch.arg(unhooked.to_string()).ok().await?;
    let delete = format!("--namespace {FLUX} delete secret fleet-kubeconfig-used --dry-run=server");
    eventually("the hook to go", || hub.kubectl(&delete).ok()).await?;
    // The prune removed the controllers' account, so their earlier token is dead.
    let _controllers = hub.controllers().start().await?;
    let events = format!("--namespace {FLUX} get events");
    eventually("the controller to wait", || async {
        hub.kubectl(&events)
            .ok()
            .await?
            .stdout_has("does not guard")
            .map(drop)
    })
    .await?;
    hub.get(kinds::SECRET, &for_flux("used")).await.map(drop)
}
