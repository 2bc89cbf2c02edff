//! The `gitops` controller.

mod connectivity;
mod deletion;
mod readiness;
mod settings;

use anyhow::Result;
use fleet_tests::{ControlPlane, Kubeconfig, Shared};

use crate::hub::Hub;
use crate::objects::{
    CLUSTER_CRD, GITOPS_CRD, gitops_cluster, kubeconfig_secret, new_path, reports,
};

pub const FINALIZER: &str = "clusters.gitops.weave.works";
pub const CONNECTED: &str = "ClusterConnectivity=True ClusterConnectionSucceeded";
pub const DISCONNECTED: &str = "ClusterConnectivity=False ClusterConnectionFailed";
/// What the controller asks of a member.
pub const PROBE: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

async fn hub() -> Result<&'static Hub> {
    static HUB: Shared<Hub> = Shared::new();
    HUB.get(async || {
        let settings = [
            ("FLEET_GITOPS_RESYNC", "1h"),
            ("FLEET_GITOPS_PROBE_INTERVAL", "1h"),
            ("FLEET_GITOPS_PROBE_TIMEOUT", "1m"),
        ];
        let plane = ControlPlane::start("gitops").await?;
        plane.install_crds(&[CLUSTER_CRD]).await?;
        let hub = Hub::start(plane, "gitops", &settings).await?;
        hub.crd_served(GITOPS_CRD).await?;
        Ok(hub)
    })
    .await
}

/// Makes a Secret with the kubeconfig, and a GitopsCluster of the same name for it.
pub async fn declare(hub: &Kubeconfig, kubeconfig: &Kubeconfig) -> Result<String> {
    let path = new_path(hub).await?;
    hub.apply(&kubeconfig_secret(&path, kubeconfig)?).await?;
    hub.create(&gitops_cluster(&path, "secretRef")).await?;
    Ok(path)
}

/// [`declare`], then waits until the cluster is found reachable.
pub async fn connect(hub: &Kubeconfig, kubeconfig: &Kubeconfig) -> Result<String> {
    let path = declare(hub, kubeconfig).await?;
    reports(hub, &path, CONNECTED).await?;
    Ok(path)
}
