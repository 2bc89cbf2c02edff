//! Beside Argo CD's own ApplicationSet controller.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::argocd::{
    APPLICATION, APPLICATION_SET, RESOURCES_FINALIZER, application_set, cluster_secret,
    start_set_controller,
};
use fleet_tests::{ControlPlane, crds, kinds};
use serde_json::{Value, json};

use super::labels;
use crate::hubs::refused;

const SECRET: &str = "argocd/cluster-prod";
const GENERATED: &str = "argocd/web-prod";

#[tokio::test]
#[ignore = "needs FLEET_TEST_ARGOCD, the path of Argo CD's program"]
async fn a_label_edit_deletes_an_application_unless_guarded_and_an_import_changes_none()
-> Result<()> {
    let (hub, member) =
        tokio::try_join!(ControlPlane::start("hub"), ControlPlane::start("member"))?;
    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace("argocd").await?;
    let argocd = start_set_controller(&hub).await?;
    let mut secret = cluster_secret("argocd", "prod", &member)?;
    secret["metadata"]["labels"]["env"] = json!("prod");
    hub.create(&secret).await?;
    hub.create(&application_set("argocd", "web", json!({"env": "prod"})))
        .await?;
    let generated = async |name: &str| {
        argocd
            .until("the Application", || hub.get(APPLICATION, name))
            .await
    };
    // No application controller runs to delete the workloads, so the finalizer is taken off here.
    let is_deleted_with_workloads = async || {
        argocd
            .until("its deletion", || async {
                let metadata = &hub.get(APPLICATION, GENERATED).await?["metadata"];
                ensure!(
                    metadata["deletionTimestamp"].is_string()
                        && metadata["finalizers"][0] == RESOURCES_FINALIZER
                );
                Ok(())
            })
            .await?;
        hub.patch(
            APPLICATION,
            GENERATED,
            &json!({"metadata": {"finalizers": null}}),
        )
        .await
    };
    let relabel = async |env: &str| {
        hub.patch(kinds::SECRET, SECRET, &labels(json!({"env": env})))
            .await
    };

    generated(GENERATED).await?;
    relabel("dev").await?;
    is_deleted_with_workloads().await?;
    relabel("prod").await?;
    let before = generated(GENERATED).await?;

    hub.install("--guard argocd").await?;
    let _webhook = hub.webhook().start().await?;
    refused(relabel("dev").await, "with the workloads")?;
    refused(
        hub.delete(kinds::SECRET, SECRET).await,
        "of ApplicationSet argocd/web",
    )?;

    hub.install("--publish argocd").await?;
    let _controllers = hub.controllers().start().await?;
    hub.fleet("import argocd").ok().await?;
    // An Application for a new label shows that both controllers have been over the imported Secret.
    hub.create(&application_set("argocd", "later", json!({"tier": "a"})))
        .await?;
    hub.fleet("labels add prod tier=a").ok().await?;
    generated("argocd/later-prod").await?;
    let version = |application: &Value| application["metadata"]["resourceVersion"].clone();
    ensure!(version(&hub.get(APPLICATION, GENERATED).await?) == version(&before));

    // Both ways out that the refusal names.
    hub.fleet("labels del prod env")
        .fails("with the workloads")
        .await?;
    hub.fleet("labels del prod env --force").ok().await?;
    is_deleted_with_workloads().await?;
    let preserving = json!({"spec": {"syncPolicy": {"preserveResourcesOnDeletion": true}}});
    hub.patch(APPLICATION_SET, "argocd/later", &preserving)
        .await?;
    argocd
        .until("the finalizer to go", || {
            hub.fleet("labels del prod tier").ok()
        })
        .await?;
    hub.gone(APPLICATION, "argocd/later-prod").await?;
    hub.fleet("detach prod").ok().await?;
    hub.gone(kinds::SECRET, SECRET).await
}
