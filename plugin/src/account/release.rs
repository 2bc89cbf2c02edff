//! What becomes of a minted token when its cluster is detached.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use fleet_core::{client, kubeconfig::Resolved, secret::Contents};
use kube::{Client, ResourceExt};
use tokio::sync::OnceCell;

use super::{Account, Holders, Minted, OwnNames, lend::is_lent};
use crate::{
    batch::Batch,
    hub::{Entry, Hub},
    member_kubeconfig, ui,
};

/// A cluster that is leaving the hub, and the token that `join` minted for it.
pub struct Departed {
    pub entry: Entry,
    pub minted: Minted,
}

pub struct Release<'a> {
    hub: &'a Hub<'a>,
    /// From `--kubeconfig-path`.
    given: Option<&'a Resolved>,
    before: OnceCell<Option<Holders>>,
}

impl<'a> Release<'a> {
    pub fn new(hub: &'a Hub<'a>, given: Option<&'a Resolved>) -> Self {
        Self {
            hub,
            given,
            before: OnceCell::new(),
        }
    }

    /// Prints the command that does the member's side by hand, where that would harm no other
    /// cluster. Call it before the delete: afterwards a second run cannot know the account.
    pub async fn announce(&self, cluster: &Departed) -> Result<()> {
        let (name, minted) = (cluster.entry.name(), &cluster.minted);
        let read = || async {
            self.hub
                .entries(None)
                .await
                .ok()
                .as_deref()
                .map(Holders::among)
        };
        let holders = self.before.get_or_init(read).await.as_ref();
        let advice = match holders {
            _ if !cluster.is_own(&OwnNames::of(self.hub).await?) => return Ok(()),
            Some(holders)
                if holders
                    .of_account(&minted.account_uid, Some(name))
                    .is_none() =>
            {
                format!("removes its account: {}", minted.account_removal_command())
            }
            Some(holders)
                if holders
                    .of_token(&minted.account_uid, &minted.secret, Some(name))
                    .is_some() =>
            {
                return Ok(());
            }
            _ => format!("revokes its token: {}", minted.token_removal_command()),
        };
        ui::note(format_args!(
            "{name}: once it is detached, and if no other hub holds its token, this {advice}"
        ));
        Ok(())
    }

    /// Call after every delete, so that clusters that shared an account do not keep it for each other.
    pub async fn all(&self, mut departed: Vec<Departed>, batch: Batch) -> Result<()> {
        let holders = Holders::among(&self.hub.entries(None).await?);
        let names = self
            .hub
            .global
            .deadline()
            .run(OwnNames::of(self.hub))
            .await?;
        let mut removed = BTreeSet::new();
        departed.retain(|cluster| {
            let uid = &cluster.minted.account_uid;
            !cluster.is_own(&names)
                || holders.of_account(uid, None).is_some()
                || removed.insert(uid.clone())
        });
        let job = async |cluster: Departed| {
            let (name, account) = (cluster.entry.name(), &cluster.minted.account);
            match self
                .hub
                .global
                .deadline()
                .run(self.one(&cluster, &names, &holders))
                .await
            {
                Ok(done) => ui::note(format_args!("{name}: {done}")),
                Err(error) => ui::warn(format_args!(
                    "{name}: left serviceaccount/{account} and its token on the member: {}",
                    ui::describe(&error)
                )),
            }
        };
        batch.map(departed, job).await;
        Ok(())
    }

    /// Removes as much of the account as nothing else needs, and says what that was.
    async fn one(&self, cluster: &Departed, names: &OwnNames, holders: &Holders) -> Result<String> {
        let minted = &cluster.minted;
        if let Some(other) = holders.of_token(&minted.account_uid, &minted.secret, None) {
            return Ok(format!(
                "kept its account and token on the member, which \"{other}\" uses"
            ));
        }
        let account = Account::on(&self.reach(&cluster.entry).await?, &minted.account);
        if !cluster.is_own(names) {
            account
                .mark_borrowed(&minted.secret, &names.account_for(None), false)
                .await?;
            bail!("another hub or registry made it, and may still use it");
        }
        let lent: Vec<_> = account
            .all_tokens()
            .await?
            .iter()
            .filter(|token| is_lent(token))
            .map(ResourceExt::name_any)
            .collect();
        ensure!(
            !lent.contains(&minted.secret),
            "another hub restored that token from a backup; remove the account once that hub has rotated it"
        );
        let user = holders
            .of_account(&minted.account_uid, None)
            .map(|other| format!("\"{other}\""));
        let Some(user) = user.or(lent.first().map(|_| "another hub".to_owned())) else {
            account.remove().await?;
            return Ok(format!(
                "removed serviceaccount/{} from the member",
                minted.account
            ));
        };
        account.revoke_token(&minted.secret).await?;
        Ok(format!(
            "revoked its token, and kept the account on the member, which {user} uses"
        ))
    }

    /// The Secret is gone from the hub, so this is the last chance to use its credential.
    async fn reach(&self, entry: &Entry) -> Result<Client> {
        if let Some(given) = self.given {
            match member_kubeconfig::connect_checked(self.hub, given, entry).await {
                Ok(client) => return Ok(client),
                Err(error) => ui::warn(format_args!(
                    "{}: trying the stored credential: {}",
                    entry.name(),
                    ui::describe(&error)
                )),
            }
        }
        match entry.secret().map(|secret| secret.contents()) {
            Some(Ok(Contents::Direct(connection))) => Ok(client::for_connection(
                &connection,
                &self.hub.member_options(),
            )?),
            _ => bail!("the Secret does not say how to reach the member"),
        }
    }
}

impl Departed {
    fn is_own(&self, names: &OwnNames) -> bool {
        self.entry
            .secret()
            .is_some_and(|secret| names.owns(secret, &self.minted))
    }
}
