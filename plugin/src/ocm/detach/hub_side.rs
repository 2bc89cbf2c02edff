//! Waiting for the hub to let a deleted ManagedCluster go.

use anyhow::{Context, Result};
use fleet_client::found;
use fleet_core::{foreign, keys::annotation::CLUSTER_ID, text::first_few};
use fleet_registry::{DryRun, api::optional, deadline::Wait};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
    core::{ApiResource, DynamicObject, PartialObjectMeta},
};
use serde_json::json;

use crate::hub::Hub;

/// These go only once the agent has cleaned up on the member.
const AGENTS_FINALIZERS: [&str; 3] = [
    "cluster.open-cluster-management.io/manifest-work-cleanup",
    "cluster.open-cluster-management.io/addon-pre-delete",
    "addon.open-cluster-management.io/addon-pre-delete",
];

/// Leaves the member's id on the cluster's namespace, so that a later join can tell the same member
/// from another. Without the right to do so, that join needs `--force`.
pub async fn record_member(hub: &Hub<'_>, cluster: &Cluster) -> Result<()> {
    let namespaces = Api::<Namespace>::all(hub.client.clone());
    let patch = Patch::Merge(json!({"metadata": {"annotations": {CLUSTER_ID: cluster.id()}}}));
    let patched = namespaces
        .patch_metadata(cluster.name(), &DryRun::Off.patch(), &patch)
        .await;
    optional(patched).context("cannot record the member on its namespace")?;
    Ok(())
}

/// Done once the cluster is gone. With no agent to wait for, lifts that one's finalizers from
/// what OCM has deleted; the hub's own finalizers are never touched.
pub async fn released(hub: &Hub<'_>, cluster: &Cluster, has_agent: bool) -> Result<Wait<()>> {
    let name = cluster.name();
    let left = found(hub.managed_clusters().get(name).await)?;
    let Some(left) = left.filter(|left| left.metadata.uid == cluster.metadata().uid) else {
        return Ok(Wait::Done(()));
    };
    let mut awaited = Vec::new();
    for resource in [addon(), fleet_tools::ocm::manifest_work()] {
        let api = Api::<DynamicObject>::namespaced_with(hub.client.clone(), name, &resource);
        let objects = optional(api.list_metadata(&ListParams::default()).await)?;
        for object in objects.into_iter().flatten().filter(awaits_agent) {
            awaited.push(format!("{} {}", resource.kind, object.name_any()));
            if !has_agent {
                lift(&api, &object).await?;
            }
        }
    }

    let mut reasons = vec![format!(
        "the ManagedCluster is held by {}",
        left.finalizers().join(", ")
    )];
    reasons.extend(left.conditions().get("Deleting").map(ToString::to_string));
    reasons.push(if awaited.is_empty() {
        "check that the hub's registration controller runs".to_owned()
    } else {
        format!(
            "the agent has not let go of {}; if it is dead, run this again with --hub-only",
            first_few(&awaited, 3)
        )
    });
    Ok(Wait::Because(reasons.join("; ")))
}

fn addon() -> ApiResource {
    foreign::named(
        "addon.open-cluster-management.io",
        "v1alpha1",
        "ManagedClusterAddOn",
        "managedclusteraddons",
    )
}

fn is_agents(finalizer: &str) -> bool {
    AGENTS_FINALIZERS.contains(&finalizer)
}

fn awaits_agent(object: &PartialObjectMeta<DynamicObject>) -> bool {
    object.metadata.deletion_timestamp.is_some()
        && object.finalizers().iter().any(|name| is_agents(name))
}

async fn lift(api: &Api<DynamicObject>, object: &PartialObjectMeta<DynamicObject>) -> Result<()> {
    let mut finalizers = object.finalizers().to_vec();
    finalizers.retain(|name| !is_agents(name));
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers},
    }));
    let name = object.name_any();
    found(
        api.patch_metadata(&name, &DryRun::Off.patch(), &patch)
            .await,
    )
    .with_context(|| format!("cannot lift the agent's finalizer from {name}"))?;
    Ok(())
}
