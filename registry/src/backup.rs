//! What a backup holds, and how a cluster is saved in it.

mod document;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use fleet_core::{
    Connection, lock,
    minted::Minted,
    secret::{self, Contents, SecretView},
};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::Secret;

pub use self::document::{Backup, BadBackup, KIND, MAX_BYTES, SavedCluster};
use crate::{
    error::{Error, Result},
    registry::Registry,
    session::Session,
    token::{Account, AccountNames, backup, wait_for_token},
};

/// Saves the clusters of one backup, any number at once.
pub struct Saver<'a> {
    registry: &'a Registry,
    names: AccountNames,
    /// By the account's UID. The clusters of one account make one backup token between them.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl<'a> Saver<'a> {
    pub async fn new(registry: &'a Registry) -> Result<Self> {
        let names = registry.deadline().run(AccountNames::of(registry)).await?;
        Ok(Self {
            registry,
            names,
            turns: Mutex::default(),
        })
    }

    /// What the registry calls itself on its members.
    pub fn account(&self) -> String {
        self.names.borrower()
    }

    /// Also gives the reason, if a minted token is saved as it is stored and will die at its next rotation.
    pub async fn save(&self, mut stored: Secret) -> (SavedCluster, Option<Error>) {
        let (registry, deadline) = (self.registry, self.registry.deadline());
        loop {
            let failure = match deadline.run(self.swap_token(&mut stored)).await {
                Ok(()) => return (SavedCluster::of(&stored), None),
                Err(failure) => failure,
            };
            // A rotation may have revoked the token since the clusters were listed.
            match deadline.run(registry.reread(&stored.clone().into())).await {
                Ok(Cluster::Secret(now)) if now.data != stored.data => stored.data = now.data,
                _ => return (SavedCluster::of(&stored), Some(failure)),
            }
        }
    }

    /// Puts a backup token in the place of a minted one.
    async fn swap_token(&self, stored: &mut Secret) -> Result<()> {
        let view = SecretView::from(&*stored);
        if let (Some(held), Ok(Contents::Direct(connection))) = (Minted::of(view), view.contents())
        {
            if !self.names.owns(view, &held) {
                return Err(Error::Borrowed);
            }
            secret::store(stored, &self.with_backup_token(connection, &held).await?);
        }
        Ok(())
    }

    async fn with_backup_token(&self, stored: Connection, held: &Minted) -> Result<Connection> {
        let registry = self.registry;
        let session = Session::new(&stored, &registry.options.member_client)?;
        let account = Account::on(&session.client, &held.account_ref());
        let mut name = backup::find(registry, &account, held).await?;
        if name.is_none() {
            let turn = Arc::clone(
                lock(&self.turns)
                    .entry(held.account_uid.clone())
                    .or_default(),
            );
            let _turn = turn.lock().await;
            name = match backup::find(registry, &account, held).await? {
                None => Some(backup::create(&account, held).await?),
                found => found,
            };
        }
        let name = name.unwrap_or_default();
        let credential =
            wait_for_token(&session, &account.tokens, &name, registry.deadline()).await?;
        Ok(Connection {
            credential,
            ..stored
        })
    }
}
