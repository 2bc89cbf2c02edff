//! Taking a cluster Secret off the hub, and afterwards its token off the member.

use std::collections::BTreeMap;

use fleet_core::{keys::annotation::IMPORTED_FROM, login::Access, minted::Minted};
use fleet_tools::{Cluster, copies::CopyRecords};
use kube::ResourceExt;

use crate::{
    copies::strays,
    dry_run::DryRun,
    endpoint::require_encrypted,
    error::{Error, Result},
    guard, pending_rename,
    progress::Notice,
    registry::{Deletion, Registry},
    reservation::Reservation,
    session::Session,
    team::{self, Owner},
    token::{self, AccountNames, OtherNames},
};

pub use crate::token::{Forgotten, Revoked};

/// What a detach did on the hub.
pub enum Detached {
    /// The credential is not one that a join minted, and stays valid.
    Gone,
    /// Pass this on to [`release`].
    GoneWithToken(Box<Departed>),
    /// A finalizer holds the Secret.
    Terminating,
}

/// A cluster that has left the hub, and the token that a join minted for it.
pub struct Departed {
    pub cluster: Cluster,
    pub minted: Minted,
}

/// What became of a departed cluster's token.
pub enum Released {
    Own(Revoked),
    /// It is in another hub's account, and stays valid.
    Foreign,
}

#[derive(Clone, Copy, Default)]
pub struct DetachOptions {
    /// Detach it though it is in use, or nobody can tell.
    pub force: bool,
    /// It was chosen by its labels, so it stays if those have changed since.
    pub by_labels: bool,
    /// Its token is not going to be revoked.
    pub keeps_credential: bool,
    pub dry_run: DryRun,
}

/// What to do if the Secret has been written since it was read.
#[derive(Clone, Copy, PartialEq)]
enum IfChanged {
    Reread,
    Fail,
}

/// Deletes the cluster's Secret.
pub async fn detach(
    registry: &Registry,
    cluster: Cluster,
    options: DetachOptions,
) -> Result<Detached> {
    run(registry, cluster, options, IfChanged::Reread).await
}

/// Deletes just this version of the Secret, and never by force. Any other is [`Error::Conflict`].
pub async fn detach_unchanged(registry: &Registry, cluster: Cluster) -> Result<Detached> {
    run(registry, cluster, DetachOptions::default(), IfChanged::Fail).await
}

async fn run(
    registry: &Registry,
    mut cluster: Cluster,
    options: DetachOptions,
    if_changed: IfChanged,
) -> Result<Detached> {
    let DetachOptions {
        by_labels, dry_run, ..
    } = options;
    let attempts = async {
        loop {
            match delete(registry, &mut cluster, options).await {
                Ok(Deletion::Gone) => return Ok(Detached::Gone),
                Ok(Deletion::Terminating) => return Ok(Detached::Terminating),
                // The token that is to be revoked may be another by now.
                Ok(Deletion::Stale) | Err(Error::Conflict) => {
                    if if_changed == IfChanged::Fail {
                        return Err(Error::Conflict);
                    }
                    let now = registry.reread(&cluster).await?;
                    if by_labels && now.labels() != cluster.labels() {
                        return Err(Error::Relabelled);
                    }
                    // Who uses it was read before an import brought Argo CD's Applications.
                    let imports = |it: &Cluster| it.annotation(IMPORTED_FROM).map(str::to_owned);
                    if !options.force && imports(&now) != imports(&cluster) {
                        return Err(Error::Conflict);
                    }
                    cluster = now;
                }
                Err(error) => return Err(error),
            }
        }
    };
    let detached = match registry.deadline().run(attempts).await {
        Err(cause) if cause.is_unanswered() && !dry_run.is_on() => {
            return Err(cause.context("it may or may not have left the hub, so run this again"));
        }
        other => other?,
    };
    Ok(match (detached, cluster.secret().and_then(Minted::of)) {
        (Detached::Gone, Some(minted)) if !dry_run.is_on() => {
            Detached::GoneWithToken(Departed { cluster, minted }.into())
        }
        (other, _) => other,
    })
}

async fn delete(
    registry: &Registry,
    cluster: &mut Cluster,
    options: DetachOptions,
) -> Result<Deletion> {
    let DetachOptions { force, dry_run, .. } = options;
    guard::refuse_if_protected(cluster)?;
    let mut twin = twin_that_stays(registry, cluster, force, dry_run).await?;
    if force {
        guard::lift_in_use_rule(registry, cluster, dry_run).await?;
    } else {
        if twin.is_none() {
            let is_minted = cluster.secret().and_then(Minted::of).is_some();
            let revokes = is_minted && !options.keeps_credential;
            crate::import::require_followed(registry, cluster, revokes).await?;
            strays::require_unused(registry, cluster, revokes).await?;
        }
        guard::refuse_if_in_use(registry, cluster.name(), dry_run).await?;
    }
    match &mut twin {
        _ if dry_run.is_on() => {}
        Some(twin) => pending_rename::fence(registry, twin).await?,
        None if options.keeps_credential => {}
        None => announce(registry, cluster).await?,
    }
    // A dry run cannot store the override, so the hub would refuse the delete.
    let mode = if force && dry_run.is_on() {
        DryRun::Client
    } else {
        dry_run
    };
    let deletion = registry.delete_unchanged(cluster, mode).await?;
    if let Some(twin) = twin.filter(|_| deletion != Deletion::Stale) {
        registry.report(cluster.name(), Notice::TwinStays(twin.name()));
        if !dry_run.is_on() {
            pending_rename::tidy(registry, twin.name()).await;
        }
    }
    Ok(deletion)
}

/// Detaching one name of a half-done rename leaves the member in the fleet, so it is refused while
/// a rename can settle the matter. None can if the two differ, or if both are in use.
async fn twin_that_stays(
    registry: &Registry,
    cluster: &Cluster,
    force: bool,
    dry_run: DryRun,
) -> Result<Option<Cluster>> {
    let Cluster::Secret(secret) = cluster else {
        return Ok(None);
    };
    match pending_rename::stop_or_find(registry, secret, dry_run).await? {
        None => Ok(None),
        Some(twins) if !(force || twins.have_diverged()) => Err(twins.to_error()),
        Some(twins) if twins.new.name_any() == cluster.name() => Ok(Some(twins.old.into())),
        Some(twins) => Ok(Some(twins.new.into())),
    }
}

/// Tells what could be removed from the member by hand without harm to another cluster.
async fn announce(registry: &Registry, cluster: &Cluster) -> Result<()> {
    let Some((secret, minted)) = cluster
        .secret()
        .and_then(|secret| Some((secret, Minted::of(secret)?)))
    else {
        return Ok(());
    };
    if !AccountNames::of(registry).await?.owns(secret, &minted) {
        return Ok(());
    }
    let (hub, uid) = (
        registry.earlier_snapshot().await.ok().flatten(),
        &minted.account_uid,
    );
    let is_other = |name: &str| name != cluster.name();
    if hub
        .as_ref()
        .is_some_and(|hub| hub.holders_of(uid, &minted.secret).any(is_other))
    {
        return Ok(());
    }
    // A command to revoke the token is bad advice beside a refusal, so that is heard first.
    if guard::webhook_enforces(registry).await? {
        registry.delete_unchanged(cluster, DryRun::Server).await?;
    }
    let is_last_of_account = hub.is_some_and(|hub| !hub.users_of(uid).any(is_other));
    registry.report(
        cluster.name(),
        Notice::AboutToDetach {
            minted: &minted,
            is_last_of_account,
        },
    );
    Ok(())
}

/// Deletes the reservation that a join or rename has left under this name, and gives it.
pub async fn cancel_reservation(
    registry: &Registry,
    name: &str,
    dry_run: DryRun,
) -> Result<Option<Reservation>> {
    let secret = registry.secret(&name.parse()?).await?;
    let Some(Ok(reservation)) = secret.map(Reservation::try_from) else {
        return Ok(None);
    };
    if dry_run.is_on() {
        return Ok(Some(reservation));
    }
    match registry.cancel(&reservation).await? {
        Deletion::Gone => Ok(Some(reservation)),
        Deletion::Terminating => Err(Error::NameBeingDetached),
        Deletion::Stale => Err(Error::Conflict),
    }
}

/// Groups clusters for [`release`]. Call it after every delete of a batch, so that clusters that
/// shared an account do not keep it for each other.
pub fn by_account(departed: impl IntoIterator<Item = Departed>) -> Vec<Vec<Departed>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for one in departed {
        groups
            .entry(one.minted.account_uid.clone())
            .or_default()
            .push(one);
    }
    groups.into_values().collect()
}

/// Revokes the tokens of clusters that had one account, and removes the account if nothing else
/// needs it. Works with their own tokens, unless `admin` gives another login on the member. Gives
/// an outcome for each.
pub async fn release(
    registry: &Registry,
    group: &[Departed],
    admin: Option<&Access>,
) -> Result<Vec<Released>> {
    let mut outcome = Ok(Vec::new());
    // The Secrets are gone from the hub, so this is the last chance to use their credentials.
    for Departed { cluster, .. } in group {
        let attempt = async {
            let session = match admin {
                Some(admin) => {
                    Session::checked(registry, admin, cluster)
                        .await
                        .or_else(|error| {
                            registry.report(cluster.name(), Notice::TryingStoredCredential(&error));
                            Session::stored(registry, cluster)
                        })?
                }
                None => Session::stored(registry, cluster)?,
            };
            release_through(registry, &session, group).await
        };
        outcome = registry.deadline().run(attempt).await;
        if !outcome.as_ref().is_err_and(|error| error.has_code(401)) {
            break;
        }
    }
    outcome
}

/// [`release`] for a name that the hub no longer has, so that only `admin` can reach its member.
pub async fn release_forgotten(
    registry: &Registry,
    name: &str,
    admin: &Access,
    options: DetachOptions,
) -> Result<Forgotten> {
    require_encrypted(&admin.server, None)?;
    let revoke = async {
        let session = Session::sign_in(admin, &registry.options.member_client).await?;
        if let Some(hub) = registry
            .snapshot()
            .await?
            .filter(|_| !options.dry_run.is_on())
        {
            let ours = AccountNames::of(registry).await?.borrower();
            let has_left =
                |it: Owner<'_>| it.registry == ours && !hub.first_uids.contains(it.cluster);
            team::remove_if(&session.client, has_left).await?;
        }
        token::revoke_forgotten(registry, &session, name, options).await
    };
    registry.deadline().run(revoke).await
}

async fn release_through(
    registry: &Registry,
    session: &Session,
    group: &[Departed],
) -> Result<Vec<Released>> {
    let names = AccountNames::of(registry).await?;
    // The token that may remove the teams' accounts is about to be revoked.
    let has_teams = |one: &&Departed| {
        CopyRecords::of(&one.cluster).is_ok_and(|it| it.accounts().next().is_some())
    };
    let leaving = Vec::from_iter(
        group
            .iter()
            .filter(has_teams)
            .filter_map(|one| one.cluster.first_uid()),
    );
    if !leaving.is_empty()
        && let Some(hub) = registry.snapshot().await?
    {
        let has_left =
            |it: Owner<'_>| leaving.contains(&it.cluster) && !hub.first_uids.contains(it.cluster);
        team::remove_if(&session.client, has_left).await?;
    }
    let is_own = |one: &Departed| {
        one.cluster
            .secret()
            .is_some_and(|secret| names.owns(secret, &one.minted))
    };
    if group.iter().any(is_own) {
        let departed: Vec<_> = group
            .iter()
            .map(|one| (one.cluster.name(), &one.minted))
            .collect();
        let revoked =
            token::revoke_departed(registry, session, &departed, OtherNames::Revoke).await?;
        return Ok(revoked.into_iter().map(Released::Own).collect());
    }
    for one in group {
        token::return_borrowed(registry, &session.client, &one.minted, &names.borrower()).await?;
    }
    Ok(group.iter().map(|_| Released::Foreign).collect())
}
