use anyhow::Result;
use fleet_tests::{Proxy, kinds};
use http::Method;
use serde_json::json;

use super::{FINALIZER, PROBE, connect, hub};
use crate::hub::{FAULT, count};
use crate::member;
use crate::objects::*;

const OPT_OUT: &str = "clusters.gitops.weave.works/no-secret-finalizer";
const AWAITING_SECRET: &str = "Ready=False WaitingForSecretDeletion";

#[tokio::test]
async fn deletion_waits_for_the_secret_and_leaves_it_alone() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    hub.delete(GITOPS_CLUSTER, &path).await?;
    reports(hub, &path, AWAITING_SECRET).await?;
    let metadata = &hub.get(kinds::SECRET, &path).await?["metadata"];
    assert!(metadata["ownerReferences"].is_null() && metadata["deletionTimestamp"].is_null());

    hub.delete(kinds::SECRET, &path).await?;
    hub.gone(GITOPS_CLUSTER, &path).await?;
    assert!(!hub.failed_a_pass(&path));
    Ok(())
}

#[tokio::test]
async fn deletion_waits_for_the_cluster() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    hub.create(&cluster(&path)).await?;
    hub.create(&gitops_cluster(&path, "capiClusterRef")).await?;
    reports(hub, &path, "Ready=False WaitingForControlPlaneReadyStatus").await?;
    hub.delete(GITOPS_CLUSTER, &path).await?;
    reports(hub, &path, "Ready=False WaitingForCAPIClusterDeletion").await?;

    hub.delete(CLUSTER, &path).await?;
    hub.gone(GITOPS_CLUSTER, &path).await?;
    assert!(!hub.failed_a_pass(&path));
    Ok(())
}

#[tokio::test]
async fn a_failed_read_is_not_taken_for_a_deletion() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    let secret = hub.locate(kinds::SECRET, &path).await?;
    hub.fail(Method::GET, &secret);
    hub.delete(GITOPS_CLUSTER, &path).await?;
    hub.delete(kinds::SECRET, &path).await?;
    hub.asked_again(Method::GET, &secret, 3).await?;
    let held = reports_with(hub, &path, "Ready=False WaitingForSecret", FAULT).await?;
    assert_eq!(held["metadata"]["finalizers"], json!([FINALIZER]));

    hub.mend(&secret);
    hub.gone(GITOPS_CLUSTER, &path).await
}

#[tokio::test]
async fn opting_out_from_the_start_gives_no_finalizer_with_either_reference() -> Result<()> {
    let hub = hub().await?;
    for (field, wanted) in [
        ("secretRef", "Ready=False WaitingForSecret"),
        ("capiClusterRef", "Ready=False WaitingForCAPICluster"),
    ] {
        let path = new_path(hub).await?;
        let mut object = gitops_cluster(&path, field);
        object["metadata"]["annotations"] = json!({OPT_OUT: ""});
        hub.create(&object).await?;
        assert!(reports(hub, &path, wanted).await?["metadata"]["finalizers"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn opting_out_later_removes_the_finalizer_and_ends_a_wait() -> Result<()> {
    let (hub, member) = (hub().await?, member().await?);
    let live = connect(hub, member).await?;
    annotate(hub, GITOPS_CLUSTER, &live, OPT_OUT, json!("")).await?;
    once(hub, GITOPS_CLUSTER, &live, |object| {
        object["metadata"]["finalizers"].is_null()
    })
    .await?;

    let waiting = connect(hub, member).await?;
    hub.delete(GITOPS_CLUSTER, &waiting).await?;
    reports(hub, &waiting, AWAITING_SECRET).await?;
    annotate(hub, GITOPS_CLUSTER, &waiting, OPT_OUT, json!("")).await?;
    hub.gone(GITOPS_CLUSTER, &waiting).await?;
    hub.get(kinds::SECRET, &waiting).await.map(drop)
}

#[tokio::test]
async fn an_object_held_only_by_others_still_reports_ready_but_its_cluster_is_not_called()
-> Result<()> {
    let (hub, member) = (hub().await?, Proxy::start(member().await?)?);
    let path = new_path(hub).await?;
    let mut object = gitops_cluster(&path, "secretRef");
    object["metadata"]["finalizers"] = json!(["example.com/other"]);
    hub.create(&object).await?;
    reports(hub, &path, "Ready=False WaitingForSecret").await?;
    hub.delete(GITOPS_CLUSTER, &path).await?;
    let only_theirs = |object: &serde_json::Value| {
        object["metadata"]["finalizers"] == json!(["example.com/other"])
    };
    once(hub, GITOPS_CLUSTER, &path, only_theirs).await?;

    hub.create(&kubeconfig_secret(&path, member.admin())?)
        .await?;
    let ready = reports(hub, &path, "Ready=True SecretFound").await?;
    assert!(only_theirs(&ready) && condition(&ready, "ClusterConnectivity").is_null());
    assert_eq!(count(&member, Method::POST, PROBE), 0);
    Ok(())
}
