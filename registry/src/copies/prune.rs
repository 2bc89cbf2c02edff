//! Deleting the copies of a `publish` entry that has been removed.

use fleet_client::found;
use fleet_core::{
    keys::{annotation::COPY_LIMITS, label},
    rules,
};
use fleet_tools::{
    Tool,
    argocd::{
        Limits,
        origin::{is_imported, is_made_from},
    },
    copies::{
        CopyRecords,
        marks::{cluster_of, other_registry},
    },
    integrations::Publish,
    usage::Use,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};

use super::{profiles, strays::Users};
use crate::{
    api::if_unchanged,
    dry_run::DryRun,
    edit::{self, Changes},
    error::{Error, Result},
    registry::Registry,
};

/// What became of one copy.
pub enum Pruned {
    Deleted,
    InUse(Vec<Use>),
    /// It is not ours to delete.
    Imported,
}

/// Gives each copy's name and outcome.
pub async fn prune(
    registry: &Registry,
    entry: &Publish,
    dry_run: DryRun,
) -> Result<Vec<(String, Pruned)>> {
    if entry.kind.format().is_none() {
        return prune_profiles(registry, entry, dry_run).await;
    }
    let secrets = Api::<Secret>::namespaced(registry.client.clone(), &entry.namespace);
    let copies = secrets
        .list(&ListParams::default().labels(label::COPY_OF))
        .await?;
    let users = Users::of(registry, entry.kind, &entry.namespace).await;
    let mut outcomes = Vec::new();
    for copy in copies {
        let is_ours = Tool::of_copy(&copy) == Some(entry.kind)
            && other_registry(&copy, registry.namespace()).is_none();
        let Some(cluster) = cluster_of(&copy).filter(|_| is_ours) else {
            continue;
        };
        let uses = users
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|it| it.on(cluster));
        let uses = uses.map_err(|unknown| rules::usage_unknown(cluster, &unknown))?;
        let outcome = if is_imported(&copy) {
            Pruned::Imported
        } else if !uses.is_empty() {
            Pruned::InUse(uses)
        } else {
            if !dry_run.is_on() {
                // The limits must be on record before the copy goes, and its absence only after.
                record(registry, entry.kind, &copy, true).await?;
                let unchanged = fleet_client::unchanged(&copy.metadata);
                let deleted = found(secrets.delete(&copy.name_any(), &unchanged).await);
                if_unchanged(deleted)?.ok_or(Error::Conflict)?;
                record(registry, entry.kind, &copy, false).await?;
            }
            Pruned::Deleted
        };
        outcomes.push((copy.name_any(), outcome));
    }
    Ok(outcomes)
}

/// Records on the cluster of `copy` its limits, and whether it exists.
async fn record(registry: &Registry, kind: Tool, copy: &Secret, exists: bool) -> Result<()> {
    let cluster = match registry.cluster(cluster_of(copy).unwrap_or_default()).await {
        Ok(cluster) if is_made_from(copy, &cluster) => cluster,
        Ok(_) | Err(Error::NoSuchCluster { .. }) => return Ok(()),
        Err(error) => return Err(error),
    };
    let records = CopyRecords::of(&cluster);
    let mut records = records.map_err(|damage| Error::CopiesUnknown(damage.to_string()))?;
    let record = records.entry(kind, &copy.namespace().unwrap_or_default());
    (record.published, record.limits) = (exists, Limits::of(copy));
    let changes = [(COPY_LIMITS.to_owned(), Some(records.to_string()))].into();
    (edit::edit(registry, cluster, &Changes::new(), &changes, DryRun::None).await).map(drop)
}

async fn prune_profiles(
    registry: &Registry,
    entry: &Publish,
    dry_run: DryRun,
) -> Result<Vec<(String, Pruned)>> {
    let mut outcomes = Vec::new();
    if let Some((api, profiles)) = profiles::list(registry, entry, &ListParams::default()).await? {
        for name in profiles.iter().map(ResourceExt::name_any) {
            found(dry_run.send(api.delete(&name, &dry_run.delete())).await)?;
            outcomes.push((name, Pruned::Deleted));
        }
    }
    Ok(outcomes)
}
