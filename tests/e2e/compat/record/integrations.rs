//! The part of the recorded fleet that involves other tools: copies, an import and an automatic join.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{REGISTRY, argocd, flux};
use fleet_tests::postgres::Database;
use fleet_tests::{Kind, Kubeconfig, base64, eventually, kinds, scratch};
use serde_json::json;

use crate::observe::CONTROLLERS;

pub const CLUSTER: Kind = Kind("cluster.x-k8s.io/v1beta2", "Cluster");
pub const PROFILE: Kind = Kind("multicluster.x-k8s.io/v1alpha1", "ClusterProfile");
pub const NAMESPACES: [&str; 4] = ["argocd", "flux-system", "fleet-view", "clusters"];

const FILE: &str = "
guard:
  - {kind: argocd, namespace: argocd}
publish:
  - {kind: argocd, namespace: argocd, selector: publish=yes}
  - {kind: flux, namespace: flux-system, selector: publish=yes, labels: [env]}
  - {kind: clusterprofile, namespace: fleet-view, selector: publish=yes}
autoJoin:
  - {kind: capi, namespace: clusters, labels: [env]}
";

pub async fn install(hub: &Kubeconfig) -> Result<()> {
    for namespace in NAMESPACES {
        hub.ensure_namespace(namespace).await?;
    }
    let file = scratch::file("integrations.yaml", FILE)?;
    let flags = format!("{CONTROLLERS},health --integrations {}", file.display());
    hub.install(&flags).await
}

/// Makes the clusters `auto`, `imported`, `confined` and `protected`. The controller joins only a
/// member that has no name yet, so this comes before any other join.
pub async fn join(
    hub: &Kubeconfig,
    admin: &Kubeconfig,
    argocds_token: &str,
    database: &Database,
) -> Result<()> {
    let controllers = hub.controllers().env("DATABASE_URL", database.url());
    let controllers = controllers.start().await?;
    provision(hub, admin).await?;
    import(hub, &admin.with_token(argocds_token)?).await?;

    let narrow = "--cluster-role view --service-account-namespace narrow --create-namespace narrow";
    for words in [
        format!(
            "join {admin} --allow-duplicate --name confined --labels env=prod,publish=yes --service-account {narrow}"
        ),
        format!("join {admin} --allow-duplicate --name protected"),
        "protect protected --reason shop".to_owned(),
    ] {
        hub.fleet(words).ok().await?;
    }
    let limits = json!({"stringData": {"project": "team-a", "namespaces": "shop", "shard": "1"}});
    eventually("the copy to take its limits", || {
        hub.patch(kinds::SECRET, "argocd/fleet-cluster-confined", &limits)
    })
    .await?;
    let user = flux::kustomization("flux-system", "web", "fleet-kubeconfig-imported");
    hub.create(&user).await?;

    for name in ["auto", "imported", "confined", "protected"] {
        let path = format!("{REGISTRY}/{name}");
        eventually("a verdict", || async {
            let secret = hub.get(kinds::SECRET, &path).await?;
            ensure!(secret["metadata"]["annotations"]["kubectl-fleet.dev/health"] == "Healthy");
            Ok(())
        })
        .await?;
    }
    // Verdicts depend on the moment, so the rest is recorded without the `health` controller.
    controllers.stop().await?;
    hub.install(CONTROLLERS).await
}

async fn provision(hub: &Kubeconfig, admin: &Kubeconfig) -> Result<()> {
    hub.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": {"value": admin.text()?},
        "metadata": {"name": "auto-kubeconfig", "namespace": "clusters"},
    }))
    .await?;
    hub.create(&json!({
        "apiVersion": CLUSTER.0, "kind": CLUSTER.1, "spec": {"paused": false},
        "metadata": {"name": "auto", "namespace": "clusters", "labels": {"env": "test"}},
    }))
    .await?;
    let up = json!({"phase": "Provisioned", "initialization": {"controlPlaneInitialized": true}});
    hub.patch_status(CLUSTER, "clusters/auto", &up).await?;
    let path = format!("{REGISTRY}/auto");
    eventually("the Cluster to join", || hub.get(kinds::SECRET, &path)).await?;
    Ok(())
}

/// Argo CD reaches the member by its address and may not read its id, so it counts as another cluster.
async fn import(hub: &Kubeconfig, member: &Kubeconfig) -> Result<()> {
    let by_address = member.with_server(&member.server().replace("localhost", "127.0.0.1"))?;
    let mut secret = argocd::cluster_secret("argocd", "imported", &by_address)?;
    let tls = json!({"caData": base64(member.ca_pem()), "serverName": "localhost"});
    let config = json!({"bearerToken": member.token()?, "tlsClientConfig": tls});
    secret["stringData"] =
        json!({"config": config.to_string(), "project": "team-b", "namespaces": "blog"});
    secret["metadata"]["labels"]["publish"] = json!("yes");
    hub.create(&secret).await?;
    hub.fleet("import argocd").ok().await.map(drop)
}
