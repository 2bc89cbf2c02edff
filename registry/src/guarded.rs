//! One of Argo CD's own clusters, which a `guard` entry covers and which has not joined. Commands
//! call it `NAMESPACE/SECRET`. Its credential is Argo CD's, so it is never used, and never revoked.

use fleet_client::found;
use fleet_core::{
    keys::annotation::FORCE_DETACH_UNTIL,
    rules::{self, Disruption},
};
use fleet_tools::{
    Tool,
    argocd::{ApplicationSet, ArgoCluster, ArgoEdit},
    copies::cluster_of,
    usage::{Usage, UsageUnknown, Use},
    workloads::ClusterRef,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, Preconditions},
};
use serde_json::json;

use crate::{
    api::if_unchanged,
    dry_run::DryRun,
    edit::{Changes, Edited, alters},
    error::{Context, Error, Result},
    guard,
    import::ArgoSecret,
    registry::{Deletion, Registry},
    usage::application_sets,
};

/// Not `Debug`: a Secret would print its data.
#[derive(Clone)]
pub struct Guarded {
    pub name: ClusterRef,
    pub secret: Secret,
    pub cluster: ArgoCluster,
}

impl Guarded {
    /// Whether `name` has the form of such a cluster's.
    pub fn is_named_by(name: &str) -> bool {
        matches!(name.parse(), Ok(ClusterRef::Guarded { .. }))
    }

    pub async fn get(registry: &Registry, name: &str) -> Result<Self> {
        let missing = |namespace: &str| Error::NoSuchCluster {
            namespace: namespace.to_owned(),
        };
        let Ok(
            ref name @ ClusterRef::Guarded {
                ref namespace,
                ref secret,
            },
        ) = name.parse()
        else {
            return Err(missing(registry.namespace()));
        };
        let api = Api::<Secret>::namespaced(registry.client.clone(), namespace);
        let secret = found(api.get(secret).await).context("cannot read Argo CD's Secret")?;
        if let Some(cluster) = secret.as_ref().and_then(cluster_of) {
            return Err(Error::IsACopy(cluster.to_owned()));
        }
        let cluster = (secret.as_ref()).and_then(|it| ArgoCluster::of(namespace, it.into()));
        let (secret, cluster) = secret.zip(cluster).ok_or_else(|| missing(namespace))?;
        if !registry
            .settings
            .integrations
            .guards(Tool::ArgoCd, namespace)
        {
            return Err(Error::NotGuarded(namespace.clone()));
        }
        Ok(Self {
            name: name.clone(),
            secret,
            cluster,
        })
    }

    /// All of those in a guarded namespace. A copy is none, since its cluster has joined.
    pub async fn list(registry: &Registry, namespace: &str) -> Result<Vec<Self>> {
        let secrets = ArgoSecret::list(registry, namespace).await?.into_iter();
        let own = secrets.map(|it| it.0).filter(|it| cluster_of(it).is_none());
        let guarded = own.filter_map(|secret| {
            Some(Self {
                name: format!("{namespace}/{}", secret.name_any()).parse().ok()?,
                cluster: ArgoCluster::of(namespace, (&secret).into())?,
                secret,
            })
        });
        Ok(guarded.collect())
    }

    /// The same cluster as it is now. Another that has taken its name does not count.
    pub async fn reread(&self, registry: &Registry) -> Result<Self> {
        let now = Self::get(registry, &self.name.to_string()).await?;
        let is_same = now.secret.uid() == self.secret.uid();
        is_same.then_some(now).ok_or(Error::Conflict)
    }

    fn api(&self, registry: &Registry) -> Api<Secret> {
        Api::namespaced(registry.client.clone(), self.cluster.location().0)
    }

    pub fn refuse_if_protected(&self) -> Result<()> {
        Ok(rules::require_unprotected(
            &self.name.to_string(),
            self.secret.annotations(),
        )?)
    }

    /// All that its removal would harm.
    pub fn uses_in(
        &self,
        usage: &Usage,
        sets: &[ApplicationSet],
    ) -> Result<Vec<Use>, UsageUnknown> {
        let mut harm = ArgoEdit::removal(self.cluster.clone()).harm(usage, sets)?;
        harm.deleted.retain(|it| !harm.lost.contains(it));
        Ok([harm.lost, harm.deleted].concat())
    }

    pub async fn uses(&self, registry: &Registry) -> Result<Vec<Use>, UsageUnknown> {
        let (usage, sets) = tokio::try_join!(registry.usage(), application_sets(&registry.client))?;
        self.uses_in(usage, &sets)
    }

    /// Changes labels and annotations in one write.
    pub async fn edit(
        &mut self,
        registry: &Registry,
        labels: &Changes,
        annotations: &Changes,
        dry_run: DryRun,
    ) -> Result<Edited> {
        let (api, params) = (self.api(registry), dry_run.patch());
        let attempts = async {
            loop {
                let metadata = &self.secret.metadata;
                if !alters(labels, metadata.labels.as_ref())
                    && !alters(annotations, metadata.annotations.as_ref())
                {
                    return Ok(Edited::Unchanged);
                }
                let version = &metadata.resource_version;
                let changes = json!({"resourceVersion": version, "labels": labels, "annotations": annotations});
                let (name, patch) = (
                    self.secret.name_any(),
                    Patch::Merge(json!({"metadata": changes})),
                );
                match if_unchanged(
                    dry_run
                        .send(api.patch_metadata(&name, &params, &patch))
                        .await,
                )? {
                    None => *self = self.reread(registry).await?,
                    Some(stored) => {
                        if let Some(stored) = stored.filter(|_| !dry_run.is_on()) {
                            self.secret.metadata = stored.metadata;
                        }
                        return Ok(Edited::Changed);
                    }
                }
            }
        };
        registry.deadline().run(attempts).await
    }

    /// Deletes its Secret.
    pub async fn detach(
        mut self,
        registry: &Registry,
        force: bool,
        dry_run: DryRun,
    ) -> Result<Deletion> {
        self.refuse_if_protected()?;
        let name = self.name.to_string();
        if force {
            let until = [(FORCE_DETACH_UNTIL.to_owned(), Some(guard::force_until()))].into();
            self.edit(registry, &Changes::new(), &until, dry_run)
                .await?;
            self.refuse_if_protected()?;
        } else {
            let uses = self.uses(registry).await;
            let uses = uses.map_err(|unknown| rules::usage_unknown(&name, &unknown))?;
            fleet_tools::rules::require_cluster_unused(&name, Disruption::Delete, &uses)?;
        }
        // A dry run cannot store the override, so the hub would refuse the delete.
        let mode = if force && dry_run.is_on() {
            DryRun::Client
        } else {
            dry_run
        };
        let params = mode.delete().preconditions(Preconditions {
            uid: self.secret.uid(),
            resource_version: self.secret.resource_version(),
        });
        let (api, name) = (self.api(registry), self.secret.name_any());
        let answer = if_unchanged(mode.send(api.delete(&name, &params)).await)?;
        Ok(match answer.ok_or(Error::Conflict)? {
            Some(answer) if answer.is_left() => Deletion::Terminating,
            _ => Deletion::Gone,
        })
    }
}
