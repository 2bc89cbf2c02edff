//! Flux in namespaces that are not its usual one: the registry's, and one that is deleted.

use anyhow::Result;
use fleet_tests::fixtures::{self, REGISTRY, flux::kustomization};
use fleet_tests::{ControlPlane, crds, eventually, kinds};
use serde_json::json;

/// It has a controller manager, so that `namespace` can be deleted.
async fn hub_publishing_to(tool: &str, namespace: &str, crds: &[&str]) -> Result<ControlPlane> {
    let hub = ControlPlane::builder("deleting").controller_manager();
    let hub = hub.start().await?;
    hub.install_crds(crds).await?;
    hub.ensure_namespace(namespace).await?;
    hub.install(&format!("--publish {tool}")).await?;
    Ok(hub)
}

#[tokio::test]
async fn a_namespace_that_has_gone_has_no_users_and_a_new_one_needs_an_install() -> Result<()> {
    const TEAM: &str = "flux-system";
    let hub = hub_publishing_to("flux", TEAM, crds::FLUX).await?;
    let _webhook = hub.webhook().start().await?;
    let _controllers = hub.controllers().start().await?;
    let join = format!("join {hub} --name a --allow-duplicate --service-account --labels env=prod");
    hub.fleet(join).ok().await?;
    let copy = format!("{TEAM}/fleet-kubeconfig-a");
    eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    let operator = hub.user("operator", &json!([])).await?;
    let bind = "create rolebinding operator --clusterrole fleet-operator --serviceaccount default:operator";
    hub.kubectl(format!("{bind} -n {REGISTRY}")).ok().await?;
    eventually("the binding", || operator.fleet("list").ok()).await?;
    let writes = [
        operator.fleet("label a env- --dry-run=server"),
        operator.fleet("label a env=dev --dry-run=server"),
        operator.fleet("detach a --dry-run=server"),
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
async fn labels_can_be_edited_once_argo_cds_namespace_has_gone() -> Result<()> {
    const ARGOCD: &str = "argocd";
    let hub = hub_publishing_to("argocd", ARGOCD, crds::ARGOCD).await?;
    let _webhook = hub.webhook().start().await?;
    hub.create(&fixtures::cluster_secret("a", &hub)?).await?;
    hub.fleet("label a env=prod").ok().await?;
    // A label edit reads Argo CD's namespace, since its ApplicationSets select by labels.
    let unlabel = format!("label secret a env- -n {REGISTRY} --dry-run=server");
    let unlabel = hub.kubectl(unlabel);

    hub.delete(kinds::NAMESPACE, ARGOCD).await?;
    hub.gone(kinds::NAMESPACE, ARGOCD).await?;
    unlabel.clone().ok().await?;
    hub.ensure_namespace(ARGOCD).await?;
    let refused = unlabel.clone().fails("run `kubectl fleet install`").await?;
    refused.lacks("--force")?;
    hub.install("").await?;
    eventually("the new permissions", || unlabel.clone().ok()).await?;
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
