//! Minted tokens that come back from a backup.
//!
//! Hubs cannot see each other, so one that restores another's token says so on the member. The hub
//! that made it then leaves it valid, until the borrower rotates or detaches.

use std::time::Duration;

use fleet_client::{has_code, probe};
use fleet_core::minted::Minted;
use kube::Client;
use serde_json::json;

use super::{
    account::Account,
    record::{self, HELD_BY, TokenRecord},
};
use crate::{
    api::{Revision, optional},
    deadline::Deadline,
    error::{Error, Result},
    registry::Registry,
};

/// How long the API server goes on accepting a revoked token, and a little more.
pub const TOKEN_CACHE: Duration = Duration::from_millis(10_500);

pub enum Claim {
    /// Whoever is about to revoke the token fails.
    Written,
    /// The token may not write to its own Secret. It was not revoked when the join began.
    Forbidden(Error),
}

/// Call before storing a token that was minted earlier. `member` signs in with it, `borrower` is this
/// registry if the token is another hub's, and `revision` is what it is to be stored on.
pub async fn claim(
    member: &Client,
    minted: &Minted,
    borrower: Option<&str>,
    revision: Option<&Revision>,
    deadline: Deadline,
) -> Result<Claim> {
    let mut annotations = json!({});
    if let Some(borrower) = borrower {
        annotations[format!("{HELD_BY}{borrower}")] = json!("true");
    }
    if let Some(revision) = revision {
        annotations[record::claim_key(revision)] = json!(revision.0);
    }
    let account = Account::on(member, &minted.account_ref());
    let write = async {
        Ok::<_, Error>(
            account
                .patch_token(&minted.secret, json!({"annotations": annotations}))
                .await?,
        )
    };
    match deadline.run(write).await {
        Ok(()) => Ok(Claim::Written),
        Err(error) if error.has_code(404) || error.has_code(401) => Err(Error::Revoked),
        // Either the token's role is narrow, or its account has just been removed. Once the API
        // server's token cache has expired, only a removed account fails to sign in.
        Err(error) if error.has_code(403) => {
            tokio::time::sleep(TOKEN_CACHE).await;
            match probe::within(deadline.limit(), probe::authenticate(member)).await {
                Ok(()) => Ok(Claim::Forbidden(error)),
                Err(failure) if failure.reason == probe::Reason::Unauthorized => {
                    Err(Error::Revoked)
                }
                Err(failure) => Err(failure.into()),
            }
        }
        Err(error) => Err(error.context("cannot mark its token on the member as in use")),
    }
}

/// Takes this registry's mark off another hub's token, unless a cluster here holds it or may yet.
pub async fn return_borrowed(
    registry: &Registry,
    member: &Client,
    minted: &Minted,
    borrower: &str,
) -> Result<()> {
    let account = Account::on(member, &minted.account_ref());
    while let Some(token) = optional(account.tokens.get_metadata(&minted.secret).await)? {
        let token = TokenRecord(token.metadata);
        if token
            .dependent_on(registry.snapshot().await?.as_deref())
            .is_some()
        {
            break;
        }
        let unmark = json!({
            "resourceVersion": token.0.resource_version,
            "annotations": {format!("{HELD_BY}{borrower}"): null},
        });
        match account.patch_token(&minted.secret, unmark).await {
            Err(error) if has_code(&error, 409) => {}
            other => return Ok(optional(other).map(drop)?),
        }
    }
    Ok(())
}
