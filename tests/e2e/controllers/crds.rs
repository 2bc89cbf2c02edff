//! CRDs that come, go and return.

use anyhow::{Result, ensure};
use fleet_tests::objects::items;
use fleet_tests::proxy::Action;
use fleet_tests::{Kind, Pod, Proxy, crds, kinds};
use http::Method;
use serde_json::{Value, json};

use crate::gitops::connect;
use crate::hub::asked;
use crate::lab::{self, lab};
use crate::member;
use crate::objects::*;

async fn sees(pod: &Pod, crd: &str, served: bool) -> Result<()> {
    let series = format!(
        "fleet_controller_crd_served{{controller=\"gitops\",crd=\"{crd}\"}} {}",
        u8::from(served)
    );
    pod.until(&series, || async {
        ensure!(pod.metrics().await?.contains(&series));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_controller_lets_its_crd_go_and_works_again_when_it_returns() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    let pod = hub.controllers().start().await?;
    let path = connect(&hub, member).await?;
    hub.delete(kinds::CRD, GITOPS_CRD).await?;
    reports(&hub, &path, "Ready=False WaitingForSecretDeletion").await?;
    hub.delete(kinds::SECRET, &path).await?;
    hub.gone(kinds::CRD, GITOPS_CRD).await?;
    sees(&pod, GITOPS_CRD, false).await?;

    lab::install(&hub).await?;
    sees(&pod, GITOPS_CRD, true).await?;
    connect(&hub, member).await.map(drop)
}

#[tokio::test]
async fn cluster_api_may_come_later_and_in_its_older_version() -> Result<()> {
    const OLDER: Kind = Kind("cluster.x-k8s.io/v1beta1", "Cluster");
    let hub = lab().await?;
    hub.remove_crds(&[CLUSTER_CRD]).await?;
    let pod = hub.controllers().start().await?;
    let path = new_path(&hub).await?;
    hub.create(&gitops_cluster(&path, "capiClusterRef")).await?;
    reports_with(
        &hub,
        &path,
        "Ready=False WaitingForCAPICluster",
        "not installed",
    )
    .await?;

    let mut crd: Value = serde_saphyr::from_str(&crds::source(CLUSTER_CRD)?)?;
    let older = items(&crd["spec"]["versions"]).find(|version| version["name"] == "v1beta1");
    crd["spec"]["versions"] = json!([older]);
    crd["spec"]["versions"][0]["storage"] = true.into();
    hub.create(&crd).await?;
    hub.crd_served(CLUSTER_CRD).await?;
    hub.create(&object(OLDER, &path, json!({"spec": {}})))
        .await?;
    reports(&hub, &path, "Ready=False WaitingForControlPlaneReadyStatus").await?;
    hub.patch_status(
        OLDER,
        &path,
        &json!({"phase": "Provisioned", "controlPlaneReady": true}),
    )
    .await?;
    reports(&hub, &path, "Ready=True ControlPlaneReadyStatus").await?;
    told(&hub, &path, "RegistrationFailed", "-kubeconfig").await?;

    hub.remove_crds(&[CLUSTER_CRD]).await?;
    sees(&pod, CLUSTER_CRD, false).await?;
    hub.install_crds(&[CLUSTER_CRD]).await?;
    hub.create(&cluster(&path)).await?;
    reports(&hub, &path, "Ready=False WaitingForControlPlaneReadyStatus")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_list_that_fails_is_tried_ever_less_often_until_it_works() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    let (proxy, list) = (
        Proxy::start(&hub)?,
        hub.collection(GITOPS_CLUSTER, "").await?,
    );
    let refused = list.clone();
    proxy.intercept(move |seen| match seen.path == refused {
        true => Action::Fail(403, "not yet".into()),
        false => Action::Forward,
    });
    let started = std::time::Instant::now();
    let pod = hub.controllers().through(&proxy).start().await?;
    asked(&pod, &proxy, Method::GET, &list, 4).await?;
    assert!(started.elapsed().as_millis() >= 250 + 500 + 1000);
    assert!(
        pod.metric("fleet_controller_watch_errors_total", &["gitops"])
            .await?
            >= 3.0
    );

    proxy.restore();
    connect(&hub, member).await.map(drop)
}
