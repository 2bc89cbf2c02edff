//! Stands in for the hub's registration controller.

use anyhow::Result;
use fleet_tests::objects::text;
use fleet_tests::{Kubeconfig, kinds};
use serde_json::{Value, json};

use super::{ROLE_BINDING, binding, name_of, pause, set_finalizers, set_status};
use crate::support::{CLUSTER_LABEL, condition, holds, is_going, object, request::PREFIX};

const ACCEPTED: &str = "HubAcceptedManagedCluster";
const FINALIZERS: [&str; 2] = [
    "cluster.open-cluster-management.io/resource-cleanup",
    "cluster.open-cluster-management.io/api-resource-cleanup",
];

pub async fn run(hub: Kubeconfig) -> Result<()> {
    loop {
        let mut outcome = Ok(());
        for cluster in hub
            .list(kinds::MANAGED_CLUSTER, "")
            .await
            .unwrap_or_default()
        {
            outcome = outcome.and(match is_going(&cluster) {
                true => release(&hub, &cluster).await,
                false => admit(&hub, &cluster).await,
            });
        }
        pause(outcome).await;
    }
}

async fn admit(hub: &Kubeconfig, cluster: &Value) -> Result<()> {
    let name = text(&cluster["metadata"]["name"])?;
    let is_accepted = cluster["spec"]["hubAcceptsClient"] == true;
    let finalizers = &FINALIZERS[..if is_accepted { 2 } else { 1 }];
    let cluster = set_finalizers(hub, kinds::MANAGED_CLUSTER, cluster, finalizers, true).await?;
    if !is_accepted || holds(&cluster, ACCEPTED) {
        return Ok(());
    }
    let (role, work_role) = (role_of(name), "open-cluster-management:managedcluster:work");
    let agents = json!({"kind": "Group", "name": format!("{PREFIX}:{name}")});
    let on_itself = json!([{
        "apiGroups": ["cluster.open-cluster-management.io"],
        "resources": ["managedclusters", "managedclusters/status"],
        "resourceNames": [name],
        "verbs": ["get", "patch"],
    }]);
    let in_its_namespace = json!([{
        "apiGroups": ["work.open-cluster-management.io", "coordination.k8s.io"],
        "resources": ["manifestworks", "leases"],
        "verbs": ["list", "patch"],
    }]);
    for made in [
        object(
            kinds::NAMESPACE,
            name,
            json!({"metadata": {"labels": {CLUSTER_LABEL: name}}}),
        ),
        object(
            kinds::LEASE,
            &format!("{name}/managed-cluster-lease"),
            json!({}),
        ),
        object(kinds::CLUSTER_ROLE, &role, json!({"rules": on_itself})),
        object(
            kinds::CLUSTER_ROLE,
            work_role,
            json!({"rules": in_its_namespace}),
        ),
        object(
            kinds::CLUSTER_ROLE_BINDING,
            &role,
            binding(&role, agents.clone()),
        ),
        object(
            ROLE_BINDING,
            &format!("{name}/{role}:work"),
            binding(work_role, agents),
        ),
    ] {
        hub.apply(&made).await?;
    }
    let accepted = json!({"conditions": [condition(ACCEPTED, "True", "HubClusterAdminAccepted")]});
    set_status(hub, kinds::MANAGED_CLUSTER, &cluster, accepted).await
}

/// Deletes the cluster's works, and holds it for as long as any is left.
async fn release(hub: &Kubeconfig, cluster: &Value) -> Result<()> {
    let name = text(&cluster["metadata"]["name"])?;
    let works = hub.list(kinds::MANIFEST_WORK, name).await?;
    for work in works.iter().filter(|work| !is_going(work)) {
        hub.delete(kinds::MANIFEST_WORK, &name_of(work)?).await?;
    }
    if !works.is_empty() {
        let waiting = json!({"conditions": [condition("Deleting", "False", "ResourceRemaining")]});
        return set_status(hub, kinds::MANAGED_CLUSTER, cluster, waiting).await;
    }
    let role = role_of(name);
    for (kind, name) in [
        (ROLE_BINDING, &format!("{name}/{role}:work")),
        (kinds::CLUSTER_ROLE_BINDING, &role),
        (kinds::CLUSTER_ROLE, &role),
    ] {
        if hub.find(kind, name).await?.is_some() {
            hub.delete(kind, name).await?;
        }
    }
    set_finalizers(hub, kinds::MANAGED_CLUSTER, cluster, &FINALIZERS, false)
        .await
        .map(drop)
}

fn role_of(cluster: &str) -> String {
    format!("open-cluster-management:managedcluster:{cluster}")
}
