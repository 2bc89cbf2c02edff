use anyhow::Result;
use fleet_tests::objects::items;
use fleet_tests::{kinds, unique};
use http::Method;
use serde_json::{Value, json};

use super::{CONNECTED, DISCONNECTED, FINALIZER, connect, hub};
use crate::hub::FAULT;
use crate::member;
use crate::objects::*;

const PROVISIONED: &str = "ClusterProvisioned=True ClusterProvisioned";
const DECLARED: &str = "clusters.gitops.weave.works/provisioned";

fn is_not_provisioned(object: &Value) -> bool {
    condition(object, "ClusterProvisioned").is_null()
}

#[tokio::test]
async fn the_crd_wants_exactly_one_reference_and_prints_the_conditions() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    let (other, name) = (format!("{path}-2"), json!({"name": "a"}));
    for (fields, words) in [
        (json!({}), "spec: Required"),
        (json!({"spec": {}}), "exactly one"),
        (json!({"spec": {"secretRef": null}}), "exactly one"),
        (
            json!({"spec": {"secretRef": name, "capiClusterRef": name}}),
            "exactly one",
        ),
        (json!({"spec": {"secretRef": {}}}), "name: Required"),
    ] {
        let refusal = hub
            .create(&object(GITOPS_CLUSTER, &other, fields))
            .await
            .unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }

    let table = hub
        .kubectl(format!("get gitopsclusters -n {}", namespace_of(&path)))
        .ok()
        .await?
        .stdout;
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..5],
        ["NAME", "AGE", "READY", "STATUS", "CLUSTERCONNECTIVITY"]
    );
    assert_eq!(
        words[7..],
        ["True", "found", "Secret", name_of(&path), "True"]
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_reference_is_ready_while_its_secret_exists_whatever_that_holds() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    hub.create(&gitops_cluster(&path, "secretRef")).await?;
    let waiting = reports(hub, &path, "Ready=False WaitingForSecret").await?;
    assert_eq!(waiting["metadata"]["finalizers"], json!([FINALIZER]));
    assert!(is_not_provisioned(&waiting));

    hub.create(&secret(&path, &[("unrelated", "text")])).await?;
    let found = reports(hub, &path, "Ready=True SecretFound").await?;
    assert_eq!(condition(&found, "ClusterConnectivity")["status"], "False");
    assert_eq!(told(hub, &path, "SecretFound", "").await?["type"], "Normal");

    hub.delete(kinds::SECRET, &path).await?;
    reports(hub, &path, "Ready=False WaitingForSecret")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_name_that_no_object_can_have_is_reported() -> Result<()> {
    let hub = hub().await?;
    for (field, wanted) in [
        ("secretRef", "Ready=False WaitingForSecret"),
        ("capiClusterRef", "Ready=False WaitingForCAPICluster"),
    ] {
        for name in ["", "other/name"] {
            let path = new_path(hub).await?;
            hub.create(&object(
                GITOPS_CLUSTER,
                &path,
                json!({"spec": {field: {"name": name}}}),
            ))
            .await?;
            reports_with(hub, &path, wanted, "correct the reference").await?;
            hub.delete(GITOPS_CLUSTER, &path).await?;
            hub.gone(GITOPS_CLUSTER, &path).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_annotation_declares_a_cluster_provisioned_for_as_long_as_it_is_there() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    hub.create(&gitops_cluster(&path, "secretRef")).await?;
    annotate(hub, GITOPS_CLUSTER, &path, DECLARED, json!("false")).await?;
    let declared = reports(hub, &path, PROVISIONED).await?;
    let kinds: Vec<_> = items(&declared["status"]["conditions"])
        .map(|c| &c["type"])
        .collect();
    assert_eq!(
        kinds,
        ["Ready", "ClusterConnectivity", "ClusterProvisioned"]
    );
    assert_eq!(condition(&declared, "Ready")["reason"], "WaitingForSecret");

    annotate(hub, GITOPS_CLUSTER, &path, DECLARED, Value::Null).await?;
    once(hub, GITOPS_CLUSTER, &path, is_not_provisioned)
        .await
        .map(drop)
}

#[tokio::test]
async fn the_annotation_means_nothing_once_the_reference_is_to_a_cluster() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    annotate(hub, GITOPS_CLUSTER, &path, DECLARED, json!("")).await?;
    reports(hub, &path, PROVISIONED).await?;

    let spec = json!({"spec": {"secretRef": null, "capiClusterRef": {"name": "absent"}}});
    hub.patch(GITOPS_CLUSTER, &path, &spec).await?;
    let changed = reports(hub, &path, "Ready=False WaitingForCAPICluster").await?;
    assert!(is_not_provisioned(&changed));
    assert_eq!(
        condition(&changed, "ClusterConnectivity")["status"],
        "False"
    );
    assert!(items(&changed["status"]["conditions"]).all(|c| c["observedGeneration"] == 2));
    Ok(())
}

#[tokio::test]
async fn a_cluster_reference_follows_the_cluster_and_its_kubeconfig() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    hub.create(&gitops_cluster(&path, "capiClusterRef")).await?;
    reports(hub, &path, "Ready=False WaitingForCAPICluster").await?;

    hub.create(&cluster(&path)).await?;
    let waiting = reports(hub, &path, "Ready=False WaitingForControlPlaneReadyStatus").await?;
    assert!(is_not_provisioned(&waiting));

    set_cluster_status(hub, &path, "Provisioned", false).await?;
    let provisioned = reports(hub, &path, PROVISIONED).await?;
    assert_eq!(condition(&provisioned, "Ready")["status"], "False");

    set_cluster_status(hub, &path, "Provisioned", true).await?;
    let ready = reports(hub, &path, "Ready=True ControlPlaneReadyStatus").await?;
    assert_eq!(condition(&ready, "Ready")["message"], "");
    reports_with(hub, &path, DISCONNECTED, "-kubeconfig").await?;

    hub.create(&kubeconfig_secret(
        &format!("{path}-kubeconfig"),
        member().await?,
    )?)
    .await?;
    reports(hub, &path, CONNECTED).await?;

    set_cluster_status(hub, &path, "Failed", true).await?;
    once(hub, GITOPS_CLUSTER, &path, is_not_provisioned).await?;
    assert!(!hub.failed_a_pass(&path));
    Ok(())
}

#[tokio::test]
async fn a_secret_that_cannot_be_read_is_reported_word_for_word_and_retried() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    let secret = hub.locate(kinds::SECRET, &path).await?;
    hub.fail(Method::GET, &secret);
    touch(hub, GITOPS_CLUSTER, &path).await?;
    reports_with(hub, &path, "Ready=False WaitingForSecret", FAULT).await?;
    reports(hub, &path, DISCONNECTED).await?;
    hub.asked_again(Method::GET, &secret, 3).await?;
    hub.pod
        .until("the failure to be logged", || async {
            anyhow::ensure!(hub.failed_a_pass(&path));
            Ok(())
        })
        .await?;
    assert!(
        hub.pod
            .metric("fleet_controller_reconciles_total", &["gitops", "error"])
            .await?
            > 0.0
    );

    hub.mend(&secret);
    reports(hub, &path, CONNECTED).await.map(drop)
}

#[tokio::test]
async fn a_cluster_that_cannot_be_read_is_reported_and_retried() -> Result<()> {
    let hub = hub().await?;
    let path = new_path(hub).await?;
    hub.create(&kubeconfig_secret(
        &format!("{path}-kubeconfig"),
        member().await?,
    )?)
    .await?;
    hub.create(&cluster(&path)).await?;
    set_cluster_status(hub, &path, "Provisioned", true).await?;
    let cluster = hub.locate(CLUSTER, &path).await?;
    hub.fail(Method::GET, &cluster);
    hub.create(&gitops_cluster(&path, "capiClusterRef")).await?;
    reports_with(hub, &path, "Ready=False WaitingForCAPICluster", FAULT).await?;
    hub.asked_again(Method::GET, &cluster, 3).await?;

    hub.mend(&cluster);
    reports(hub, &path, "Ready=True ControlPlaneReadyStatus")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_status_that_cannot_be_written_is_retried() -> Result<()> {
    let hub = hub().await?;
    let path = connect(hub, member().await?).await?;
    let status = format!("{}/status", hub.locate(GITOPS_CLUSTER, &path).await?);
    hub.fail(Method::PATCH, &status);
    annotate(hub, GITOPS_CLUSTER, &path, DECLARED, json!("")).await?;
    hub.asked_again(Method::PATCH, &status, 3).await?;

    hub.mend(&status);
    reports(hub, &path, PROVISIONED).await.map(drop)
}

#[tokio::test]
async fn a_secret_wakes_only_the_objects_beside_it_that_name_it() -> Result<()> {
    let (hub, name) = (hub().await?, unique("same"));
    let mut paths = Vec::new();
    for _ in 0..2 {
        let path = format!("{}/{name}", hub.new_namespace("team").await?);
        hub.create(&secret(&path, &[])).await?;
        hub.create(&gitops_cluster(&path, "secretRef")).await?;
        reports(hub, &path, "Ready=True SecretFound").await?;
        paths.push((hub.locate(kinds::SECRET, &path).await?, path));
    }
    let [(changing, path), (bystander, _)] = &paths[..] else {
        panic!()
    };
    for _ in 0..10 {
        let reads = hub.count(Method::GET, changing);
        touch(hub, kinds::SECRET, path).await?;
        crate::hub::asked(&hub.pod, &hub.proxy, Method::GET, changing, reads + 1).await?;
    }
    // Its own creation, finalizer and status account for a few.
    assert!(hub.count(Method::GET, bystander) < 10);
    Ok(())
}

#[tokio::test]
async fn secrets_are_listed_and_watched_without_their_data() -> Result<()> {
    let hub = hub().await?;
    connect(hub, member().await?).await?;
    crate::hub::asked(&hub.pod, &hub.proxy, Method::GET, "/api/v1/secrets", 2).await?;
    for request in hub
        .proxy
        .requests()
        .iter()
        .filter(|seen| seen.path.ends_with("/secrets"))
    {
        assert!(
            request.headers["accept"]
                .to_str()?
                .contains("as=PartialObjectMetadata")
        );
    }
    Ok(())
}
