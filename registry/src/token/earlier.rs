//! Finishing a replacement later, without a new token.

use fleet_core::minted::Minted;

use super::{
    account::Account,
    record::{self, TokenRecord},
    revoke::revoke_earlier,
};
use crate::{error::Result, registry::Registry, session::Session};

/// A token that is still valid, though its cluster holds its successor.
pub struct EarlierToken<'a> {
    registry: &'a Registry,
    session: Session,
    cluster: &'a str,
    current: Minted,
    successor: TokenRecord,
    replaced: TokenRecord,
}

impl<'a> EarlierToken<'a> {
    pub(crate) async fn find(
        registry: &'a Registry,
        session: Session,
        cluster: &'a str,
        current: Minted,
    ) -> Result<Option<Self>> {
        let account = Account::on(&session.client, &current.account_ref());
        let (held, others): (Vec<_>, Vec<_>) = (account.list_tokens().await?.into_iter())
            .partition(|token| token.name() == current.secret);
        let successor = held.into_iter().next();
        let replaces = successor
            .as_ref()
            .and_then(|it| it.annotation(record::REPLACES));
        let replaced = others.into_iter().find(|it| Some(it.name()) == replaces);
        Ok(successor.zip(replaced).map(|(successor, replaced)| Self {
            replaced,
            registry,
            session,
            cluster,
            current,
            successor,
        }))
    }

    /// Whether no other cluster or hub holds it, so that it should have been revoked.
    pub async fn is_spare(&self) -> Result<bool> {
        let hub = self.registry.earlier_snapshot().await?;
        Ok(self.replaced.dependent(hub.as_deref()).is_none())
    }

    /// Revokes it and any earlier ones, as the replacement would have. One that another cluster or
    /// hub holds stays valid.
    pub async fn revoke(self) -> Result<()> {
        let Self {
            registry,
            session,
            cluster,
            current,
            successor,
            ..
        } = &self;
        let (account, replaced) = (
            current.account_ref(),
            successor.annotation(record::REPLACES),
        );
        let revoke = revoke_earlier(registry, session, cluster, successor, &account, replaced);
        registry.deadline().run(revoke).await.map(drop)
    }
}
