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
    Ok(())
}
