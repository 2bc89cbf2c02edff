//! The controllers as Pods, with a member that listens on the node's address.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{REGISTRY, token_in_copy};
use fleet_tests::objects::text;
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{Balancer, ControlPlane, Kind, eventually, kinds, net, scratch, unbase64};
use serde_json::{Value, json};

use crate::cluster::{Cluster, REPOSITORY};

const CLUSTER: Kind = Kind("cluster.x-k8s.io/v1beta2", "Cluster");
const PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "ClusterProfile");
const INTEGRATIONS: &str = "
autoJoin: [{kind: capi, namespace: clusters}]
publish:
  - {kind: flux, namespace: flux-system, selector: env}
  - {kind: clusterprofile, namespace: flux-system, selector: env}
";

#[tokio::test]
#[ignore = "needs a disposable cluster in whose network it runs: run .ci/pods with FLEET_TEST_NODE"]
async fn on_the_node_a_cluster_is_joined_published_rotated_reported_and_detached() -> Result<()> {
    let member = ControlPlane::builder("member").controller_manager().start();
    let (hub, member) = tokio::try_join!(Cluster::take(), member)?;
    let nodes = hub.list(Kind("v1", "Node"), "").await?;
    let node = text(&nodes.first().context("no node")?["status"]["addresses"][0]["address"])?;
    let address = SocketAddr::new(node.parse()?, net::reserve()?.port());
    let way_in = Balancer::start(address)?;
    way_in.add(member.server().trim_start_matches("https://").parse()?);
    let mut kubeconfig = member
        .with_server(&format!("https://{address}"))?
        .document();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");

    hub.install_crds(&[
        "clusters.cluster.x-k8s.io",
        "clusterprofiles.multicluster.x-k8s.io",
    ])
    .await?;
    for namespace in ["clusters", "flux-system", SYSTEM_NAMESPACE] {
        hub.ensure_namespace(namespace).await?;
    }
    let timers =
        "--from-literal FLEET_HEALTH_INTERVAL=1s --from-literal FLEET_CAPI_DETACH_AFTER=2s";
    hub.system(format!("create secret generic fleet-controllers {timers}"))
        .await?;
    let file = scratch::file("integrations.yaml", INTEGRATIONS)?;
    let install =
        format!("install --image {REPOSITORY}:new --controllers health,rotate --integrations");
    hub.fleet(install).arg(file).ok().await?;

    let metadata = |name| json!({"name": name, "namespace": "clusters", "labels": {"env": "prod"}});
    let value = json!({"value": kubeconfig.to_string()});
    hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("east-kubeconfig"), "stringData": value})).await?;
    hub.apply(&json!({"apiVersion": CLUSTER.0, "kind": CLUSTER.1, "metadata": metadata("east"), "spec": {"paused": false}})).await?;
    let up = json!({"initialization": {"controlPlaneInitialized": true}});
    hub.patch_status(CLUSTER, "clusters/east", &up).await?;
    let is_shown = async |health: &str| {
        let listed = hub.fleet("list -l env -o json").ok().await?.json()?;
        ensure!(listed["items"][0]["health"] == health, "{listed}");
        let profile = hub.get(PROFILE, "flux-system/east").await?;
        ensure!(
            profile["status"]["conditions"][0]["reason"] == health,
            "{profile}"
        );
        Ok(())
    };
    eventually("a healthy member", || is_shown("Healthy")).await?;

    let (secret, copy) = (
        format!("{REGISTRY}/east"),
        "flux-system/fleet-kubeconfig-east",
    );
    let first = hub.get(kinds::SECRET, &secret).await?["data"]["token"].take();
    let old = json!({"metadata": {"annotations": {"kubectl-fleet.dev/token-created": "2001-01-01T00:00:00Z"}}});
    hub.patch(kinds::SECRET, &secret, &old).await?;
    eventually("the rotation", || async {
        let token = hub.get(kinds::SECRET, &secret).await?["data"]["token"].take();
        let valid = member.list(kinds::SECRET, "kube-system").await?;
        let valid: Vec<&Value> = valid.iter().map(|it| &it["data"]["token"]).collect();
        ensure!(token != first && valid == [&token]);
        ensure!(token_in_copy(&hub.get(kinds::SECRET, copy).await?)? == unbase64(&token)?);
        Ok(())
    })
    .await?;

    drop(way_in);
    eventually("a dead member", || is_shown("Refused")).await?;
    hub.delete(CLUSTER, "clusters/east").await?;
    hub.gone(kinds::SECRET, &secret).await?;
    hub.gone(kinds::SECRET, copy).await?;
    hub.gone(PROFILE, "flux-system/east").await
}
