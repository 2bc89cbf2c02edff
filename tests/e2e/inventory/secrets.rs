//! Clusters that are joined by Secret.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{CREDENTIAL_TYPE, REGISTRY};
use fleet_tests::programs::checkout;
use fleet_tests::{base64, crds, kinds, unique};
use serde_json::json;

use crate::objects::{aliased_secret, cluster, info, secret, set_status};
use crate::rig::{Stage, Steady, idle, steady, swept};

#[tokio::test]
async fn a_secrets_row_has_its_facts_and_no_credential() -> Result<()> {
    let Steady { hub, pod, search } = steady().await?;
    let name = &unique("joined");
    let claims = base64(r#"{"exp":4102444800}"#);
    let token = format!("e30.{}.marker", claims.trim_end_matches('='));
    let mut secret = aliased_secret(name, "Paris");
    secret["data"]["token"] = json!(base64(&token));
    secret["data"]["proxy-url"] = json!(base64("http://user:marker@127.0.0.1:1"));
    secret["metadata"]["labels"]["region"] = json!("eu");
    let annotations = &mut secret["metadata"]["annotations"];
    annotations["cluster.core.oam.dev/cluster-version"] =
        json!(r#"{"major":"1","minor":"34","gitVersion":"v1.34.3"}"#);
    annotations["kubectl.kubernetes.io/last-applied-configuration"] = json!(token);
    annotations["kubectl-fleet.dev/cluster-id"] = json!("marker");
    let created = hub.create(&secret).await?;

    let mut row = search.has_row(name).await?;
    assert_eq!(row["addon"].take()["search-collector"], "false");
    let expected = json!({
        "kind": "Cluster",
        "kind_plural": "managedclusterinfos",
        "apigroup": "internal.open-cluster-management.io",
        "_hubClusterResource": true,
        "name": name,
        "created": created["metadata"]["creationTimestamp"],
        "cpu": 0,
        "memory": "0",
        "kubernetesVersion": "v1.34.3",
        "label": {"region": "eu"},
        "addon": null,
        "apiEndpoint": "https://127.0.0.1:1",
        "alias": "Paris",
        "credentialExpires": "2100-01-01T00:00:00Z",
        "joinedBy": "Secret",
        "_hubId": hub.get(kinds::NAMESPACE, "kube-system").await?["metadata"]["uid"],
    });
    assert_eq!(row, expected);

    let patch = json!({"data": {"endpoint": base64("https://user:marker@127.0.0.1:1")}});
    hub.patch(kinds::SECRET, &format!("{REGISTRY}/{name}"), &patch)
        .await?;
    let row = search.shows(name, json!({"apiEndpoint": ""})).await?;
    assert!(!row.to_string().contains("marker") && !pod.logs().contains("marker"));
    Ok(())
}

#[tokio::test]
async fn quotes_other_scripts_and_nul_are_stored() -> Result<()> {
    let Steady { hub, search, .. } = steady().await?;
    let text = "'); DROP TABLE search.edges; -- \"{a,b}\" \\u0000 $1 東京 🚀 \0.";
    let stored = text.replace('\0', "\u{fffd}");
    let [joined, managed] = &["joined", "managed"].map(unique);
    hub.create(&aliased_secret(joined, text)).await?;
    cluster(hub, managed, json!({})).await?;
    set_status(hub, managed, json!({"version": {"kubernetes": text}})).await?;
    info(hub, managed, managed, text).await?;
    search.shows(joined, json!({"alias": stored})).await?;
    search
        .shows(
            managed,
            json!({"kubernetesVersion": stored, "consoleURL": stored}),
        )
        .await
        .map(drop)
}

#[tokio::test]
async fn a_secret_hides_a_managed_cluster_and_the_last_to_go_purges() -> Result<()> {
    let Steady { hub, pod, search } = steady().await?;
    let name = &unique("both");
    crate::objects::collected_cluster(hub, name).await?;
    search.shows(name, json!({"joinedBy": null})).await?;
    search.collect(&[name]).await?;
    hub.create(&secret(name)).await?;
    let hiding = json!({"joinedBy": "Secret", "_hidesManagedCluster": true});
    search.shows(name, hiding).await?;
    idle(pod).await?;
    search.keeps(&[name]).await?;

    hub.delete(kinds::MANAGED_CLUSTER, name).await?;
    let alone = json!({"joinedBy": "Secret", "_hidesManagedCluster": null});
    search.shows(name, alone).await?;
    idle(pod).await?;
    search.keeps(&[name]).await?;

    let no_cluster = json!({"metadata": {"labels": {CREDENTIAL_TYPE: null}}});
    hub.patch(kinds::SECRET, &format!("{REGISTRY}/{name}"), &no_cluster)
        .await?;
    search.loses_row(name).await?;
    search.purges(name).await
}

#[tokio::test]
async fn a_hidden_managed_cluster_that_goes_with_its_crd_is_not_purged() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    crate::objects::collected_cluster(hub, "both").await?;
    hub.create(&secret("both")).await?;
    stage.run_once().await?;
    search.shows("both", json!({"joinedBy": "Secret"})).await?;
    search.collect(&["both"]).await?;

    hub.delete(kinds::SECRET, &format!("{REGISTRY}/both"))
        .await?;
    hub.remove_crds(&[crds::MANAGED_CLUSTERS]).await?;
    let pod = stage.sweeper().start().await?;
    search.loses_row("both").await?;
    swept(&pod).await?;
    search.keeps(&["both"]).await
}

#[tokio::test]
async fn the_policy_names_the_registry_and_a_broken_one_deletes_nothing() -> Result<()> {
    let stage = Stage::take().await?;
    let (hub, search) = (stage.hub, &stage.search);
    let mut elsewhere = secret("elsewhere");
    let namespace = hub.new_namespace("registry").await?;
    elsewhere["metadata"]["namespace"] = json!(namespace);
    hub.create(&elsewhere).await?;
    hub.create(&secret("here")).await?;
    stage.run_once().await?;
    search.lists(&["here"]).await?;
    search.collect(&["here"]).await?;

    stage.set_policy("registryNamespace: [").await?;
    let pod = stage.sweeper().start().await?;
    pod.logged("the policy is broken").await?;
    swept(&pod).await?;
    search.keeps(&["here"]).await?;

    stage
        .set_policy(&format!("registryNamespace: {namespace}"))
        .await?;
    pod.logged(&format!("in the namespace \\\"{namespace}"))
        .await?;
    swept(&pod).await?;
    search.keeps(&["here"]).await?;

    let account = "--serviceaccount kubectl-fleet-system:fleet-controllers";
    for grant in [
        "role r --verb list,watch --resource secrets".to_owned(),
        format!("rolebinding r --role r {account}"),
    ] {
        hub.kubectl(format!("-n {namespace} create {grant}"))
            .ok()
            .await?;
    }
    search.has_row("elsewhere").await?;
    swept(&pod).await?;
    search.keeps(&["here"]).await?;
    search.has_row("here").await?;

    // Neither a deleted policy nor a restart loses track of where a cluster was.
    search.collect(&["elsewhere"]).await?;
    hub.delete(kinds::CONFIG_MAP, "kubectl-fleet-system/fleet-policy")
        .await?;
    pod.logged("fleet-policy is missing").await?;
    ensure!(pod.stop().await?.success());
    hub.kubectl("apply -f")
        .arg(checkout().join("manifests/policy.yaml"))
        .ok()
        .await?;
    let pod = stage.sweeper().start().await?;
    swept(&pod).await?;
    search.keeps(&["here", "elsewhere"]).await?;

    hub.delete(kinds::SECRET, &format!("{namespace}/elsewhere"))
        .await?;
    search.purges("elsewhere").await?;
    search.lists(&["here"]).await
}
