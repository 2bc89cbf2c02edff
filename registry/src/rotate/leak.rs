//! Ending every token that this hub has had on a member.
//!
//! Whoever holds a token of an account may have made more, so the account itself is replaced. The hub
//! must keep a working credential meanwhile, and others' bindings may name the account. So its
//! clusters move to an interim account, the account is ended and made again, and they move back.
//! A run that is cut off leaves each cluster in one of the two, and the next run does it all again.

use std::collections::BTreeSet;

use fleet_client::{
    found,
    probe::{self, Reason},
};
use fleet_core::{
    Connection, Credential,
    keys::{
        TOKEN_SECRET_TYPE,
        annotation::{LEAKED_AT, LEAKED_SECRET},
    },
    login::Access,
    minted::{AccountRef, Minted},
    name::{is_dns_label, is_dns_subdomain},
    secret::{self, Contents, SecretView},
};
use fleet_tools::Cluster;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::DeleteParams};
use serde_json::json;

use super::{blame_stored, sign_in};
use crate::{
    api::Revision,
    brought::TokenSource,
    deadline::Wait,
    dry_run::DryRun,
    edit::{self, Changes},
    error::{Context, Error, Result},
    identity::Identity,
    pending_rename,
    registry::Registry,
    session::Session,
    team::{self, Owner},
    token::{
        ACCOUNT_NAME, Account, AccountNames, Ended, Grant, Order, Replacement, TOKEN_CACHE,
        accounts_on, end_account, object, until_uncontested, usual_and_interim, wait_for_token,
    },
};

struct Leak<'a> {
    registry: &'a Registry,
    /// The cluster as it was when the command began.
    cluster: &'a Cluster,
    admin: Option<&'a Access>,
    names: AccountNames,
}

/// The accounts on the member that are not this hub's to end.
pub struct Beyond {
    /// Those of other hubs, such as one whose backup this hub was restored from.
    pub other_hubs: Vec<AccountRef>,
    /// That of a token that was brought. Tokens that were requested for it last as long as it does.
    pub brought_account: Option<AccountRef>,
}

/// Returns once the member refuses the earlier tokens. It waits for no copy.
pub async fn end_leak(
    registry: &Registry,
    cluster: &Cluster,
    admin: Option<&Access>,
    dry_run: DryRun,
) -> Result<Beyond> {
    let (stored, leaked) = writable(cluster)?;
    let names = registry.deadline().run(AccountNames::of(registry)).await?;
    let minted = Minted::of(stored.into()).filter(|it| names.owns(stored.into(), it));
    let foreign = minted
        .is_none()
        .then(|| source_of(&leaked.credential))
        .transpose()?;
    let leak = Leak {
        registry,
        cluster,
        admin,
        names,
    };
    let rehearse = async {
        pending_rename::stop_or_refuse(registry, stored, dry_run).await?;
        let member = leak.session().await?.client;
        probe::authenticate(&member).await?;
        match registry.replace(stored, DryRun::Server).await {
            Ok(_) | Err(Error::Conflict) => Ok(accounts_on(&member).await?),
            Err(error) => Err(error),
        }
    };
    let accounts = registry.deadline().run(rehearse).await?.into_iter();
    let beyond = Beyond {
        other_hubs: accounts
            .map(|(account, _)| account)
            .filter(|it| !leak.names.is_own(it))
            .collect(),
        brought_account: leaked
            .credential
            .account()
            .filter(|_| Minted::of(stored.into()).is_none()),
    };
    if dry_run.is_on() {
        return Ok(beyond);
    }
    let ended = Box::pin(leak.end_all(foreign, &leaked.credential)).await;
    let ended = ended.map_err(|cause| blame_stored(cause, admin));
    ended.context("earlier tokens may still work, so run this again")?;

    // The member's API servers may have seen any of the tokens a moment before it was ended.
    tokio::time::sleep(TOKEN_CACHE).await;
    let old = leak.session().await?.with_credential(leaked.credential)?;
    let is_refused = || async {
        Ok::<_, Error>(match probe::authenticate(&old.client).await {
            Err(failure) if failure.reason == Reason::Unauthorized => Wait::Done(()),
            Err(failure) => Wait::Because(failure.detail),
            Ok(()) => Wait::Because("the member still accepts the earlier token".to_owned()),
        })
    };
    registry
        .deadline()
        .wait_for(is_refused)
        .await
        .map(|()| beyond)
}

fn writable(cluster: &Cluster) -> Result<(&Secret, Connection)> {
    let Cluster::Secret(stored) = cluster else {
        return Err(Error::OcmRenewsItself);
    };
    match SecretView::from(&**stored).contents()? {
        _ if cluster.is_terminating() => Err(Error::NameBeingDetached),
        _ if stored.immutable == Some(true) => Err(Error::Immutable),
        Contents::Direct(connection) => Ok((stored, connection)),
        _ => Err(Error::NoRoute),
    }
}

/// `NAMESPACE/NAME` of the Secret whose deletion ends a credential that this hub did not mint.
fn source_of(credential: &Credential) -> Result<String> {
    const REJOIN: &str = "`kubectl fleet join --overwrite --service-account`";
    let todo = match (credential, TokenSource::of(credential)) {
        (_, Some(TokenSource { namespace, object })) => match object.strip_prefix("secret/") {
            Some(name) => return Ok(format!("{namespace}/{name}")),
            None => format!(
                "the token has no Secret, so after {REJOIN}, delete {object} in {namespace}"
            ),
        },
        (Credential::Token(_), None) => {
            format!("after {REJOIN}, revoke the token where it was issued")
        }
        (Credential::Certificate(_), None) => format!(
            "Kubernetes cannot revoke a certificate, so after {REJOIN}, remove the bindings of its user and groups, or rotate the member's client CA"
        ),
    };
    Err(Error::CannotEnd(todo))
}

impl Leak<'_> {
    /// With the credential that is stored now, which each step may have replaced.
    async fn session(&self) -> Result<Session> {
        let now = async {
            sign_in(
                self.registry,
                &self.registry.reread(self.cluster).await?,
                self.admin,
            )
            .await
        };
        self.registry.deadline().run(now).await
    }

    async fn end_all(&self, foreign: Option<String>, leaked: &Credential) -> Result<()> {
        let (registry, deadline) = (self.registry, || self.registry.deadline());
        // Once the token is replaced, only this annotation tells a second run what is left to do.
        for source in self
            .cluster
            .annotation(LEAKED_SECRET)
            .map(str::to_owned)
            .iter()
            .chain(&foreign)
        {
            self.annotate(self.cluster.name(), LEAKED_SECRET, Some(source.clone()))
                .await?;
            self.end_secret(source).await?;
            self.annotate(self.cluster.name(), LEAKED_SECRET, None)
                .await?;
        }

        let session = self.session().await?;
        let listed = deadline()
            .run(async { Ok::<_, Error>(accounts_on(&session.client).await?) })
            .await?;
        let listed = listed
            .into_iter()
            .map(|(account, _)| account)
            .filter(|it| self.names.is_own(it));
        let held = Minted::of_credential(leaked).filter(|_| foreign.is_none());
        let own = held.map(|it| it.account_ref()).into_iter().chain(listed);
        for [usual, interim] in BTreeSet::from_iter(own.map(|it| usual_and_interim(&it))) {
            self.vacate(&usual, &interim).await?;
            self.vacate(&interim, &usual).await?;
        }

        let (ours, session) = (self.names.borrower(), self.session().await?);
        let is_ours =
            |it: Owner<'_>| it.registry == ours || Some(it.cluster) == self.cluster.first_uid();
        deadline()
            .run(team::remove_if(&session.client, is_ours))
            .await?;
        for name in deadline().run(self.names_of_the_member()).await? {
            self.annotate(&name, LEAKED_AT, Some(Timestamp::now().to_string()))
                .await?;
        }
        registry
            .deadline()
            .run(registry.reread(self.cluster))
            .await
            .map(drop)
    }

    /// Every name that the cluster's member has in the fleet.
    async fn names_of_the_member(&self) -> Result<BTreeSet<String>> {
        let (hub, identity) = (self.registry.snapshot().await?, Identity::of(self.cluster));
        let hub = hub.ok_or(Error::MayNotList)?;
        Ok(hub.members.names_of(&identity).map(str::to_owned).collect())
    }

    async fn annotate(&self, name: &str, key: &str, value: Option<String>) -> Result<()> {
        let (registry, changes) = (self.registry, [(key.to_owned(), value)].into());
        let cluster = registry.deadline().run(registry.cluster(name)).await?;
        (edit::edit(registry, cluster, &Changes::new(), &changes, DryRun::Off).await).map(drop)
    }

    /// Gives each cluster in the account `from` a token of `to`, with the same role, and ends `from`.
    async fn vacate(&self, from: &AccountRef, to: &AccountRef) -> Result<()> {
        let attempt = || async {
            let (session, deadline) = (self.session().await?, self.registry.deadline());
            let Ended::HeldBy(clusters) = deadline
                .run(end_account(self.registry, &session, from))
                .await?
            else {
                return Ok(());
            };
            for name in clusters {
                let cluster = self
                    .registry
                    .deadline()
                    .run(self.registry.cluster(&name))
                    .await?;
                self.move_to(&session, &cluster, to).await?;
            }
            Err(Error::Conflict)
        };
        until_uncontested(attempt).await
    }

    /// For a cluster that has a minted token.
    async fn move_to(
        &self,
        session: &Session,
        cluster: &Cluster,
        account: &AccountRef,
    ) -> Result<()> {
        let (registry, deadline) = (self.registry, self.registry.deadline());
        let (stored, Connection { server, .. }) = writable(cluster)?;
        let current = Minted::of(stored.into()).ok_or(Error::Conflict)?;
        deadline
            .run(pending_rename::stop_or_refuse(
                registry,
                stored,
                DryRun::Off,
            ))
            .await?;
        let role = match deadline
            .run(Account::on(&session.client, &current.account_ref()).role())
            .await
        {
            Err(Error::AccountRemoved(name)) => return Err(Error::Unbound(name)),
            role => role?,
        };
        let order = Order {
            cluster: cluster.name(),
            account,
            grant: Some(Grant {
                cluster_role: &role,
                is_explicit: true,
                is_asked_for: false,
            }),
            current: Some(&current),
            borrower: None,
            revision: Revision::of(&stored.metadata),
        };
        let (replacement, credential) =
            Replacement::mint(registry, session.clone(), order, deadline).await?;
        let mut swapped = stored.clone();
        AccountNames::stamp(&mut swapped, &account.name, Some(&role));
        let written = self
            .store(swapped, &Connection { server, credential })
            .await;
        replacement.finish_without_revoking(written).await
    }

    async fn store(&self, mut secret: Secret, connection: &Connection) -> Result<()> {
        secret::store(&mut secret, connection);
        pending_rename::unmark(&mut secret);
        let written = self
            .registry
            .deadline()
            .run(self.registry.replace(&secret, DryRun::Off))
            .await;
        written
            .map(drop)
            .map_err(|error| error.of_storing("the new token"))
    }

    /// Replaces the token of that Secret in every cluster that holds it, and deletes the Secret.
    async fn end_secret(&self, source: &str) -> Result<()> {
        let registry = self.registry;
        let place = source
            .split_once('/')
            .filter(|(namespace, name)| is_dns_label(namespace) && is_dns_subdomain(name));
        let Some((namespace, name)) = place else {
            return Ok(());
        };
        for sibling in registry.deadline().run(self.names_of_the_member()).await? {
            let cluster = registry.deadline().run(registry.cluster(&sibling)).await?;
            let contents = cluster.secret().and_then(|it| it.contents().ok());
            let held = contents.and_then(|it| source_of(it.credential()?).ok());
            if held.as_deref() != Some(source) {
                continue;
            }
            let session = self.session().await?;
            match cluster.secret().filter(|&it| Minted::of(it).is_some()) {
                Some(borrowed) => {
                    self.move_to(
                        &session,
                        &cluster,
                        &self.names.account_for(Some(borrowed), None),
                    )
                    .await?
                }
                None => self.reissue(&session, &cluster, namespace, name).await?,
            }
        }
        let tokens = Api::<Secret>::namespaced(self.session().await?.client, namespace);
        let delete = async {
            // The annotation must not be a way to have any other Secret deleted.
            if found(tokens.get(name).await)?
                .is_some_and(|it| it.type_.as_deref() == Some(TOKEN_SECRET_TYPE))
            {
                found(tokens.delete(name, &DeleteParams::default()).await)?;
            }
            Ok(())
        };
        registry.deadline().run(delete).await
    }

    /// Gives a cluster with a brought token another of the same account, so that its permissions stay.
    async fn reissue(
        &self,
        session: &Session,
        cluster: &Cluster,
        namespace: &str,
        secret: &str,
    ) -> Result<()> {
        let (registry, deadline) = (self.registry, self.registry.deadline());
        let (stored, Connection { server, .. }) = writable(cluster)?;
        let tokens = Api::<Secret>::namespaced(session.client.clone(), namespace);
        let request = async {
            pending_rename::stop_or_refuse(registry, stored, DryRun::Off).await?;
            let earlier = tokens.get(secret).await?;
            let account = SecretView::from(&earlier)
                .annotation(ACCOUNT_NAME)
                .unwrap_or_default();
            let metadata = json!({"generateName": format!("{account}-token-"), "annotations": {ACCOUNT_NAME: account}});
            let request = object(json!({"metadata": metadata, "type": TOKEN_SECRET_TYPE}))?;
            let made = tokens.create(&DryRun::Off.post(), &request).await?;
            Ok::<_, Error>(made.metadata.name.unwrap_or_default())
        };
        let name = deadline.run(request).await?;
        let store = async {
            let credential = wait_for_token(session, &tokens, &name, deadline).await?;
            self.store(stored.clone(), &Connection { server, credential })
                .await
        };
        match store.await {
            Err(cause) if !matches!(cause, Error::Unconfirmed { .. }) => {
                let undo = async {
                    Ok(tokens
                        .delete(&name, &DeleteParams::default())
                        .await
                        .map(drop)?)
                };
                Err(cause.after_undoing(deadline.renewed().run(undo).await))
            }
            stored => stored,
        }
    }
}
