//! Bringing a saved cluster back. It is a join, with the saved credential as the login.

use std::{collections::BTreeSet, sync::Arc};

use fleet_client::probe;
use fleet_core::{
    Connection,
    keys::{annotation, data, label},
    labels::Labels,
    login::Access,
    minted::Minted,
    rules,
    secret::{Contents, SecretView},
};
use fleet_tools::{Cluster, copies::CopyRecords};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;

use crate::{
    backup::SavedCluster,
    dry_run::DryRun,
    endpoint::require_same_member,
    error::{Error, Result},
    join::{Candidate, JoinOptions, Joiner, Mint, RouteOverrides, Verify},
    registry::Registry,
    session::Session,
    team::{self, Owner},
    token::{Account, AccountNames, Ended, end_account, until_uncontested, usual_and_interim},
};

pub use crate::token::TOKEN_CACHE;

pub struct Restorer<'a> {
    pub registry: &'a Registry,
    /// The names of all clusters in the backup. Two of those may be one member.
    pub names: Arc<BTreeSet<String>>,
    /// The role of a new token for a cluster whose backup has none.
    pub cluster_role: Option<String>,
    /// Without it, the saved credential is stored untried.
    pub verify: bool,
    pub dry_run: DryRun,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// The hub has the cluster already, as it was saved.
    Unchanged,
    WithOwnToken,
    WithSavedCredential,
    /// With a credential that only the cluster gateway can try.
    Unproved,
}

impl Restorer<'_> {
    /// `admin` is another login on the member, for when the saved credential does not suffice.
    pub async fn restore(&self, saved: &SavedCluster, admin: Option<&Access>) -> Result<Restored> {
        let (registry, deadline) = (self.registry, self.registry.deadline());
        let contents = rules::credential_label(saved.view(), &registry.settings.policy)?;
        let existing = match deadline.run(registry.cluster(&saved.name)).await {
            Err(Error::NoSuchCluster { .. }) => None,
            found => Some(found?),
        };
        if let Some(what) = existing.as_ref().and_then(|it| difference(saved, it)) {
            // The drill still says whether the backup would do on another hub.
            if let (true, Contents::Direct(connection)) =
                (self.dry_run.is_on() && self.verify, &contents)
            {
                self.prove(saved, connection).await?;
            }
            return Err(Error::Differs(what));
        }
        let Contents::Direct(connection) = contents else {
            return match existing {
                Some(_) => Ok(Restored::Unchanged),
                None => self.store_as_saved(saved).await,
            };
        };
        match existing {
            Some(_) if !self.verify => {}
            Some(_) if self.dry_run.is_on() => match self.prove(saved, &connection).await {
                Err(_) if admin.is_some() => {}
                proved => drop(proved?),
            },
            Some(cluster) => {
                let member = Session::stored(registry, &cluster)?.client;
                let works = probe::within(deadline.limit(), probe::authenticate(&member)).await;
                works.map_err(|failure| Error::StoredFails(failure.detail))?;
            }
            None => return self.join(saved, connection, admin).await,
        }
        Ok(Restored::Unchanged)
    }

    async fn prove(&self, saved: &SavedCluster, connection: &Connection) -> Result<Session> {
        let session = Session::new(connection, &self.registry.options.member_client)?;
        let proof =
            probe::within(self.registry.options.timeout, probe::prove(&session.client)).await;
        let id = proof.map_err(Error::SavedFails)?.id;
        require_same_member(
            saved.view().cluster_id(),
            id.as_deref(),
            &connection.credential,
        )?;
        Ok(session)
    }

    async fn join(
        &self,
        saved: &SavedCluster,
        connection: Connection,
        admin: Option<&Access>,
    ) -> Result<Restored> {
        let (login, minted) = (Access::from(connection.clone()), Minted::of(saved.view()));
        let as_saved = || self.join_with(saved, &connection, login.clone(), None);
        if !self.verify {
            return as_saved().await;
        }
        let failure = match self.prove(saved, &connection).await {
            Ok(_) if minted.is_none() => return as_saved().await,
            Ok(session) => match self.mint(saved, &connection, &session, &login).await {
                // A narrow role cannot make an account, so its token serves until someone rotates it.
                Err(error) if error.has_code(403) || matches!(error, Error::RoleUnknown) => None,
                minted => return minted,
            },
            Err(dead) => Some(dead),
        };
        match (admin, failure) {
            (Some(admin), _) => {
                let session = Session::sign_in(admin, &self.registry.options.member_client).await?;
                self.mint(saved, &connection, &session, admin).await
            }
            (None, Some(dead)) => Err(dead),
            (None, None) => as_saved().await,
        }
    }

    /// The new token has the role of the saved one, and never a guess.
    async fn mint(
        &self,
        saved: &SavedCluster,
        connection: &Connection,
        session: &Session,
        login: &Access,
    ) -> Result<Restored> {
        let mut role = saved.view().annotation(annotation::ROLE).map(str::to_owned);
        if let (None, Some(minted)) = (&role, Minted::of(saved.view())) {
            let account = Account::on(&session.client, &minted.account_ref());
            role = self.registry.deadline().run(account.role()).await.ok();
        }
        let role = role
            .or(self.cluster_role.clone())
            .ok_or(Error::RoleUnknown)?;
        self.join_with(saved, connection, login.clone(), Some(role))
            .await
    }

    /// With a `role`, a token is minted. Without one, the login's own credential is stored.
    async fn join_with(
        &self,
        saved: &SavedCluster,
        connection: &Connection,
        login: Access,
        role: Option<String>,
    ) -> Result<Restored> {
        let server = &connection.server;
        let mints = role.is_some();
        let options = JoinOptions {
            dry_run: self.dry_run,
            restored: Arc::clone(&self.names),
            // Whoever joined the cluster has already decided on these.
            allow_expiring: true,
            allow_http: login.server.endpoint == server.endpoint,
            verify: if self.verify {
                Verify::Directly
            } else {
                Verify::Skip
            },
            mint: if mints { Mint::Always } else { Mint::Never },
            cluster_role: role,
            account_namespace: Minted::of(saved.view())
                .filter(|_| mints)
                .map(|it| it.namespace),
            route: RouteOverrides {
                endpoint: Some(server.endpoint.clone()),
                proxy: Some(server.proxy.clone()),
            },
            ..JoinOptions::default()
        };
        let candidate = Candidate {
            labels: saved.labels.clone(),
            is_backup: true,
            saved_id: saved.view().cluster_id().map(str::to_owned),
            saved_annotations: saved.annotations.clone(),
            saved_data: saved.data.clone(),
            ..Candidate::new(saved.name.parse()?, login)
        };
        Box::pin(Joiner::new(self.registry, &options)?.join(candidate)).await?;
        Ok(if mints {
            Restored::WithOwnToken
        } else {
            Restored::WithSavedCredential
        })
    }

    async fn store_as_saved(&self, saved: &SavedCluster) -> Result<Restored> {
        rules::reserved_name(&saved.name, &self.registry.settings.policy)?;
        let create = self.registry.create(&secret_of(saved), self.dry_run).await;
        create.map(|_| Restored::Unproved)
    }

    /// Whether this is the registry that a backup calls `account`.
    pub async fn is_the_hub(&self, account: &str) -> Result<bool> {
        let names = self
            .registry
            .deadline()
            .run(AccountNames::of(self.registry))
            .await?;
        Ok(names.borrower() == account)
    }

    /// Ends the access of the `earlier` registry to the member of a cluster that has been restored.
    /// Call it once every cluster has been restored, since several may share an account.
    pub async fn take_over(
        &self,
        saved: &SavedCluster,
        earlier: &str,
        admin: Option<&Access>,
    ) -> Result<()> {
        let registry = self.registry;
        let names = AccountNames::of(registry).await?;
        let session = match admin {
            Some(admin) => Session::sign_in(admin, &registry.options.member_client).await?,
            None => Session::stored(registry, &registry.cluster(&saved.name).await?)?,
        };
        team::remove_if(&session.client, |it: Owner<'_>| it.registry == earlier).await?;
        let minted = Minted::of(saved.view()).ok_or(Error::SharedWithEarlierHub)?;
        if names.is_own(&minted.account_ref()) {
            return Ok(());
        }
        for account in usual_and_interim(&minted.account_ref()) {
            if let Ended::HeldBy(holders) =
                until_uncontested(|| end_account(registry, &session, &account)).await?
            {
                return Err(Error::StillBorrows(holders.join("\", \"")));
            }
        }
        Ok(())
    }
}

fn secret_of(saved: &SavedCluster) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(saved.name.clone()),
            labels: Some(saved.labels.clone()),
            annotations: Some(saved.annotations.clone()),
            ..ObjectMeta::default()
        },
        data: Some(saved.data.clone()),
        ..Secret::default()
    }
}

/// The first thing in which `existing` is not the `saved` cluster. Its credential and CA may have
/// been renewed, and it may have learned what the backup did not know.
fn difference(saved: &SavedCluster, existing: &Cluster) -> Option<String> {
    let Cluster::Secret(secret) = existing else {
        return Some("way of joining".to_owned());
    };
    let (now, then) = (SavedCluster::of(secret), saved);
    let limits = |it: &SavedCluster| {
        let records = CopyRecords::of(&secret_of(it).into()).unwrap_or_default();
        Vec::from_iter(
            records
                .limited()
                .map(|(namespace, limits)| (namespace.clone(), limits.clone())),
        )
    };
    let is_learned = |key: &str| {
        [annotation::ROLE, annotation::CLUSTER_ID].contains(&key)
            && !then.annotations.contains_key(key)
    };
    let is_compared = |key: &&String| {
        !is_learned(key)
            && ![
                annotation::COPY_LIMITS,
                annotation::DERIVED_KEYS,
                label::CREDENTIAL_TYPE,
            ]
            .contains(&key.as_str())
    };
    let changed = |now: &Labels, then: &Labels| {
        let mut keys = now.keys().chain(then.keys()).filter(is_compared);
        keys.find(|&key| now.get(key) != then.get(key)).cloned()
    };
    let address = |it: SecretView<'_>| {
        (
            it.endpoint().ok(),
            it.value(data::PROXY_URL).map(<[u8]>::to_vec),
        )
    };
    if address(now.view()) != address(then.view()) {
        Some("address".to_owned())
    } else if let Some(key) = changed(&now.labels, &then.labels) {
        Some(format!("label {key}"))
    } else if let Some(key) = changed(&now.annotations, &then.annotations) {
        Some(format!("annotation {key}"))
    } else {
        (limits(&now) != limits(then)).then(|| "limit on a copy".to_owned())
    }
}
