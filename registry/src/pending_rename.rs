//! A rename that is under way or was cut off, as any other operation on its cluster finds it.
//!
//! A rename marks the old Secret before it fills the new one. So an operation that finds no mark,
//! and writes on condition that the Secret is unchanged, cannot be overtaken by a copy.

use fleet_core::{ClusterName, keys::annotation, secret::SecretView};
use fleet_tools::Cluster;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api,
    dry_run::DryRun,
    error::{Error, Result},
    registry::{Deletion, Registry},
    reservation::Reservation,
};

/// One cluster under both its names.
pub(crate) struct Twins {
    pub old: Secret,
    pub new: Secret,
}

impl Twins {
    /// Whether deleting the old one would lose something. Only an edit by another tool leads there.
    pub fn have_diverged(&self) -> bool {
        self.old.data != self.new.data || self.old.labels() != self.new.labels()
    }

    pub fn to_error(&self) -> Error {
        let (old, new) = (self.old.name_any(), self.new.name_any());
        if self.have_diverged() {
            Error::Diverged { old, new }
        } else {
            Error::HalfRenamed { old, new }
        }
    }
}

/// Stops a rename of `secret` that has copied nothing yet, and gives the twins of one that has.
pub(crate) async fn stop_or_find(
    registry: &Registry,
    secret: &Secret,
    dry_run: DryRun,
) -> Result<Option<Twins>> {
    if secret.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    if let Some(old) = referenced(registry, secret, annotation::RENAMED_FROM).await?
        && SecretView::from(&old).is_cluster()
    {
        let new = secret.clone();
        return Ok(Some(Twins { old, new }));
    }
    let Some(target) = referenced(registry, secret, annotation::RENAMING_TO).await? else {
        return Ok(None);
    };
    match Reservation::try_from(target) {
        Err(new) if SecretView::from(&*new).is_cluster() => Ok(Some(Twins {
            old: secret.clone(),
            new: *new,
        })),
        Ok(reserved)
            if !dry_run.is_on() && registry.cancel(&reserved).await? == Deletion::Stale =>
        {
            Err(Error::Conflict)
        }
        _ => Ok(None),
    }
}

/// Call before changing a cluster Secret, on condition that it is still as it was read.
pub(crate) async fn stop_or_refuse(
    registry: &Registry,
    secret: &Secret,
    dry_run: DryRun,
) -> Result<()> {
    let twins = stop_or_find(registry, secret, dry_run).await?;
    twins.map_or(Ok(()), |twins| Err(twins.to_error()))
}

/// What a rename that was stopped leaves on the old Secret.
pub(crate) const MARKS: [&str; 2] = [annotation::RENAMING_TO, annotation::FENCE];

/// After [`stop_or_refuse`], takes the [`MARKS`] off a Secret that is about to be replaced.
pub(crate) fn unmark(secret: &mut Secret) {
    if let Some(annotations) = &mut secret.metadata.annotations {
        annotations.retain(|key, _| !MARKS.contains(&key.as_str()));
    }
}

/// Takes the [`MARKS`] off a cluster whose rename has ended. They do no harm then, and the next edit
/// removes them too, so a failure is not reported.
pub(crate) async fn tidy(registry: &Registry, name: &str) {
    let attempt = async {
        let mut cluster = registry.cluster(name).await?;
        let Cluster::Secret(secret) = &cluster else {
            return Ok(());
        };
        if !MARKS.iter().any(|key| cluster.annotation(key).is_some()) {
            return Ok(());
        }
        for key in [annotation::RENAMING_TO, annotation::RENAMED_FROM] {
            if referenced(registry, secret, key).await?.is_some() {
                return Ok(());
            }
        }
        let changes =
            json!({"annotations": {annotation::RENAMING_TO: null, annotation::FENCE: null}});
        registry.patch(&mut cluster, changes, DryRun::Off).await
    };
    let _: Result<()> = registry.deadline().run(attempt).await;
}

/// `source` under its new name, to be written over the object that `over` belongs to.
pub(crate) fn copy_of(source: &Secret, name: &ClusterName, over: &ObjectMeta) -> Secret {
    let mut annotations = source.annotations().clone();
    for key in [
        annotation::LAST_APPLIED,
        annotation::CREATED_BY,
        annotation::FORCE_DETACH_UNTIL,
    ] {
        annotations.remove(key);
    }
    annotations.insert(
        annotation::RENAMED_FROM.to_owned(),
        api::reference(&source.metadata),
    );
    if let Some(uid) = source.uid() {
        (annotations.entry(annotation::FIRST_UID.to_owned())).or_insert(uid);
    }
    let metadata = ObjectMeta {
        name: Some(name.to_string()),
        uid: over.uid.clone(),
        resource_version: over.resource_version.clone(),
        labels: source.metadata.labels.clone(),
        annotations: Some(annotations),
        owner_references: source.metadata.owner_references.clone(),
        ..ObjectMeta::default()
    };
    let mut copy = Secret {
        metadata,
        ..source.clone()
    };
    unmark(&mut copy);
    copy
}

/// Changes the version of a twin that is to stay, so that nobody's pending delete of it succeeds.
///
/// Call it after reading the twin that is to go, and delete that one on condition that it is
/// unchanged. Of two operations that each keep another twin, one must then fail.
pub(crate) async fn fence(registry: &Registry, twin: &mut Cluster) -> Result<()> {
    let changes = json!({"annotations": {annotation::FENCE: twin.metadata().resource_version}});
    registry.patch(twin, changes, DryRun::Off).await
}

/// The Secret that an annotation names by name and UID, unless it has been deleted.
async fn referenced(registry: &Registry, secret: &Secret, key: &str) -> Result<Option<Secret>> {
    let reference = SecretView::from(secret).annotation(key).unwrap_or_default();
    let Ok(name) = api::referenced_name(reference).parse() else {
        return Ok(None);
    };
    Ok(registry.secret(&name).await?.filter(|other| {
        api::reference(&other.metadata) == reference && other.metadata.deletion_timestamp.is_none()
    }))
}
