//! Ending an account with all its tokens, whatever copies, backups and other hubs hold them.
//!
//! Only this hub's own clusters are spared. The order of the reads is that of a detach, so a rival's
//! token is either seen here, or makes a conditional write fail.

use fleet_client::found;
use fleet_core::{keys::annotation::LEAKED_AT, minted::AccountRef};
use jiff::Timestamp;
use serde_json::json;

use super::account::Account;
use crate::{
    dry_run::DryRun,
    error::{Error, Result},
    registry::Registry,
    reservation::Reservation,
    session::Session,
};

pub enum Ended {
    Done,
    /// Nothing was ended, since these clusters hold tokens of the account.
    HeldBy(Vec<String>),
}

/// Fails with [`Error::Conflict`] if it has to be tried again.
pub async fn end_account(
    registry: &Registry,
    session: &Session,
    account: &AccountRef,
) -> Result<Ended> {
    let account = Account::on(&session.client, account);
    let Some(seen) = found(account.metadata().await)? else {
        return Ok(Ended::Done);
    };
    let tokens = account.list_tokens().await?;
    let hub = registry.snapshot().await?.ok_or(Error::MayNotList)?;
    let holders = hub.users_of(seen.uid.as_deref().unwrap_or_default());
    let holders = Vec::from_iter(holders.map(str::to_owned));
    if !holders.is_empty() {
        return Ok(Ended::HeldBy(holders));
    }
    if let Some(name) = tokens.iter().find_map(|token| token.pending_on(&hub)) {
        stop_pending_write(registry, name).await?;
        return Err(Error::Conflict);
    }
    for token in &tokens {
        account.revoke(token).await?;
    }
    account.remove(&seen).await?;
    account.delete(&seen).await?;
    Ok(Ended::Done)
}

/// Changes the version of the Secret on which another command may be about to store a token.
async fn stop_pending_write(registry: &Registry, name: &str) -> Result<()> {
    match registry
        .secret(&name.parse()?)
        .await?
        .map(Reservation::try_from)
    {
        Some(Ok(reservation)) => registry.cancel(&reservation).await.map(drop),
        Some(Err(cluster)) => {
            let changes = json!({"annotations": {LEAKED_AT: Timestamp::now().to_string()}});
            registry
                .patch(&mut (*cluster).into(), changes, DryRun::Off)
                .await
        }
        None => Ok(()),
    }
}
