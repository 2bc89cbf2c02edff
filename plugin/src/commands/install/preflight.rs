//! Reasons to refuse an install before it writes anything.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use fleet_core::policy::BrokenPolicy;
use fleet_core::{keys, text::first_few};
use fleet_registry::Registry;
use fleet_tools::integrations::Integrations;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::Value;

use crate::{
    install::{apply, installed::clusters_in, integrations::Entry},
    ui,
};

/// The hooks must go where the policy says, and leave no cluster behind in the namespace that
/// they guard now.
pub async fn check_registry(hub: &Registry, guarded: &str) -> Result<()> {
    let wanted = hub.namespace();
    let of_policy = hub.settings.policy.registry_namespace.as_deref();
    if let Some(own) = of_policy.filter(|&own| own != wanted) {
        bail!(
            "the hub's policy keeps the registry in {own}; leave out -n and FLEET_NAMESPACE, or change the policy first"
        );
    }
    if guarded == wanted {
        return Ok(());
    }
    let (old, new) = futures::try_join!(clusters_in(hub, guarded), clusters_in(hub, wanted))?;
    let left: Vec<_> = old.difference(&new).collect();
    let way_back = match of_policy {
        Some(_) => format!("set the policy's registryNamespace back to {guarded}"),
        None => format!("pass -n {guarded}"),
    };
    ensure!(
        left.is_empty(),
        "moving the hooks from {guarded} to {wanted} would leave clusters behind, unguarded ({}); {way_back}, or first copy their Secrets to {wanted}",
        first_few(&left, 5)
    );
    if !old.is_empty() {
        ui::warn(format_args!(
            "the cluster Secrets in {guarded} will no longer be guarded; delete them once their copies in {wanted} work"
        ));
    }
    Ok(())
}

/// Controllers and integrations have permissions in the namespaces of the systems that they serve,
/// which are not ours to create.
pub async fn require_namespaces(
    hub: &Registry,
    manifests: &[Value],
    file: &Integrations,
) -> Result<()> {
    let named: BTreeSet<_> = manifests
        .iter()
        .filter_map(|manifest| manifest["metadata"]["namespace"].as_str())
        .collect();
    for name in named
        .into_iter()
        .filter(|&name| name != hub.namespace() && name != keys::SYSTEM_NAMESPACE)
    {
        let Some(state) = lack_of_namespace(hub, name).await? else {
            continue;
        };
        match Entry::all(file).find(|entry| entry.namespace == name) {
            Some(entry) => bail!(
                "{entry} needs the namespace {name}, {state} and then this again, or drop the entry with `kubectl fleet install --prune --integrations FILE`"
            ),
            None => bail!(
                "a chosen controller needs the namespace {name}, {state}, or install the system that it serves"
            ),
        }
    }
    Ok(())
}

/// A running webhook keeps its last good policy, but one that an install restarts has none. A policy
/// that is only missing is made anew.
pub fn refuse_broken_policy(hub: &Registry) -> Result<()> {
    let broken = hub.settings.broken_policy.as_ref();
    ensure!(
        broken.is_none_or(|it| *it == BrokenPolicy::missing()),
        "a webhook that starts under a broken policy refuses every detach, so the webhook and the integrations were not changed; correct the policy first"
    );
    Ok(())
}

/// If the namespace can take no role, says why and what to run.
pub async fn lack_of_namespace(hub: &Registry, name: &str) -> Result<Option<String>> {
    let namespaces = Api::<Namespace>::all(hub.client.clone());
    let found = (namespaces.get_metadata_opt(name).await)
        .with_context(|| format!("cannot read the namespace {name}"))?;
    let create = format!("run `kubectl create namespace {name}`");
    Ok(match found {
        None => Some(format!("which the hub lacks; {create}")),
        Some(found) if found.metadata.deletion_timestamp.is_some() => Some(format!(
            "which is being deleted; once it has gone, {create}"
        )),
        Some(_) => None,
    })
}

pub async fn refuse_others_roles(hub: &Registry, manifests: &[Value]) -> Result<()> {
    for manifest in manifests {
        ensure!(
            !apply::is_anothers(&hub.client, manifest).await?,
            "the hub has a ClusterRole {} that is not ours, and whoever is bound to it would get the rights of ours; give it another name",
            manifest["metadata"]["name"]
        );
    }
    Ok(())
}
