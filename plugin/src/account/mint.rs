//! Making an account and a token, in an order that can be undone or cut off at any point.

use anyhow::{Context, Result, anyhow, bail};
use fleet_core::{
    Connection, Credential, Server,
    client::{self, found, has_code},
    credential::Token,
    keys,
    probe::{self, Reason},
    secret::SecretView,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::Patch};
use serde_json::{from_value, json};

use super::{
    Account, CLUSTER_ANNOTATION, Grant, Holders, Minted, NAMESPACE, lend::is_lent, removal_command,
};
use crate::{
    deadline::{Deadline, OutOfTime, Wait},
    flags::DryRun,
    hub::{visible, was_refused},
    ui,
};

const FOR_REAL: DryRun = DryRun::None;

/// One new token for one cluster, and what was made for it.
///
/// Read the cluster's Secret, then mint, then store on condition that the Secret is unchanged,
/// then call [`Self::settle`]. In that order a rival's token is revoked only if its store must fail.
pub struct Minting<'a> {
    account: Account,
    cluster: &'a str,
    made_account: bool,
    made_binding: bool,
    made_token: Option<String>,
    /// This cluster's earlier tokens: the one in use, and any that a cut-off run left.
    superseded: Vec<Secret>,
    /// The token in use, if it is another account's.
    borrowed: Option<Minted>,
}

impl<'a> Minting<'a> {
    pub fn new(account: Account, cluster: &'a str) -> Self {
        Self {
            account,
            cluster,
            made_account: false,
            made_binding: false,
            made_token: None,
            superseded: Vec::new(),
            borrowed: None,
        }
    }

    /// Makes the account and its binding where they are missing.
    pub async fn grant(&mut self, grant: Grant<'_>) -> Result<()> {
        self.account.require_role_exists(grant.cluster_role).await?;
        let Account {
            name,
            accounts,
            bindings,
            ..
        } = &self.account;
        let metadata = json!({"name": name, "labels": self.account.labels()});
        let account =
            from_value(json!({"metadata": metadata, "automountServiceAccountToken": false}))?;
        self.made_account = is_new(accounts.create(&FOR_REAL.post(), &account).await)
            .context("cannot create the ServiceAccount")?;
        if !self.made_account {
            // A detach that was cut off may have left it to be collected with its binding.
            let disown = Patch::Merge(json!({"metadata": {"ownerReferences": null}}));
            accounts
                .patch_metadata(name, &FOR_REAL.patch(), &disown)
                .await
                .context("cannot reuse the ServiceAccount")?;
        }

        let binding = from_value(json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": grant.cluster_role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        }))?;
        self.made_binding = is_new(bindings.create(&FOR_REAL.post(), &binding).await)
            .context("cannot create the ClusterRoleBinding")?;
        if !self.made_binding {
            self.account.require_role(grant).await?;
        }
        Ok(())
    }

    /// Makes a token and proves it on `server`. `current` is the token that it is to replace.
    pub async fn token(
        &mut self,
        server: &Server,
        current: Option<&Minted>,
        options: &client::Options,
        deadline: Deadline,
    ) -> Result<Credential> {
        let name = deadline
            .run(self.request_token(current))
            .await
            .context("cannot create a token on the member")?;
        let (tokens, name) = (&self.account.tokens, &name);
        let issued = || async move {
            let secret = tokens.get(name).await?;
            let Some(token) = SecretView::from(&secret).value(keys::data::TOKEN) else {
                return Ok(Wait::Because(
                    "the member's controller manager has not filled in the token".to_owned(),
                ));
            };
            let connection = Connection {
                server: server.clone(),
                credential: Credential::Token(Token::new(token)?),
            };
            match probe::authenticate(&client::for_connection(&connection, options)?).await {
                Ok(()) => Ok(Wait::Done(connection.credential)),
                // The API server checks tokens against a cache.
                Err(failure) if failure.reason == Reason::Unauthorized => {
                    Ok(Wait::Because("the server does not accept the new ServiceAccount token; if it is a proxy, use the member's own address".to_owned()))
                }
                Err(failure) => bail!(failure),
            }
        };
        deadline.wait_for(issued).await
    }

    async fn request_token(&mut self, current: Option<&Minted>) -> Result<String> {
        let Account { name, tokens, .. } = &self.account;
        self.borrowed = current.filter(|current| &current.account != name).cloned();
        let current = current.filter(|current| &current.account == name);
        if let Some(current) = current {
            // After a rename it bears the old name, and a run after this one would miss it.
            let claim = Patch::Merge(
                json!({"metadata": {"annotations": {CLUSTER_ANNOTATION: self.cluster}}}),
            );
            found(
                tokens
                    .patch_metadata(&current.secret, &FOR_REAL.patch(), &claim)
                    .await,
            )?;
        }
        self.superseded = self.account.all_tokens().await?;
        self.superseded.retain(|token| {
            SecretView::from(token).annotation(CLUSTER_ANNOTATION) == Some(self.cluster)
                || current.is_some_and(|current| current.secret == token.name_any())
        });

        let request = from_value(json!({
            "metadata": {
                "generateName": format!("{name}-"),
                "labels": self.account.labels(),
                "annotations": {"kubernetes.io/service-account.name": name, CLUSTER_ANNOTATION: self.cluster},
            },
            "type": "kubernetes.io/service-account-token",
        }))?;
        let made = tokens.create(&FOR_REAL.post(), &request).await?.name_any();
        Ok(self.made_token.insert(made).clone())
    }

    /// Call with the outcome of storing the new token on the hub.
    pub async fn settle(
        self,
        stored: Result<()>,
        holders: Option<&Holders>,
        deadline: Deadline,
    ) -> Result<()> {
        match stored {
            Ok(()) => {
                let revoked = deadline
                    .renewed()
                    .run(self.let_go_of_earlier(holders))
                    .await;
                revoked.context("the new token is stored, but the earlier one is not revoked, so run this again")
            }
            Err(cause) if was_refused(&cause) => Err(self.undo(cause, deadline).await),
            Err(cause) => Err(cause
                .context("the hub may or may not have stored the new token, so run this again")),
        }
    }

    /// Revokes the earlier tokens that nobody else holds. Without `holders`, that cannot be known.
    async fn let_go_of_earlier(&self, holders: Option<&Holders>) -> Result<()> {
        let cluster = self.cluster;
        for token in &self.superseded {
            let name = token.name_any();
            let uid = SecretView::from(token)
                .annotation("kubernetes.io/service-account.uid")
                .unwrap_or_default();
            let holder = match holders.inspect(|holders| holders.let_go(uid, cluster)) {
                _ if is_lent(token) => Some("another hub restored it from a backup".to_owned()),
                Some(holders) => holders
                    .of_token(uid, &name, None)
                    .map(|other| format!("\"{other}\" holds it too")),
                None => Some("you may not list who else holds it".to_owned()),
            };
            match holder {
                Some(why) => ui::warn(format_args!(
                    "{cluster}: its earlier token stays valid, since {why}; this would revoke it: {}",
                    removal_command(&format!("secret/{name}"))
                )),
                None => self.account.revoke_token(&name).await?,
            }
        }
        if let Some(borrowed) = &self.borrowed {
            visible(
                self.account
                    .mark_borrowed(&borrowed.secret, &self.account.name, false)
                    .await,
            )?;
            ui::note(format_args!(
                "{cluster}: its earlier token is another hub's and stays valid; if that hub is gone, run: {}",
                borrowed.account_removal_command()
            ));
        }
        Ok(())
    }

    /// Call when the hub certainly has not stored the new token: removes what was made for it.
    pub async fn undo(self, cause: anyhow::Error, deadline: Deadline) -> anyhow::Error {
        let Account {
            name,
            accounts,
            bindings,
            ..
        } = &self.account;
        let remove = async {
            if let Some(token) = &self.made_token {
                self.account.revoke_token(token).await?;
            }
            // Another join may have begun to use the account.
            let is_shared = (self.made_account || self.made_binding) && self.has_tokens().await?;
            if self.made_binding && !is_shared {
                found(bindings.delete(name, &FOR_REAL.delete()).await)?;
            }
            if self.made_account && !is_shared {
                found(accounts.delete(name, &FOR_REAL.delete()).await)?;
            }
            anyhow::Ok(())
        };
        match deadline.renewed().run(remove).await {
            // A create whose answer was lost has made something that is not on record here.
            Ok(()) if is_unanswered(&cause) => anyhow!(
                "{}; serviceaccount/{name} in {NAMESPACE} or a token of it may be left on the member, so run this again",
                ui::describe(&cause)
            ),
            Ok(()) => cause,
            Err(failure) => anyhow!(
                "{}; what was made on the member for serviceaccount/{name} in {NAMESPACE} could not be removed either: {}",
                ui::describe(&cause),
                ui::describe(&failure)
            ),
        }
    }

    /// A user who may not list Secrets has made none, and must still be able to undo the rest.
    async fn has_tokens(&self) -> kube::Result<bool> {
        Ok(visible(self.account.all_tokens().await)?.is_some_and(|tokens| !tokens.is_empty()))
    }

    /// From here on, works on the member through `account`'s client.
    pub fn continue_on(&mut self, account: Account) {
        self.account = account;
    }
}

fn is_new<T>(created: kube::Result<T>) -> kube::Result<bool> {
    match created {
        Err(error) if has_code(&error, 409) => Ok(false),
        other => other.map(|_| true),
    }
}

fn is_unanswered(error: &anyhow::Error) -> bool {
    error.is::<OutOfTime>()
        || error
            .downcast_ref()
            .is_some_and(|error| client::status(error).is_none())
}
