//! Reading and writing the hub's clusters.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use fleet_core::{
    ClusterName,
    client::{self, found},
    keys::{self, label},
    resources,
    secret::SecretView,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{ListParams, Patch, Preconditions},
    core::DynamicObject,
};
use serde_json::{Value, json};

use super::{Entry, Hub, visible};
use crate::{
    flags::{DryRun, Selector},
    namespace,
};

#[derive(Debug, thiserror::Error)]
#[error("no cluster has that name in {0}; `kubectl fleet list` shows those that do")]
pub struct NoSuchCluster(String);

impl Hub<'_> {
    pub fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn managed_clusters(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &resources::managed_cluster())
    }

    /// The Secret of that name, whether or not it is a cluster.
    pub async fn any_secret(&self, name: &ClusterName) -> Result<Option<Secret>> {
        found(self.secrets().get(name.as_str()).await).context("cannot read the registry")
    }

    pub async fn managed_cluster(&self, name: &ClusterName) -> Result<Option<DynamicObject>> {
        visible(self.managed_clusters().get(name.as_str()).await)
            .context("cannot read ManagedClusters")
    }

    /// The member of that name. As in KubeVela, a Secret hides a ManagedCluster.
    pub async fn entry(&self, name: &str) -> Result<Entry> {
        ensure!(
            name != keys::LOCAL,
            "it is the hub itself; name a member instead"
        );
        let name: ClusterName = name.parse()?;
        if let Some(secret) = self
            .any_secret(&name)
            .await?
            .filter(|secret| SecretView::from(secret).is_cluster())
        {
            return Ok(Entry::Secret(secret.into()));
        }
        let cluster = self
            .managed_cluster(&name)
            .await?
            .ok_or_else(|| NoSuchCluster(self.namespace.clone()))?;
        Ok(Entry::Managed(cluster.into()))
    }

    /// Every member, or those that match, by name.
    pub async fn entries(&self, selector: Option<&Selector>) -> Result<Vec<Entry>> {
        let selector = selector.map(Selector::as_str);
        let clusters: Vec<_> = [label::CREDENTIAL_TYPE]
            .into_iter()
            .chain(selector)
            .collect();
        let of_secrets = ListParams::default().labels(&clusters.join(","));
        let of_managed = ListParams {
            label_selector: selector.map(str::to_owned),
            ..ListParams::default()
        };
        let (secrets, managed) = (self.secrets(), self.managed_clusters());
        let both = async {
            futures::try_join!(secrets.list(&of_secrets), async {
                visible(managed.list(&of_managed).await)
            })
        };
        let (secrets, managed) = self
            .global
            .deadline()
            .run(both)
            .await
            .context("cannot list the clusters")?;

        let mut entries: Vec<_> = secrets
            .into_iter()
            .map(|secret| Entry::Secret(secret.into()))
            .collect();
        let taken: BTreeSet<_> = entries.iter().map(Entry::name).collect();
        let managed = managed
            .into_iter()
            .flatten()
            .map(|cluster| Entry::Managed(cluster.into()));
        let unhidden: Vec<_> = managed
            .filter(|entry| !taken.contains(entry.name()))
            .collect();
        entries.extend(unhidden);
        entries.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(entries)
    }

    /// Creates `secret`, and the registry namespace with it unless `-n` named that.
    pub async fn create(&self, secret: &Secret, dry_run: DryRun) -> Result<Option<Secret>> {
        let (secrets, params) = (self.secrets(), dry_run.post());
        match dry_run.send(secrets.create(&params, secret)).await {
            Err(error) if client::has_code(&error, 404) => {}
            other => return Ok(other?),
        }
        if let Some(flag) = self.namespace_flag() {
            bail!(Unsent(format!(
                "the hub has no namespace {flag}; create it, or to call the cluster \"{flag}\", use --name {flag}"
            )));
        }
        namespace::ensure(&self.client, &self.namespace, dry_run).await?;
        // A namespace that a dry run made cannot hold anything.
        if dry_run.is_on() {
            Ok(None)
        } else {
            Ok(Some(secrets.create(&params, secret).await?))
        }
    }

    /// Replaces `secret`, unless someone has changed it since it was read.
    pub async fn replace(&self, secret: &Secret, dry_run: DryRun) -> Result<()> {
        dry_run
            .send(
                self.secrets()
                    .replace(SecretView::from(secret).name, &dry_run.post(), secret),
            )
            .await?;
        Ok(())
    }

    /// Merges `metadata` into the entry's, unless another object has taken its name.
    pub async fn patch_metadata(
        &self,
        entry: &Entry,
        mut metadata: Value,
        dry_run: DryRun,
    ) -> Result<()> {
        metadata["uid"] = json!(entry.metadata().uid);
        let (name, params, patch) = (
            entry.name(),
            dry_run.patch(),
            Patch::Merge(json!({"metadata": metadata})),
        );
        match entry {
            Entry::Secret(_) => drop(
                dry_run
                    .send(self.secrets().patch_metadata(name, &params, &patch))
                    .await?,
            ),
            Entry::Managed(_) => drop(
                dry_run
                    .send(
                        self.managed_clusters()
                            .patch_metadata(name, &params, &patch),
                    )
                    .await?,
            ),
        }
        Ok(())
    }

    /// Deletes that very object, and says whether it is gone at once or held by a finalizer.
    pub async fn delete(&self, entry: &Entry, dry_run: DryRun) -> Result<bool> {
        self.delete_at(entry, None, dry_run).await
    }

    /// [`Self::delete`], unless someone has changed the object since it was read.
    pub async fn delete_unchanged(&self, entry: &Entry, dry_run: DryRun) -> Result<bool> {
        self.delete_at(entry, entry.metadata().resource_version.clone(), dry_run)
            .await
    }

    async fn delete_at(
        &self,
        entry: &Entry,
        resource_version: Option<String>,
        dry_run: DryRun,
    ) -> Result<bool> {
        let params = dry_run.delete().preconditions(Preconditions {
            uid: entry.metadata().uid.clone(),
            resource_version,
        });
        let delete = async {
            match entry {
                Entry::Secret(_) => self
                    .secrets()
                    .delete(entry.name(), &params)
                    .await
                    .map(|left| left.is_left()),
                Entry::Managed(_) => self
                    .managed_clusters()
                    .delete(entry.name(), &params)
                    .await
                    .map(|left| left.is_left()),
            }
        };
        let lingers = found(dry_run.send(delete).await)?.flatten();
        Ok(lingers != Some(true))
    }
}

/// A write that we held back ourselves.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unsent(String);

/// Whether a failed write certainly did not happen. After a timeout or a broken connection it
/// may have, and then nothing that it depends on may be undone.
pub fn was_refused(error: &anyhow::Error) -> bool {
    let status = error
        .chain()
        .find_map(|cause| client::status(cause.downcast_ref()?));
    error.is::<Unsent>()
        || status.is_some_and(|status| {
            ((400..500).contains(&status.code) && status.code != 408)
                || ["failed calling webhook", "admission webhook"]
                    .iter()
                    .any(|words| status.message.contains(words))
        })
}
