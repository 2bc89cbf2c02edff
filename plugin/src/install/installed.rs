//! What an earlier install left on the hub. The objects themselves are the memory of its flags.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use fleet_core::{
    Endpoint,
    keys::{self, SYSTEM_NAMESPACE, label},
};
use fleet_registry::{Hooks, Registry};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    apps::v1::Deployment,
    core::v1::{PodSpec, Secret},
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta},
};

use super::manifests::{self, Placement, is_among};
use crate::object::Object;

pub struct Installed {
    /// Of the webhook's Deployment.
    pub pod: Option<PodSpec>,
    /// The registry namespace that the hooks name.
    pub namespace: Option<String>,
    url: Option<Endpoint>,
}

impl Installed {
    /// Fails if Helm owns the release, since two owners would undo each other's work.
    pub async fn read(hub: &Registry, helm_verb: &str) -> Result<Self> {
        let configurations = Api::<ValidatingWebhookConfiguration>::all(hub.client.clone());
        let deployments = Api::<Deployment>::namespaced(hub.client.clone(), SYSTEM_NAMESPACE);
        let (configuration, deployment) = futures::try_join!(
            configurations.get_opt(keys::WEBHOOK),
            deployments.get_opt(keys::WEBHOOK)
        )
        .context("cannot read what is installed")?;

        let of_hooks = configuration.iter().map(|found| &found.metadata);
        let mut owned = of_hooks.chain(deployment.iter().map(|found| &found.metadata));
        if let Some(release) = owned.find_map(helm_release) {
            bail!(
                "{} belongs to a Helm release, so nothing was changed; use `helm {helm_verb} {release}`",
                keys::WEBHOOK
            );
        }
        let hook = configuration.and_then(|found| found.webhooks?.into_iter().next());
        let url = hook.and_then(|hook| hook.client_config.url);
        Ok(Self {
            pod: deployment.and_then(|found| found.spec?.template.spec),
            namespace: Hooks::read(&hub.client).await?.namespace().map(Into::into),
            url: url.and_then(|url| url.strip_suffix("/validate")?.parse().ok()),
        })
    }

    pub fn placement(&self) -> Option<Placement> {
        let image = || {
            let mut containers = self.pod.as_ref()?.containers.iter();
            containers.find(|one| one.name == "webhook")?.image.clone()
        };
        let url = self.url.clone().map(Placement::Url);
        url.or_else(|| image().map(Placement::Image))
    }
}

/// Whether the webhook is installed, and by Helm.
pub async fn is_helms(hub: &Registry) -> Result<bool> {
    let configurations = Api::<ValidatingWebhookConfiguration>::all(hub.client.clone());
    let found = configurations.get_metadata_opt(keys::WEBHOOK).await?;
    Ok(found.is_some_and(|it| helm_release(&it.metadata).is_some()))
}

/// The arguments by which Helm knows the release that owns an object.
fn helm_release(metadata: &ObjectMeta) -> Option<String> {
    let (labels, annotations) = (metadata.labels.as_ref()?, metadata.annotations.as_ref()?);
    labels.get(label::MANAGED_BY).filter(|&by| by == "Helm")?;
    let name = annotations.get("meta.helm.sh/release-name")?;
    Some(match annotations.get("meta.helm.sh/release-namespace") {
        Some(namespace) => format!("{name} -n {namespace}"),
        None => name.clone(),
    })
}

/// A controller is installed if the last of the objects that it alone has is there.
pub async fn controllers(hub: &Registry, namespace: &str) -> Result<Vec<&'static str>> {
    let mut installed = Vec::new();
    for name in manifests::controllers() {
        let mut rest = manifests::controllers();
        rest.retain(|&other| other != name);
        let (with, without) = (
            manifests::render(namespace, &[name])?,
            manifests::render(namespace, &rest)?,
        );
        if let Some(own) = with.iter().rfind(|manifest| {
            !is_among(manifest, &without) && !manifests::belongs_to_users(manifest)
        }) && Object::new(&hub.client, own)?.get().await?.is_some()
        {
            installed.push(name);
        }
    }
    Ok(installed)
}

/// The names of the cluster Secrets in a namespace.
pub async fn clusters_in(hub: &Registry, namespace: &str) -> Result<BTreeSet<String>> {
    let secrets = Api::<Secret>::namespaced(hub.client.clone(), namespace);
    let clusters = ListParams::default().labels(label::CREDENTIAL_TYPE);
    let listed = (secrets.list_metadata(&clusters).await)
        .with_context(|| format!("cannot list the clusters in {namespace}"))?;
    Ok(listed.iter().map(ResourceExt::name_any).collect())
}
