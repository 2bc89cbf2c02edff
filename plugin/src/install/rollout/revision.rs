//! Which Pods run what a Deployment says now.
//!
//! Age does not tell: an earlier ReplicaSet makes Pods during a rollout too, after a `kubectl scale`
//! or an eviction, and the time of creation counts only whole seconds.

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::Pod,
};
use kube::ResourceExt;

const HASH: &str = "pod-template-hash";

/// The Pods that a rollout is moving to, and those that it is to replace. Neither has a Pod that has
/// ended or is being deleted.
pub fn split<'a>(
    deployment: &Deployment,
    sets: &[ReplicaSet],
    pods: &'a [Pod],
) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
    let outdated = Vec::from_iter(sets.iter().filter_map(|set| {
        let mut template = set.spec.as_ref()?.template.clone()?;
        let hash = template.metadata.as_mut()?.labels.as_mut()?.remove(HASH)?;
        (template != deployment.spec.as_ref()?.template).then_some(hash)
    }));
    let is_live = |pod: &&Pod| {
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Failed" | "Succeeded"))
    };
    let is_current = |pod: &&Pod| {
        pod.labels()
            .get(HASH)
            .is_none_or(|it| !outdated.contains(it))
    };
    pods.iter().filter(is_live).partition(is_current)
}
