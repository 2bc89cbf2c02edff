//! Changing a cluster's labels and annotations.

use std::collections::BTreeMap;

use fleet_client::probe::Proof;
use fleet_core::{keys::annotation, labels::Labels};
use fleet_tools::Cluster;
use serde_json::json;

use crate::{
    dry_run::DryRun,
    error::{Error, Result},
    pending_rename,
    registry::Registry,
};

/// Each key's new value; `None` removes it.
pub type Changes = BTreeMap<String, Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edited {
    Changed,
    Unchanged,
}

pub async fn alias(
    registry: &Registry,
    cluster: Cluster,
    alias: Option<&str>,
    dry_run: DryRun,
) -> Result<Edited> {
    let annotations = [(annotation::ALIAS.to_owned(), alias.map(str::to_owned))].into();
    edit(registry, cluster, &Changes::new(), &annotations, dry_run).await
}

/// Sets the reason for which the cluster may not be detached or renamed, or with `None` lifts it.
pub async fn protect(
    registry: &Registry,
    cluster: Cluster,
    reason: Option<&str>,
    dry_run: DryRun,
) -> Result<Edited> {
    if cluster.is_terminating() && reason.is_some() {
        return Err(Error::NameBeingDetached);
    }
    let annotations = [(annotation::PROTECTED.to_owned(), reason.map(str::to_owned))].into();
    edit(registry, cluster, &Changes::new(), &annotations, dry_run).await
}

/// Records the version and id that the member has just given.
pub async fn record_proof(
    registry: &Registry,
    cluster: Cluster,
    proof: Proof,
    dry_run: DryRun,
) -> Result<Edited> {
    let version = proof.version.map(|version| version.to_annotation());
    let annotations = [
        (annotation::VERSION, version),
        (annotation::CLUSTER_ID, proof.id),
    ]
    .into_iter()
    .filter(|(_, value)| value.is_some())
    .map(|(key, value)| (key.to_owned(), value))
    .collect();
    edit(registry, cluster, &Changes::new(), &annotations, dry_run).await
}

/// Changes labels and annotations in one write.
pub async fn edit(
    registry: &Registry,
    mut cluster: Cluster,
    labels: &Changes,
    annotations: &Changes,
    dry_run: DryRun,
) -> Result<Edited> {
    let mut unmarked = annotations.clone();
    unmarked.extend(pending_rename::MARKS.map(|key| (key.to_owned(), None)));
    let changes = json!({"labels": labels, "annotations": unmarked});
    let attempts = async {
        loop {
            let metadata = cluster.metadata();
            if !alters(labels, metadata.labels.as_ref())
                && !alters(annotations, metadata.annotations.as_ref())
            {
                return Ok(Edited::Unchanged);
            }
            let write = async {
                if let Cluster::Secret(secret) = &cluster {
                    pending_rename::stop_or_refuse(registry, secret, dry_run).await?;
                }
                registry.patch(&mut cluster, changes.clone(), dry_run).await
            };
            match write.await {
                Err(Error::Conflict) => cluster = registry.reread(&cluster).await?,
                written => return written.map(|()| Edited::Changed),
            }
        }
    };
    registry.deadline().run(attempts).await
}

pub(crate) fn alters(changes: &Changes, current: Option<&Labels>) -> bool {
    changes
        .iter()
        .any(|(key, value)| current.and_then(|current| current.get(key)) != value.as_ref())
}
