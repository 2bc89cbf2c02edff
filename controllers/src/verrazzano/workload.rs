//! A workload cluster, through its Cluster API kubeconfig. Every call has a deadline.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use fleet_client::{TimedOut, explain, found, status};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};

use super::installation::Installation;
use super::manifest::Object;
use super::progress::Readiness;
use crate::kubeconfig_secret;
use crate::runtime::FIELD_MANAGER;

const SYSTEM: &str = "verrazzano-system";

/// The resource version of each object of a manifest, just after it was applied.
pub type Versions = Vec<Option<String>>;

pub struct Workload {
    client: Client,
    timeout: Duration,
    /// By `apiVersion`.
    discovered: HashMap<String, Vec<APIResource>>,
}

impl Workload {
    pub fn connect(kubeconfig: &Secret, timeout: Duration) -> anyhow::Result<Self> {
        let client = kubeconfig_secret::connect(kubeconfig)?;
        Ok(Self {
            client,
            timeout,
            discovered: HashMap::new(),
        })
    }

    /// Whether Verrazzano is ready here.
    pub async fn readiness(&self) -> anyhow::Result<Readiness> {
        if !self.has_secret("verrazzano").await? {
            return Ok(Readiness::Waiting("it is not installed".to_owned()));
        }
        for resource in Installation::resources() {
            let api = Api::<Installation>::all_with(self.client.clone(), &resource);
            let listed = found(self.call(api.list(&ListParams::default().limit(1))).await);
            if let Some(list) =
                listed.context("cannot read the workload cluster's Verrazzano resource")?
            {
                return Ok(match list.items.first() {
                    Some(installation) => installation.readiness(),
                    None => Readiness::Waiting("there is no Verrazzano resource".to_owned()),
                });
            }
        }
        // Without an API that tells its state, the Secret is all there is to go by.
        Ok(Readiness::Ready)
    }

    /// The CA of Verrazzano's ingresses, unless it is a public one.
    pub async fn private_ca(&self) -> anyhow::Result<Option<Vec<u8>>> {
        if !self.has_secret("verrazzano-tls-ca").await? {
            return Ok(None);
        }
        let name = format!("Secret {SYSTEM}/verrazzano-tls on the workload cluster");
        let secret = self
            .call(self.secrets().get("verrazzano-tls"))
            .await
            .with_context(|| format!("cannot read {name}"))?;
        let ca = kubeconfig_secret::value(&secret, "ca.crt")
            .with_context(|| format!("{name} has no ca.crt"))?;
        Ok(Some(ca.to_vec()))
    }

    /// Applies each object in order, except those still at their version in `applied`, and stops
    /// at the first failure.
    pub async fn apply(
        &mut self,
        objects: &[Object],
        applied: &Versions,
    ) -> anyhow::Result<Versions> {
        let mut versions = Versions::new();
        for (index, object) in objects.iter().enumerate() {
            let version = self.apply_one(object, applied.get(index)).await;
            versions.push(
                version
                    .with_context(|| format!("cannot apply {object} to the workload cluster"))?,
            );
        }
        Ok(versions)
    }

    /// Deletes what it can within one timeout, and returns the first failure.
    pub async fn delete(&mut self, objects: &[Object]) -> anyhow::Result<()> {
        let timeout = self.timeout;
        let all = async {
            let mut outcome = Ok(());
            for object in objects {
                let deleted = self.delete_one(object).await;
                outcome = outcome.and(deleted.with_context(|| format!("cannot delete {object}")));
            }
            outcome
        };
        tokio::time::timeout(timeout, all)
            .await
            .map_err(|_| TimedOut(timeout))?
    }

    async fn apply_one(
        &mut self,
        object: &Object,
        applied: Option<&Option<String>>,
    ) -> anyhow::Result<Option<String>> {
        let api = self
            .api_for(object)
            .await?
            .context("its kind is not served there")?;
        if let Some(applied) = applied
            && let Some(live) = self.call(api.get_metadata_opt(&object.name)).await?
            && live.resource_version() == *applied
        {
            return Ok(applied.clone());
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        match self
            .call(api.patch(&object.name, &params, &Patch::Apply(&object.body)))
            .await
        {
            Ok(live) => Ok(live.resource_version()),
            Err(error) => Err(match status(&error).map(|status| status.code) {
                Some(code) if object.is_secret() && !matches!(code, 401 | 403 | 404) => {
                    anyhow!(
                        "the server answered {code}; its message may quote the Secret, so apply it by hand to see why"
                    )
                }
                // Drop the status code: a conflict is taken for a stale cache, and is not reported.
                Some(409) => anyhow!(explain(&error)),
                _ => error.into(),
            }),
        }
    }

    async fn delete_one(&mut self, object: &Object) -> kube::Result<()> {
        if let Some(api) = self.api_for(object).await? {
            found(api.delete(&object.name, &DeleteParams::orphan()).await)?;
        }
        Ok(())
    }

    /// `None` if the object's kind is not served.
    async fn api_for(&mut self, object: &Object) -> kube::Result<Option<Api<DynamicObject>>> {
        let api_version = object.kind.api_version();
        // Asked again for a kind that is missing, since an earlier document may have defined it.
        let is_wanted = |resource: &&APIResource| {
            resource.kind == object.kind.kind && !resource.name.contains('/')
        };
        if self
            .discovered
            .get(&api_version)
            .and_then(|known| known.iter().find(is_wanted))
            .is_none()
        {
            let served = if object.kind.group.is_empty() {
                self.call(self.client.list_core_api_resources(&api_version))
                    .await
            } else {
                self.call(self.client.list_api_group_resources(&api_version))
                    .await
            };
            self.discovered.insert(
                api_version.clone(),
                found(served)?.unwrap_or_default().resources,
            );
        }
        let served = self
            .discovered
            .get(&api_version)
            .and_then(|known| known.iter().find(is_wanted));
        Ok(served.map(|served| {
            let resource = ApiResource::from_gvk_with_plural(&object.kind, &served.name);
            if served.namespaced {
                let namespace = object.namespace.as_deref().unwrap_or("default");
                Api::namespaced_with(self.client.clone(), namespace, &resource)
            } else {
                Api::all_with(self.client.clone(), &resource)
            }
        }))
    }

    /// Only its metadata is fetched: one of these holds the CA's key.
    async fn has_secret(&self, name: &str) -> anyhow::Result<bool> {
        let secret = self.call(self.secrets().get_metadata_opt(name)).await;
        Ok(secret
            .with_context(|| {
                format!("cannot look for Secret {SYSTEM}/{name} on the workload cluster")
            })?
            .is_some())
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), SYSTEM)
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        let timed_out = |_| Err(kube::Error::Service(TimedOut(self.timeout).into()));
        tokio::time::timeout(self.timeout, call)
            .await
            .unwrap_or_else(timed_out)
    }
}
