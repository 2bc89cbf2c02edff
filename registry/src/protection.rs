//! Where each kind of cluster keeps its protection. The hub has no Secret, so its own is an annotation
//! on the policy's ConfigMap, which every user may read.

use fleet_client::found;
use fleet_core::{
    keys::{LOCAL, POLICY, SYSTEM_NAMESPACE, annotation::PROTECTED, label},
    labels::Labels,
};
use fleet_tools::{
    Tool,
    argocd::secret::SELECTOR,
    ocm::ManagedCluster,
    workloads::{ClusterRef, Marks},
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;

use crate::{
    dry_run::DryRun,
    edit::Edited,
    error::{Context, Result},
    hooks::Hooks,
    registry::Registry,
};

/// A cluster that is protected.
pub struct Protected {
    pub cluster: ClusterRef,
    pub reason: Box<str>,
}

fn policies(hub: &Client) -> Api<ConfigMap> {
    Api::namespaced(hub.clone(), SYSTEM_NAMESPACE)
}

fn reason_on(object: Option<&impl ResourceExt>) -> Option<Box<str>> {
    Marks::of(object?.annotations()).protection
}

/// Includes every write that the hub acknowledged before this call. It reads only metadata, and each
/// by name, since a consistent list may first wait for the API server's cache.
pub async fn read(
    hub: &Client,
    registry: &str,
    cluster: &ClusterRef,
) -> kube::Result<Option<Protected>> {
    let secret = async |namespace: &str, name: &str| {
        found(
            Api::<Secret>::namespaced(hub.clone(), namespace)
                .get_metadata(name)
                .await,
        )
    };
    let reason = match cluster {
        ClusterRef::Hub => reason_on(found(policies(hub).get_metadata(POLICY).await)?.as_ref()),
        ClusterRef::Member(name) => {
            let own = secret(registry, name).await?;
            let own = own.filter(|it| it.labels().contains_key(label::CREDENTIAL_TYPE));
            // Only a Secret with this label can belong to a ManagedCluster.
            let may_be_managed =
                (own.iter()).all(|it| it.labels().contains_key(label::ENDPOINT_TYPE));
            match reason_on(own.as_ref()) {
                None if may_be_managed => {
                    let managed = Api::<ManagedCluster>::all(hub.clone());
                    reason_on(found(managed.get_metadata(name).await)?.as_ref())
                }
                reason => reason,
            }
        }
        ClusterRef::Guarded {
            namespace,
            secret: name,
        } => {
            let own = secret(namespace, name).await?;
            // It may have been imported since the caller last heard of it.
            let source = own.as_ref().and_then(|it| it.labels().get(label::COPY_OF));
            match (
                reason_on(own.as_ref()),
                source.and_then(|it| it.parse().ok()),
            ) {
                (None, Some(source @ ClusterRef::Member(_))) => {
                    return Box::pin(read(hub, registry, &source)).await;
                }
                (reason, _) => reason,
            }
        }
    };
    Ok(reason.map(|reason| Protected {
        cluster: cluster.clone(),
        reason,
    }))
}

/// Why the hub is protected, if it is. The reason may be empty.
pub async fn of_hub(hub: &Client) -> Result<Option<Box<str>>> {
    let policy = crate::api::optional(policies(hub).get_metadata(POLICY).await);
    Ok(reason_on(
        policy.context("cannot read the policy")?.as_ref(),
    ))
}

/// Whether anything enforces the hub's protection, which only keeps its workloads. Under a broken
/// file the webhook keeps entries that we cannot see.
pub async fn holds_for_hub(registry: &Registry) -> Result<bool> {
    let settings = &registry.settings;
    let may_guard =
        settings.integrations.guards_workloads() || settings.broken_integrations.is_some();
    Ok(may_guard && registry.hooks().await?.get(Hooks::WORKLOADS).is_some())
}

/// Sets the reason for which the hub's workloads may not be removed, or with `None` lifts it.
pub async fn protect_hub(hub: &Client, reason: Option<&str>, dry_run: DryRun) -> Result<Edited> {
    if of_hub(hub).await?.as_deref() == reason {
        return Ok(Edited::Unchanged);
    }
    annotate(policies(hub), POLICY, reason, dry_run)
        .await
        .context("cannot annotate the policy")?;
    Ok(Edited::Changed)
}

async fn annotate<K>(
    api: Api<K>,
    name: &str,
    reason: Option<&str>,
    dry_run: DryRun,
) -> kube::Result<()>
where
    K: Clone + std::fmt::Debug + serde::de::DeserializeOwned + kube::Resource,
{
    let patch = Patch::Merge(json!({"metadata": {"annotations": {PROTECTED: reason}}}));
    (dry_run
        .send(api.patch_metadata(name, &dry_run.patch(), &patch))
        .await)
        .map(drop)
}

/// The reason for the protection of the hub and of each guarded cluster, by the cluster's name.
pub async fn beyond_members(registry: &Registry) -> Result<Labels> {
    let hub = &registry.client;
    let mut all = Labels::from_iter(of_hub(hub).await?.map(|it| (LOCAL.to_owned(), it.into())));
    let integrations = &registry.settings.integrations;
    for namespace in integrations.namespaces_of(Tool::ArgoCd) {
        let own = ListParams::default().labels(&format!("{SELECTOR},!{}", label::COPY_OF));
        if integrations.guards(Tool::ArgoCd, namespace) {
            let listed = Api::<Secret>::namespaced(hub.clone(), namespace)
                .list_metadata(&own)
                .await;
            for secret in listed.context(format!("cannot list the clusters in {namespace}"))? {
                let name = format!("{namespace}/{}", secret.name_any());
                all.extend(reason_on(Some(&secret)).map(|reason| (name, reason.into())));
            }
        }
    }
    Ok(all)
}

/// Gives back one of [`beyond_members`], unless the cluster is protected already. `None` if the hub
/// does not have it.
pub async fn restore(
    registry: &Registry,
    cluster: &ClusterRef,
    reason: &str,
    dry_run: DryRun,
) -> Result<Option<Edited>> {
    let hub = &registry.client;
    let restored = async {
        if read(hub, registry.namespace(), cluster).await?.is_some() {
            return Ok(Edited::Unchanged);
        }
        match cluster {
            ClusterRef::Guarded { namespace, secret } => {
                let api = Api::<Secret>::namespaced(hub.clone(), namespace);
                // One that has been imported since is a member, whose own Secret has its protection.
                if api
                    .get_metadata(secret)
                    .await?
                    .labels()
                    .contains_key(label::COPY_OF)
                {
                    return Ok(Edited::Unchanged);
                }
                annotate(api, secret, Some(reason), dry_run).await?;
            }
            ClusterRef::Hub => annotate(policies(hub), POLICY, Some(reason), dry_run).await?,
            ClusterRef::Member(_) => return Ok(Edited::Unchanged),
        }
        Ok(Edited::Changed)
    };
    found(restored.await).context(format!("cannot protect \"{cluster}\""))
}
