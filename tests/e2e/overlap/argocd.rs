//! Argo CD's own Secret for the member, in the pairs that import it.
//!
//! An Application deploys through it. No controller runs, so the schedules are judged by what one
//! would do at each step: it deletes a Secret that is the copy of no cluster.

use anyhow::Result;
use fleet_tests::fixtures::argocd::{application, cluster_secret};
use fleet_tests::{Kubeconfig, crds};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::history::History;
use crate::snapshot::Snapshot;

/// Argo CD's name for the member.
const NAME: &str = "a";
pub const SECRET: &str = "cluster-a";
pub const IMPORTED_FROM: &str = "kubectl-fleet.dev/imported-from";

/// One Application serves all schedules, since it names no Argo CD as its own.
pub async fn install(hub: &Kubeconfig) -> Result<()> {
    hub.install_crds(crds::ARGOCD).await?;
    let user = application("default", "web", json!({"name": NAME}));
    hub.create(&user).await.map(drop)
}

/// The namespace of the Argo CD beside that registry.
pub fn namespace(registry: &str) -> String {
    format!("{registry}-argocd")
}

pub async fn add_cluster(hub: &Kubeconfig, registry: &str, member: &Kubeconfig) -> Result<()> {
    let namespace = namespace(registry);
    hub.ensure_namespace(&namespace).await?;
    let secret = cluster_secret(&namespace, NAME, member)?;
    hub.create(&secret).await.map(drop)
}

pub fn is_half_imported(secret: &Secret) -> bool {
    (secret.annotations()).contains_key("kubectl-fleet.dev/importing")
}

/// Whether the controller would take Argo CD's Secret for a copy, to keep or to delete.
pub fn is_imported(snapshot: &Snapshot) -> bool {
    snapshot.argocd.as_ref().is_some_and(|secret| {
        secret.labels().contains_key("kubectl-fleet.dev/copy-of") && !is_half_imported(secret)
    })
}

pub fn lost(history: &History) -> Option<String> {
    let before = history.frames[0].snapshot.argocd.as_ref()?;
    history
        .frames
        .iter()
        .enumerate()
        .find_map(|(index, frame)| {
            let now = frame.snapshot.argocd.as_ref();
            if now.is_none_or(|now| now.data != before.data) {
                return Some(format!("step {index} changed what Argo CD goes by"));
            }
            (is_imported(&frame.snapshot) && frame.clusters.is_empty())
                .then(|| format!("after step {index}, Argo CD's Secret is the copy of no cluster"))
        })
}
