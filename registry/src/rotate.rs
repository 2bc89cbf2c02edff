//! Replacing a token that a join minted: make, prove, swap, then revoke.

mod leak;
mod token;

use fleet_client::probe;
use fleet_core::{
    Connection,
    login::Access,
    minted::Minted,
    secret::{self, Contents, SecretView},
};
use fleet_tools::Cluster;

use crate::{
    api::Revision,
    dry_run::DryRun,
    error::{Error, Result},
    health, pending_rename,
    registry::Registry,
    session::Session,
    token::{Account, AccountNames, Grant, Order, Replacement},
};

pub(crate) use self::token::{other_writer, other_writers};
pub use self::{
    leak::{Beyond, end_leak},
    token::TokenInfo,
};
pub use crate::token::EarlierToken;

/// Works on the member with the stored token, unless `admin` gives another login there.
pub async fn rotate(
    registry: &Registry,
    cluster: &Cluster,
    admin: Option<&Access>,
    dry_run: DryRun,
) -> Result<()> {
    let mut cluster = cluster.clone();
    loop {
        let outcome = attempt(registry, &cluster, admin, dry_run).await;
        let Cluster::Secret(read) = &cluster else {
            return outcome;
        };
        match health::overtook(registry, Some(read), &outcome).await {
            Some(now) => cluster = now.into(),
            None => return outcome,
        }
    }
}

async fn attempt(
    registry: &Registry,
    cluster: &Cluster,
    admin: Option<&Access>,
    dry_run: DryRun,
) -> Result<()> {
    let deadline = registry.deadline();
    let Cluster::Secret(stored) = cluster else {
        return Err(Error::OcmRenewsItself);
    };
    if cluster.is_terminating() {
        return Err(Error::NameBeingDetached);
    }
    if stored.immutable == Some(true) {
        return Err(Error::Immutable);
    }
    let view = SecretView::from(&**stored);
    let (Some(current), Contents::Direct(Connection { server, .. })) =
        (Minted::of(view), view.contents()?)
    else {
        return Err(Error::NotMinted);
    };
    let session = deadline.run(sign_in(registry, cluster, admin)).await?;
    deadline
        .run(pending_rename::stop_or_refuse(registry, stored, dry_run))
        .await?;
    if dry_run.is_on() {
        let rehearse = async {
            probe::authenticate(&session.client).await?;
            registry.replace(stored, dry_run).await.map(drop)
        };
        return deadline.run(rehearse).await;
    }

    let names = deadline.run(AccountNames::of(registry)).await?;
    let account = names.account_for(Some(view), None);
    let blame = |cause| blame_stored(cause, admin);
    // A token restored from another hub's backup gives way to an own account with the same role.
    let role = if account == current.account_ref() {
        None
    } else {
        let lender = Account::on(&session.client, &current.account_ref());
        Some(deadline.run(lender.role()).await.map_err(blame)?)
    };
    let order = Order {
        cluster: view.name,
        account: &account,
        grant: role.as_deref().map(|cluster_role| Grant {
            cluster_role,
            is_explicit: true,
            is_asked_for: false,
        }),
        current: Some(&current),
        borrower: names.borrower_of(view),
        revision: Revision::of(&stored.metadata),
    };
    let (replacement, credential) = Replacement::mint(registry, session, order, deadline)
        .await
        .map_err(blame)?;

    let mut swapped = (**stored).clone();
    secret::store(&mut swapped, &Connection { server, credential });
    AccountNames::stamp(&mut swapped, &account.name, replacement.role());
    pending_rename::unmark(&mut swapped);
    let written = deadline.run(registry.replace(&swapped, dry_run)).await;
    replacement
        .finish(
            written
                .map(drop)
                .map_err(|error| error.of_storing("the new token")),
        )
        .await
}

/// Whether the cluster's token was minted for this registry, and not restored from another's.
pub async fn was_minted_for_this_hub(registry: &Registry, cluster: &Cluster) -> Result<bool> {
    let names = registry.deadline().run(AccountNames::of(registry)).await?;
    let stored = cluster.secret();
    Ok(stored.is_some_and(|it| Minted::of(it).is_some_and(|token| names.owns(it, &token))))
}

/// Looks on the member for the token that the cluster had before its current one. That token is
/// still valid if the rotation was interrupted, or if a copy did not get the new token in time.
pub async fn find_earlier_token<'a>(
    registry: &'a Registry,
    cluster: &'a Cluster,
    admin: Option<&Access>,
) -> Result<Option<EarlierToken<'a>>> {
    let current = cluster.secret().and_then(Minted::of);
    let current = current.ok_or(Error::NotMinted)?;
    let look = async {
        let session = sign_in(registry, cluster, admin).await?;
        EarlierToken::find(registry, session, cluster.name(), current).await
    };
    let found = registry.deadline().run(look).await;
    found.map_err(|cause| blame_stored(cause, admin))
}

/// The stored address may be one that only the hub can reach, so `admin` brings its own.
async fn sign_in(
    registry: &Registry,
    cluster: &Cluster,
    admin: Option<&Access>,
) -> Result<Session> {
    match admin {
        Some(admin) => Session::checked(registry, admin, cluster).await,
        None => Session::stored(registry, cluster),
    }
}

fn blame_stored(cause: Error, admin: Option<&Access>) -> Error {
    match admin {
        None if cause.has_code(401) || cause.has_code(403) => {
            Error::StoredCredentialRefused(cause.into())
        }
        _ => cause,
    }
}
