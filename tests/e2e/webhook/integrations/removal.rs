//! What else is lost when somebody takes a copy out of Argo CD.

use anyhow::Result;
use fleet_tests::fixtures::argocd::{SECRET_TYPE, application, cluster_secret};
use fleet_tests::fixtures::flux::kustomization;
use fleet_tests::{ControlPlane, crds, eventually, fixtures, kinds, net, unique};
use serde_json::{Value, json};

use super::{FLUX, Integrated, Known, PUBLISHED, attempt, data, integrated, labels};
use crate::hubs::{Fleet, denied, fleet, secret};

const COPY_OF: &str = "kubectl-fleet.dev/copy-of";

#[tokio::test]
async fn a_copy_with_argo_cds_own_token_is_in_use_while_its_cluster_is() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    // As an import leaves them: Argo CD's own Secret, labelled as the copy of a cluster at its server.
    let known = Known::own(hub, PUBLISHED).await?;
    let (name, flux_copy) = (&known.name, known.flux_copy());
    let mut cluster = fixtures::cluster_secret(name, hub)?;
    cluster["data"]["endpoint"] = known.manifest(hub)?["data"]["server"].take();
    for tool in ["argocd", "flux"] {
        cluster["metadata"]["labels"][tool] = json!("yes");
    }
    hub.create(&cluster).await?;
    hub.patch(
        kinds::SECRET,
        &known.secret,
        &labels(json!({COPY_OF: name})),
    )
    .await?;
    eventually("the copy", || hub.get(kinds::SECRET, &flux_copy)).await?;

    // `argocd cluster rm` does either, by whether Argo CD made the Secret.
    let removals = [Value::Null, labels(json!({SECRET_TYPE: null}))];
    for removal in removals.clone() {
        attempt(hub, &known.secret, removal).await?.success()?;
    }
    let user = kustomization(FLUX, name, &format!("fleet-kubeconfig-{name}"));
    hub.create(&user).await?;
    for removal in removals {
        let answer = attempt(hub, &known.secret, removal).await?;
        denied(answer, 403, "argocd cluster rm")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_member_whose_address_an_application_names_is_replaced_only_by_force() -> Result<()> {
    let (Integrated { hub, .. }, Fleet { member, .. }) = tokio::try_join!(integrated(), fleet())?;
    let (name, server) = (unique("former"), format!("https://{}", net::reserve()?));
    let mut former = fixtures::cluster_secret(&name, &hub.with_server(&server)?)?;
    former["metadata"]["labels"]["argocd"] = json!("yes");
    hub.create(&former).await?;
    let copy = format!("{PUBLISHED}/fleet-cluster-{name}");
    eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    hub.create(&application(PUBLISHED, &name, json!({"server": server})))
        .await?;
    let replace = format!("join {member} --name {name} --replace");
    hub.fleet(&replace).fails("the old one is named by").await?;
    hub.fleet(replace + " --force").ok().await.map(drop)
}

/// A hub of its own, since no controller may run.
#[tokio::test]
async fn without_the_controller_neither_limits_nor_argo_cds_own_secret_are_lost() -> Result<()> {
    let hub = ControlPlane::start("unattended").await?;
    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace("argocd").await?;
    hub.install("--publish argocd").await?;
    let _webhook = hub.webhook().start().await?;
    let controllers = hub.controllers().start().await?;
    hub.create(&fixtures::cluster_secret("a", &hub)?).await?;
    let copy = "argocd/fleet-cluster-a";
    eventually("the copy", || hub.get(kinds::SECRET, copy)).await?;
    hub.patch(kinds::SECRET, copy, &data("project", "shop"))
        .await?;
    attempt(&hub, copy, Value::Null).await?.success()?;

    controllers.stop().await?;
    hub.patch(kinds::SECRET, copy, &data("project", "bank"))
        .await?;
    denied(
        attempt(&hub, copy, Value::Null).await?,
        503,
        "yet to record",
    )?;
    hub.delete(kinds::SECRET, &secret("a")).await?;
    hub.delete(kinds::SECRET, copy).await?;

    // An import that a detach has overtaken takes its label off again, though the Secret is in use.
    let importing =
        |value| json!({"metadata": {"annotations": {"kubectl-fleet.dev/importing": value}}});
    let mut theirs = cluster_secret("argocd", "b", &hub)?;
    theirs["metadata"]["labels"][COPY_OF] = json!("b");
    theirs["metadata"]["annotations"] = importing(json!("true"))["metadata"]["annotations"].take();
    hub.create(&theirs).await?;
    hub.create(&application("argocd", "web", json!({"name": "b"})))
        .await?;
    let (theirs, undo) = ("argocd/cluster-b", labels(json!({COPY_OF: null})));
    attempt(&hub, theirs, undo.clone()).await?.success()?;
    hub.patch(kinds::SECRET, theirs, &importing(Value::Null))
        .await?;
    for write in [undo, importing(json!("true"))] {
        denied(attempt(&hub, theirs, write).await?, 403, "is in use")?;
    }
    Ok(())
}
