//! Giving a cluster a new token, for a join and a rotation alike: mint and prove it, let the
//! caller store it, and then revoke either the earlier ones or the new.

use fleet_client::found;
use fleet_core::{
    Credential,
    minted::{AccountRef, Minted},
};
use kube::api::DeleteParams;
use serde_json::json;

use super::{
    account::{Account, Ensured, Grant},
    record::{self, TokenRecord},
    restore::return_borrowed,
    revoke::revoke_earlier,
};
use crate::{
    api::{Revision, optional},
    deadline::{Deadline, Wait},
    dry_run::DryRun,
    error::{Context, Error, Result},
    progress::Notice,
    registry::Registry,
    reservation::Purpose,
    session::Session,
};

/// A detach of another cluster can remove the account under a join, which then makes it again.
const ATTEMPTS: usize = 3;

/// The token that is wanted.
pub struct Order<'a> {
    pub cluster: &'a str,
    pub account: &'a AccountRef,
    /// With a role, the account and its binding are made where they are missing.
    pub grant: Option<Grant<'a>>,
    /// The token that the cluster holds now.
    pub current: Option<&'a Minted>,
    /// What this registry is called on that token, if it is another hub's.
    pub borrower: Option<String>,
    /// The caller stores the token on condition that the hub's Secret is still at this revision.
    pub revision: Option<Revision>,
}

pub struct Replacement<'a> {
    registry: &'a Registry,
    order: Order<'a>,
    session: Session,
    deadline: Deadline,
    /// The account as the grant found or made it.
    granted: Option<Ensured>,
    /// The role of the account's binding, if that could be read.
    role: Option<String>,
    token: Option<TokenRecord>,
}

impl<'a> Replacement<'a> {
    /// Gives a token that works. On failure, nothing is left of it.
    pub async fn mint(
        registry: &'a Registry,
        session: Session,
        order: Order<'a>,
        deadline: Deadline,
    ) -> Result<(Self, Credential)> {
        let mut this = Self {
            registry,
            order,
            session,
            deadline,
            granted: None,
            role: None,
            token: None,
        };
        let mut attempts = 1;
        loop {
            match this.try_mint().await {
                Ok(credential) => return Ok((this, credential)),
                Err(Error::AccountRemoved(_))
                    if this.order.grant.is_some() && attempts < ATTEMPTS =>
                {
                    attempts += 1;
                }
                Err(cause) => return Err(this.undo(cause).await),
            }
        }
    }

    /// The ClusterRole that the new token has, if the member has said so.
    pub fn role(&self) -> Option<&str> {
        self.role.as_deref()
    }

    /// Call with the outcome of storing the token on the hub.
    pub async fn finish(self, stored: Result<()>) -> Result<()> {
        match stored {
            Ok(()) => {
                let revoked = self.deadline.renewed().run(self.revoke_earlier()).await;
                if revoked.is_err() && self.has_cluster_gone().await {
                    return revoked.context("it was detached or renamed meanwhile; if it was renamed, rotate it under its new name, which revokes the earlier token");
                }
                revoked.context("the new token is stored, but the earlier one is not revoked, so run this again")
            }
            Err(cause @ Error::Unconfirmed { .. }) => Err(cause),
            Err(cause) => Err(self.undo(cause).await),
        }
    }

    async fn has_cluster_gone(&self) -> bool {
        let read = self.registry.cluster(self.order.cluster);
        matches!(
            self.deadline.renewed().run(read).await,
            Err(Error::NoSuchCluster { .. })
        )
    }

    /// As [`Self::finish`], for a caller that ends the earlier tokens in its own way.
    pub async fn finish_without_revoking(self, stored: Result<()>) -> Result<()> {
        if stored.is_err() {
            return self.finish(stored).await;
        }
        self.mark_as_stored().await;
        Ok(())
    }

    /// If the mark stays, the token is still safe for as long as a cluster holds it.
    async fn mark_as_stored(&self) {
        for new in self.token.iter() {
            let stored = json!({"annotations": {record::UNSTORED: null}});
            let _ = self.account().patch_token(new.name(), stored).await;
        }
    }

    fn account(&self) -> Account {
        Account::on(&self.session.client, self.order.account)
    }

    /// The token in use, if it is in the same account.
    fn replaced(&self) -> Option<&'a Minted> {
        self.order
            .current
            .filter(|current| current.account_ref() == *self.order.account)
    }

    async fn try_mint(&mut self) -> Result<Credential> {
        let (account, deadline) = (self.account(), self.deadline);
        let (uid, secret) = deadline.run(self.request(&account)).await?;
        let issued = deadline.wait_for(|| self.issued(&account, &secret)).await;
        let (proved, credential) = issued.map_err(Error::of_new_token)?;
        // An account in which the cluster holds a token cannot be retired while it does.
        if self
            .replaced()
            .is_none_or(|replaced| replaced.account_uid != uid)
        {
            deadline.run(account.keep(&uid, &secret)).await?;
        }
        // The session's own token is about to be revoked.
        if self.session.token.is_some() && self.session.token.as_ref() == self.order.current {
            self.session = proved;
        }
        Ok(credential)
    }

    /// Gives the account's UID and the name of the new token's Secret.
    async fn request(&mut self, account: &Account) -> Result<(String, String)> {
        let uid = if let Some(grant) = self.order.grant {
            account.require_role_exists(grant.cluster_role).await?;
            let uid = self
                .granted
                .insert(account.ensure().await?)
                .metadata
                .uid
                .clone();
            self.role = account.bind(grant, DryRun::Off).await?;
            self.require_revision().await?;
            uid
        } else {
            // A role that may not read its own binding can still be rotated.
            self.role = account.role().await.ok();
            match found(account.metadata().await) {
                Ok(found) => found.and_then(|account| account.uid),
                // A role that manages Secrets is enough.
                Err(error) => {
                    optional(Err(error))?.or(self.replaced().map(|old| old.account_uid.clone()))
                }
            }
        };
        let uid = uid.ok_or_else(|| account.removed())?;
        let mut annotations = json!({record::CLUSTER_NAME: self.order.cluster});
        if let Some(Revision(revision)) = &self.order.revision {
            annotations[record::MINTED_FOR] = json!(revision);
            annotations[record::UNSTORED] = json!("true");
        }
        if let Some(replaced) = self.replaced() {
            annotations[record::REPLACES] = json!(replaced.secret);
        }
        let token = self
            .token
            .insert(account.request_token(&uid, annotations).await?);
        Ok((uid, token.name().to_owned()))
    }

    /// Spares the member a token that could never be stored.
    async fn require_revision(&self) -> Result<()> {
        let Some(revision) = &self.order.revision else {
            return Ok(());
        };
        let now = found(
            self.registry
                .secrets()
                .get_metadata(self.order.cluster)
                .await,
        )?;
        let now = now.and_then(|secret| Revision::of(&secret.metadata));
        (now.as_ref() == Some(revision))
            .then_some(())
            .ok_or(Error::Conflict)
    }

    async fn issued(&self, account: &Account, secret: &str) -> Result<Wait<(Session, Credential)>> {
        // It goes with its account, or when a rival has made sure that it cannot be stored.
        let Some(secret) = found(account.tokens.get(secret).await)? else {
            let uid = self
                .token
                .as_ref()
                .and_then(|token| token.annotation(record::ACCOUNT_UID));
            let now = optional(account.metadata().await)?.and_then(|now| now.uid);
            return Err(if now.as_deref() == uid {
                Error::Conflict
            } else {
                account.removed()
            });
        };
        self.session.with_token_in(&secret).await
    }

    async fn revoke_earlier(&self) -> Result<()> {
        let (
            registry,
            Order {
                cluster, account, ..
            },
        ) = (self.registry, &self.order);
        let replaced = self.replaced().map(|replaced| replaced.secret.as_str());
        let dependent = match &self.token {
            Some(new) => {
                self.mark_as_stored().await;
                revoke_earlier(registry, &self.session, cluster, new, account, replaced).await?
            }
            None => None,
        };
        let Some(earlier) = self.order.current else {
            return Ok(());
        };
        // A backup token that stays a little longer fails no rotation, and the next one tries again.
        let _ = super::backup::remove_expired(registry, &self.account()).await;
        if let Some(borrower) = &self.order.borrower {
            return_borrowed(registry, &self.session.client, earlier, borrower).await?;
            registry.report(cluster, Notice::EarlierTokenForeign(earlier));
        } else if dependent.is_some() {
            registry.report(
                cluster,
                Notice::EarlierTokenStays(earlier, dependent.as_ref()),
            );
        }
        Ok(())
    }

    /// For when the hub certainly has not stored the token.
    async fn undo(self, cause: Error) -> Error {
        // A create whose answer was lost has made something that is not on record here.
        let cause = if cause.is_unanswered() && self.order.grant.is_some() {
            let account = &self.order.account.name;
            cause.context(format!("serviceaccount/{account} or a token of it may be left on the member, so run this again"))
        } else {
            cause
        };
        let undone = self
            .deadline
            .renewed()
            .run(self.remove_what_was_made(&cause))
            .await;
        cause.after_undoing(undone.context(format!(
            "cannot tidy up serviceaccount/{} on the member",
            self.order.account.name
        )))
    }

    /// If so, the winner is about to use the account, and removes it if it fails in its turn.
    async fn has_lost_to_a_join(&self) -> bool {
        let hub = self.registry.snapshot().await.ok().flatten();
        hub.is_some_and(|hub| {
            let mut reservations = hub.reservations.iter();
            reservations.any(|reservation| reservation.purpose() == Purpose::Join)
        })
    }

    async fn remove_what_was_made(&self, cause: &Error) -> Result<()> {
        let account = self.account();
        if let Some(token) = &self.token {
            let deleted = found(
                account
                    .tokens
                    .delete(token.name(), &DeleteParams::default())
                    .await,
            );
            match deleted.map_err(Error::from) {
                // The session is the new token's, which a rival has revoked already.
                Err(error) if error.has_code(401) && self.session.token.is_some() => return Ok(()),
                other => other?,
            };
        }
        // A session with a minted token cannot outlive that token to remove an account.
        let Some(granted) = self
            .granted
            .as_ref()
            .filter(|_| self.session.token.is_none())
        else {
            return Ok(());
        };
        if matches!(cause, Error::Conflict) && self.has_lost_to_a_join().await {
            return Ok(());
        }
        let seen = optional(account.metadata().await)?;
        let unused = match optional(account.list_tokens().await)? {
            Some(tokens) => seen.as_ref().filter(|_| tokens.is_empty()),
            // Whoever has put a token in an account that we made has changed its version.
            None => granted.is_new.then_some(&granted.metadata),
        };
        match unused {
            Some(seen) => match account.remove(seen).await {
                Err(Error::Conflict) => Ok(()),
                removed => removed,
            },
            None => Ok(()),
        }
    }
}
