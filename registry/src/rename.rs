//! Giving a cluster another name, in four writes:
//!
//! 1. reserve the new name;
//! 2. mark the old Secret with that reservation, so that other operations see the rename;
//! 3. fill the reservation with a copy;
//! 4. delete the old Secret.
//!
//! Each is conditional on the version last seen. A second run writes to the copy that it finds
//! before it does step 4, so that the first can no longer take the copy back.

use fleet_core::{ClusterName, keys::annotation, rules, secret::SecretView};
use fleet_tools::Cluster;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api,
    copies::strays,
    deadline::Deadline,
    dry_run::DryRun,
    error::{Error, Result},
    guard, health,
    pending_rename::{self, Twins, copy_of},
    registry::{Deletion, Registry},
    reservation::{Purpose, Reservation},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renamed {
    Done,
    /// The old name was gone already, and the new one is its copy.
    Earlier,
    /// A finalizer still holds the old Secret.
    OldTerminating,
}

/// What has the new name.
enum NewName {
    /// Nothing, or only a reservation.
    Free(Option<Reservation>),
    /// The other half of a half-done rename: its copy, or its original if this run undoes it.
    Copy(Box<Secret>),
}

struct Rename<'a> {
    registry: &'a Registry,
    source: Secret,
    name: ClusterName,
    deadline: Deadline,
    /// A user who may only create and delete copies the Secret outright, and no rival sees that coming.
    may_update: bool,
}

pub async fn rename(registry: &Registry, old: &str, new: &str, dry_run: DryRun) -> Result<Renamed> {
    loop {
        let mut read = None;
        let outcome = attempt(registry, old, new, dry_run, &mut read).await;
        if health::overtook(registry, read.as_ref(), &outcome)
            .await
            .is_none()
        {
            return outcome;
        }
    }
}

/// Keeps in `read` the old Secret as it was found.
async fn attempt(
    registry: &Registry,
    old: &str,
    new: &str,
    dry_run: DryRun,
    read: &mut Option<Secret>,
) -> Result<Renamed> {
    let (deadline, name): (_, ClusterName) = (registry.deadline(), new.parse()?);
    rules::reserved_name(new, &registry.settings.policy)?;
    // The old one first: if it is gone, the copy that is read next is final.
    let found = deadline.run(registry.cluster(old)).await;
    let taken = deadline.run(registry.secret(&name)).await?;
    let source = match found {
        Ok(Cluster::Secret(secret)) if !SecretView::from(&*secret).belongs_to_gateway_addon() => {
            *secret
        }
        Ok(_) => return Err(Error::OcmKeepsItsName),
        Err(missing @ Error::NoSuchCluster { .. }) => {
            let earlier = after_an_earlier_run(registry, old, taken, missing, dry_run);
            return deadline.run(earlier).await;
        }
        Err(error) => return Err(error),
    };
    *read = Some(source.clone());
    let rename = Rename {
        registry,
        source,
        name,
        deadline,
        may_update: deadline.run(registry.may_update()).await?,
    };
    let new_name = deadline.run(rename.check(taken, dry_run)).await?;
    match new_name {
        _ if dry_run.is_on() => Ok(Renamed::Done),
        NewName::Copy(_) if rename.source.metadata.deletion_timestamp.is_some() => {
            Ok(Renamed::OldTerminating)
        }
        NewName::Copy(copy) => {
            let adopted = deadline.run(rename.adopt(*copy)).await;
            pending_rename::tidy(registry, if adopted.is_ok() { new } else { old }).await;
            adopted
        }
        NewName::Free(earlier) => rename.start(earlier).await,
    }
}

fn is_copy_of(copy: &Secret, original: &Secret) -> bool {
    copy.annotations().get(annotation::RENAMED_FROM) == Some(&api::reference(&original.metadata))
}

/// The old name is gone. That is success if the new one is its copy.
async fn after_an_earlier_run(
    registry: &Registry,
    old: &str,
    taken: Option<Secret>,
    missing: Error,
    dry_run: DryRun,
) -> Result<Renamed> {
    match taken.map(Reservation::try_from) {
        Some(Ok(left)) if left.purpose() == (Purpose::Rename { from: old }) && !dry_run.is_on() => {
            registry.cancel(&left).await?;
        }
        Some(Err(copy)) => {
            let copy = SecretView::from(&*copy);
            let origin = copy.annotation(annotation::RENAMED_FROM);
            if copy.is_cluster() && origin.map(api::referenced_name) == Some(old) {
                return Ok(Renamed::Earlier);
            }
        }
        _ => {}
    }
    Err(missing)
}

impl Rename<'_> {
    /// Fails early for whatever would refuse the rename, while there is no copy to remove again.
    async fn check(&self, taken: Option<Secret>, dry_run: DryRun) -> Result<NewName> {
        let Self {
            registry,
            source,
            name,
            ..
        } = self;
        guard::refuse_if_protected(&source.clone().into())?;
        let new_name = match taken.map(Reservation::try_from).transpose() {
            Ok(earlier) if registry.managed_cluster(name).await?.is_none() => {
                if source.metadata.deletion_timestamp.is_some() {
                    return Err(Error::NameBeingDetached);
                }
                pending_rename::stop_or_refuse(registry, source, dry_run).await?;
                let copy = copy_of(source, name, &ObjectMeta::default());
                rules::credential_label((&copy).into(), &registry.settings.policy)?;
                if dry_run.is_on() && earlier.is_none() {
                    registry.create(&copy, dry_run).await?;
                }
                NewName::Free(earlier)
            }
            Err(copy)
                if (is_copy_of(&copy, source) || is_copy_of(source, &copy))
                    && SecretView::from(&*copy).is_cluster()
                    && copy.metadata.deletion_timestamp.is_none() =>
            {
                let twins = Twins {
                    old: source.clone(),
                    new: *copy,
                };
                if twins.have_diverged() {
                    return Err(twins.to_error());
                }
                NewName::Copy(twins.new.into())
            }
            _ => return Err(Error::NewNameTaken(name.to_string())),
        };
        strays::require_unused(registry, &source.clone().into(), false).await?;
        guard::refuse_if_in_use(registry, &source.name_any(), dry_run).await?;
        let rehearsal = if dry_run.is_on() {
            dry_run
        } else {
            DryRun::Server
        };
        registry.delete(&source.clone().into(), rehearsal).await?;
        Ok(new_name)
    }

    async fn start(&self, earlier: Option<Reservation>) -> Result<Renamed> {
        let (registry, deadline) = (self.registry, self.deadline);
        let mut ours = None;
        let cause = match deadline.run(self.copy_and_delete(earlier, &mut ours)).await {
            Err(cause) => cause,
            renamed => return renamed,
        };
        Err(match ours {
            // Unless the old Secret certainly stands, the copy may be the only credential left.
            _ if cause.is_unanswered() => cause.of_storing("the rename"),
            // Whoever changed the old Secret may be about to delete it.
            Some(_) if matches!(cause, Error::HalfRenamed { .. } | Error::Diverged { .. }) => cause,
            Some(ours) => {
                let undone = deadline.renewed().run(self.take_back(ours)).await;
                pending_rename::tidy(registry, &self.source.name_any()).await;
                cause.after_undoing(undone)
            }
            None => cause,
        })
    }

    /// Keeps in `ours` what this run has stored under the new name.
    async fn copy_and_delete(
        &self,
        earlier: Option<Reservation>,
        ours: &mut Option<Secret>,
    ) -> Result<Renamed> {
        let (registry, source, name) = (self.registry, &self.source, &self.name);
        let (marked, copy) = if self.may_update {
            let wanted = Reservation::for_rename(name, source);
            let reserved = ours.insert(
                registry
                    .reserve(&wanted, earlier.as_ref())
                    .await?
                    .secret()
                    .clone(),
            );
            let marked = self.mark(reserved).await?;
            let copy = copy_of(source, name, &reserved.metadata);
            (marked, registry.replace(&copy, DryRun::Off).await?)
        } else {
            let copy = copy_of(source, name, &ObjectMeta::default());
            let copy = registry.create(&copy, DryRun::Off).await?;
            (source.clone().into(), copy.ok_or(Error::Conflict)?)
        };
        let copy = ours.insert(copy);
        match self.delete_source(&marked, copy).await {
            Err(half_done @ (Error::HalfRenamed { .. } | Error::Diverged { .. }))
                if self.may_update =>
            {
                let Ok((source, newer)) = self.copy_again(copy).await else {
                    return Err(half_done);
                };
                *copy = newer;
                let renamed = self.delete_source(&source.into(), copy).await;
                pending_rename::tidy(registry, name.as_str()).await;
                renamed
            }
            outcome => outcome,
        }
    }

    /// After somebody has changed the old Secret, gives it and a new copy. Fails if the copy has
    /// changed too.
    async fn copy_again(&self, copy: &Secret) -> Result<(Secret, Secret)> {
        let source = self.standing(&self.source).await?.ok_or(Error::Conflict)?;
        let mut newer = copy_of(&source, &self.name, &copy.metadata);
        // It must change even if its contents do not, so that a pending delete of it fails.
        let version = copy.resource_version().unwrap_or_default();
        newer
            .annotations_mut()
            .insert(annotation::FENCE.to_owned(), version);
        Ok((source, self.registry.replace(&newer, DryRun::Off).await?))
    }

    /// Finishes or undoes an earlier run. The twin that is to stay may be in use by now, so it is never taken back.
    async fn adopt(&self, copy: Secret) -> Result<Renamed> {
        if self.may_update {
            pending_rename::fence(self.registry, &mut copy.clone().into()).await?;
        }
        self.delete_source(&self.source.clone().into(), &copy).await
    }

    async fn mark(&self, new_name: &Secret) -> Result<Cluster> {
        let changes =
            json!({"annotations": {annotation::RENAMING_TO: api::reference(&new_name.metadata)}});
        let mut marked = self.source.clone().into();
        self.registry
            .patch(&mut marked, changes, DryRun::Off)
            .await?;
        Ok(marked)
    }

    async fn delete_source(&self, marked: &Cluster, copy: &Secret) -> Result<Renamed> {
        match self.registry.delete_unchanged(marked, DryRun::Off).await? {
            Deletion::Gone => Ok(Renamed::Done),
            Deletion::Terminating => Ok(Renamed::OldTerminating),
            // Another run may have finished the work.
            Deletion::Stale => {
                let both = async {
                    Ok((
                        self.standing(&self.source).await?,
                        self.standing(copy).await?,
                    ))
                };
                match both.await.map_err(|cause: Error| Error::Unconfirmed {
                    what: "the rename",
                    cause: cause.into(),
                })? {
                    (None, Some(_)) => Ok(Renamed::Done),
                    (Some(old), Some(new)) => Err(Twins { old, new }.to_error()),
                    (_, None) => Err(Error::Conflict),
                }
            }
        }
    }

    /// Removes this run's reservation or copy, unless another run has written it since.
    async fn take_back(&self, ours: Secret) -> Result<()> {
        let half_done = || Error::HalfRenamed {
            old: self.source.name_any(),
            new: self.name.to_string(),
        };
        if SecretView::from(&ours).is_cluster() && self.standing(&ours).await?.is_some() {
            let source = self.standing(&self.source).await?.ok_or_else(half_done)?;
            if self.may_update {
                pending_rename::fence(self.registry, &mut source.into()).await?;
            }
        }
        self.registry
            .delete_unchanged(&ours.clone().into(), DryRun::Off)
            .await?;
        self.standing(&ours)
            .await?
            .map_or(Ok(()), |_| Err(half_done()))
    }

    /// That Secret as it is now, unless it has been deleted.
    async fn standing(&self, secret: &Secret) -> Result<Option<Secret>> {
        let now = self.registry.secret(&secret.name_any().parse()?).await?;
        Ok(
            now.filter(|now| {
                now.uid() == secret.uid() && now.metadata.deletion_timestamp.is_none()
            }),
        )
    }
}
