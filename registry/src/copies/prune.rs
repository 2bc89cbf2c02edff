//! Deleting the copies of a `publish` entry that has been removed.

use fleet_client::found;
use fleet_core::{
    keys::{
        annotation::{COPY_LIMITS, FORCE_DETACH_UNTIL},
        label,
    },
    minted::Minted,
    rules,
};
use fleet_tools::{
    Cluster, Tool,
    argocd::{
        ArgoCopy, Limits,
        origin::{is_imported, is_made_from},
        secret::store_config,
    },
    copies::{
        CopyRecords, Format,
        marks::{self, cluster_of, other_registry},
        team,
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
    error::{Context, Error, Result},
    guard,
    registry::Registry,
    session::Session,
    token::{self, Claim},
};

/// What became of one copy.
pub enum Pruned {
    Deleted,
    InUse(Vec<Use>),
    /// It is not ours to delete.
    Imported,
    /// It was imported, and is Argo CD's own again.
    HandedBack,
}

#[derive(Clone, Copy, Default)]
pub struct PruneOptions {
    /// Delete the copies that are in use too.
    pub force: bool,
    /// Make each imported Secret Argo CD's own again.
    pub hands_back: bool,
    pub dry_run: DryRun,
}

/// Gives each copy's name and outcome.
pub async fn prune(
    registry: &Registry,
    entry: &Publish,
    PruneOptions {
        force,
        hands_back,
        dry_run,
    }: PruneOptions,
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
            .and_then(|it| it.on_copy_alone(cluster));
        let outcome = if is_imported(&copy) {
            // A team's token would end within a day, now that nothing renews it.
            if hands_back || team::renew_at(&copy).is_some() {
                if !dry_run.is_on() {
                    hand_back(registry, &secrets, copy.clone(), force).await?;
                }
                Pruned::HandedBack
            } else {
                Pruned::Imported
            }
        } else {
            let uses = if force {
                Vec::new()
            } else {
                uses.map_err(|unknown| rules::usage_unknown(cluster, &unknown))?
            };
            if !uses.is_empty() {
                Pruned::InUse(uses)
            } else {
                if !dry_run.is_on() {
                    delete(registry, &secrets, entry.kind, copy.clone(), force).await?;
                }
                Pruned::Deleted
            }
        };
        outcomes.push((copy.name_any(), outcome));
    }
    Ok(outcomes)
}

async fn delete(
    registry: &Registry,
    secrets: &Api<Secret>,
    kind: Tool,
    mut copy: Secret,
    force: bool,
) -> Result<()> {
    // The limits must be on record before the copy goes, and its absence only after.
    record(registry, kind, &copy, true).await?;
    if force {
        (copy.annotations_mut()).insert(FORCE_DETACH_UNTIL.into(), guard::force_until());
        copy = replace(secrets, &copy).await?;
    }
    let deleted = secrets
        .delete(&copy.name_any(), &fleet_client::unchanged(&copy.metadata))
        .await;
    if_unchanged(found(deleted))?.ok_or(Error::Conflict)?;
    record(registry, kind, &copy, false).await
}

async fn replace(secrets: &Api<Secret>, copy: &Secret) -> Result<Secret> {
    let replaced = secrets
        .replace(&copy.name_any(), &DryRun::Off.post(), copy)
        .await;
    if_unchanged(replaced)?.ok_or(Error::Conflict)
}

/// Leaves Argo CD with a credential that lasts. If that is a minted token, a mark on the member keeps
/// every rotation and detach from revoking it. Only `force` goes on without that mark.
async fn hand_back(
    registry: &Registry,
    secrets: &Api<Secret>,
    mut copy: Secret,
    force: bool,
) -> Result<()> {
    let before = copy.clone();
    if team::renew_at(&copy).is_some() {
        let cluster = registry
            .cluster(cluster_of(&copy).unwrap_or_default())
            .await?;
        let connection = ArgoCopy
            .express(&cluster)
            .map_err(|it| Error::CopiesUnknown(it.to_string()))?;
        store_config(&mut copy, &connection);
        team::mark(&mut copy, None);
    }
    if let Some(held) = ArgoCopy.connection(&copy)
        && let Some(minted) = Minted::of_credential(&held.credential)
    {
        let member = Session::new(&held, &registry.options.member_client)?.client;
        let marked =
            match token::claim(&member, &minted, Some("argocd"), None, registry.deadline()).await {
                Ok(Claim::Written) => Ok(()),
                Ok(Claim::Forbidden(error)) | Err(error) => Err(error),
            };
        if !force {
            marked.context(format!(
                "cannot keep the token in {} from being revoked",
                copy.name_any()
            ))?;
        }
    }
    marks::disown(&mut copy);
    // Another entry's hook may still cover the namespace, and would take this for a removal.
    (copy.annotations_mut()).insert(FORCE_DETACH_UNTIL.into(), guard::force_until());
    let mut copy = replace(secrets, &copy).await?;
    copy.annotations_mut().remove(FORCE_DETACH_UNTIL);
    replace(secrets, &copy).await?;
    record(registry, Tool::ArgoCd, &before, false).await
}

/// The clusters whose member may have a team account for that entry.
pub async fn with_accounts(
    registry: &Registry,
    kind: Tool,
    namespace: &str,
) -> Result<Vec<Cluster>> {
    let mut clusters = registry.clusters(None).await?;
    clusters.retain(|it| CopyRecords::of(it).is_ok_and(|all| all.get(kind, namespace).account));
    Ok(clusters)
}

/// Removes one of those accounts, and takes it off the record.
pub async fn remove_account(
    registry: &Registry,
    cluster: Cluster,
    kind: Tool,
    namespace: &str,
) -> Result<()> {
    crate::team::remove(registry, &cluster, kind, namespace).await?;
    let forget = || async {
        let cluster = registry.reread(&cluster).await?;
        let mut records = CopyRecords::of(&cluster).unwrap_or_default();
        records.entry(kind, namespace).account = false;
        super::record(registry, cluster, &records).await
    };
    token::until_uncontested(forget).await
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
    (edit::edit(registry, cluster, &Changes::new(), &changes, DryRun::Off).await).map(drop)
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
