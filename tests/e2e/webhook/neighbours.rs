//! Flux in namespaces that are not its usual one: the registry's, and one that is deleted.

use anyhow::Result;
use fleet_tests::fixtures::{self, REGISTRY, flux::kustomization};
use fleet_tests::{ControlPlane, crds, eventually, kinds};

#[tokio::test]
async fn a_namespace_that_has_gone_has_no_users_and_a_new_one_needs_an_install() -> Result<()> {
    const TEAM: &str = "flux-system";
    let hub = ControlPlane::builder("deleting").controller_manager();
    let hub = hub.start().await?;
    hub.install_crds(crds::FLUX).await?;
    hub.ensure_namespace(TEAM).await?;
    hub.install("--publish flux").await?;
    let _webhook = hub.webhook().start().await?;
    hub.create(&fixtures::cluster_secret("a", &hub)?).await?;
    hub.fleet("label a env=prod").ok().await?;
    let writes = [
        hub.kubectl(format!(
            "label secret a env- -n {REGISTRY} --dry-run=server"
        )),
        hub.fleet("detach a --dry-run=server"),
    ];

    hub.delete(kinds::NAMESPACE, TEAM).await?;
    hub.gone(kinds::NAMESPACE, TEAM).await?;
    for write in writes.clone() {
        write.ok().await?;
    }
    hub.ensure_namespace(TEAM).await?;
    for write in writes.clone() {
        let refused = write.fails("run `kubectl fleet install`").await?;
        refused.lacks("--force")?;
    }
    hub.install("").await?;
    for write in writes {
        eventually("the new permissions", || write.clone().ok()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_user_of_the_clusters_own_secret_does_not_hold_the_copy_beside_it() -> Result<()> {
    let hub = ControlPlane::start("shared-namespace").await?;
    hub.install_crds(crds::FLUX).await?;
    hub.install(&format!("--publish flux={REGISTRY}")).await?;
    let _pods = tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
    hub.create(&fixtures::cluster_secret("a", &hub)?).await?;
    let copy = format!("{REGISTRY}/fleet-kubeconfig-a");
    eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    hub.create(&kustomization(REGISTRY, "web", "a")).await?;

    hub.delete(kinds::SECRET, &copy).await?;
    hub.fleet("detach a").fails("is in use").await?;
    eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    let unpublish = format!("unpublish flux {REGISTRY} --dry-run");
    hub.fleet(unpublish).ok().await.map(drop)
}
