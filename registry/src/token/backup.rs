//! Backup tokens: what a backup holds in place of a minted token, since a rotation would revoke that.
//!
//! They are token Secrets of the hub's account, because members cap the life of a requested token.
//! They have a label of their own, so rotations do not count them, and they end with the account.
//! Backups share one for 30 days, and it is kept for 120. So each backup restores for at least 90
//! days, and a member has at most five.

use fleet_client::unchanged;
use fleet_core::{
    keys::{MANAGER, TOKEN_SECRET_TYPE, label::MANAGED_BY},
    minted::Minted,
};
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use serde_json::json;

use super::{
    account::{Account, object},
    record::{ACCOUNT_NAME, ACCOUNT_UID, TokenRecord},
};
use crate::{api::if_unchanged, dry_run::DryRun, error::Result, registry::Registry};

/// A label: the account that a backup token belongs to.
const BACKUP_OF: &str = "kubectl-fleet.dev/backup-of";
/// An annotation: the time from which a backup token may be removed.
const KEEP_UNTIL: &str = "kubectl-fleet.dev/keep-until";
const PROMISED: SignedDuration = SignedDuration::from_hours(90 * 24);
const KEPT: SignedDuration = SignedDuration::from_hours(120 * 24);

/// `None` if the time is damaged, which keeps the token and has no new backup use it.
fn time_left(token: &TokenRecord) -> Option<SignedDuration> {
    let until: Timestamp = token.annotation(KEEP_UNTIL)?.parse().ok()?;
    Some(until.duration_since(Timestamp::now()))
}

/// Removes the backup tokens that are past their time, and gives the others. One that a cluster
/// holds, as after `restore --no-verify`, stays.
pub async fn remove_expired(registry: &Registry, account: &Account) -> Result<Vec<TokenRecord>> {
    let own = ListParams::default().labels(&format!("{BACKUP_OF}={}", account.name));
    let listed = account.tokens.list_metadata(&own).await?.into_iter();
    let (expired, current): (Vec<_>, Vec<_>) = (listed.map(|it| TokenRecord(it.metadata)))
        .partition(|token| time_left(token).is_some_and(|left| left.is_negative()));
    if !expired.is_empty() {
        let hub = registry
            .snapshot_of(super::record::bears_on(&expired))
            .await?;
        for token in expired
            .iter()
            .filter(|it| it.dependent(hub.as_ref()).is_none())
        {
            if_unchanged(
                account
                    .tokens
                    .delete(token.name(), &unchanged(&token.0))
                    .await,
            )?;
        }
    }
    Ok(current)
}

/// The name of a backup token that will last long enough, if the account of `held` has one.
pub async fn find(registry: &Registry, account: &Account, held: &Minted) -> Result<Option<String>> {
    let mut tokens = remove_expired(registry, account).await?.into_iter();
    let lasting = tokens.find(|token| {
        token.annotation(ACCOUNT_UID) == Some(&held.account_uid)
            && time_left(token).is_some_and(|left| left >= PROMISED)
    });
    Ok(lasting.map(|token| token.name().to_owned()))
}

/// Asks the member for a new one, and gives the name of its Secret.
pub async fn create(account: &Account, held: &Minted) -> Result<String> {
    let until = Timestamp::now()
        .saturating_add(KEPT)
        .unwrap_or(Timestamp::MAX);
    let request = object(json!({
        "metadata": {
            "generateName": format!("{}-backup-", account.name),
            "labels": {MANAGED_BY: MANAGER, BACKUP_OF: account.name},
            "annotations": {ACCOUNT_NAME: account.name, ACCOUNT_UID: held.account_uid, KEEP_UNTIL: format!("{until:.0}")},
        },
        "type": TOKEN_SECRET_TYPE,
    }))?;
    let made = account.tokens.create(&DryRun::Off.post(), &request).await?;
    Ok(made.metadata.name.unwrap_or_default())
}
