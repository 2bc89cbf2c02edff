//! Working on a member that is registered.

use fleet_client::probe::{self, Reason};
use fleet_core::{Connection, Credential, Server, login::Access, minted::Minted, secret::Contents};
use fleet_core::{credential::Token, keys::data, secret::SecretView};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;

use crate::{
    deadline::Wait,
    endpoint::require_encrypted,
    error::{Error, Result, TOKEN_REJECTED},
    identity::Identity,
    registry::Registry,
};

/// A client of a member, and the way there for clients with other credentials.
#[derive(Clone)]
pub(crate) struct Session {
    pub client: Client,
    /// The minted token that `client` signs in with. Revoking it ends the session.
    pub token: Option<Minted>,
    server: Server,
    options: fleet_client::Options,
}

impl Session {
    pub fn new(
        connection: &Connection,
        options: &fleet_client::Options,
    ) -> Result<Self, fleet_client::Error> {
        Ok(Self {
            client: fleet_client::for_member(connection, options)?,
            token: Minted::of_credential(&connection.credential),
            server: connection.server.clone(),
            options: options.clone(),
        })
    }

    /// With the credential that the hub stores.
    pub fn stored(registry: &Registry, cluster: &Cluster) -> Result<Self> {
        match cluster
            .secret()
            .map(|secret| secret.contents())
            .transpose()?
        {
            Some(Contents::Direct(connection)) => {
                Ok(Self::new(&connection, &registry.options.member_client)?)
            }
            _ => Err(Error::NoRoute),
        }
    }

    /// With a kubeconfig's login, which may run an exec plugin.
    pub async fn sign_in(access: &Access, options: &fleet_client::Options) -> Result<Self> {
        let stored = access.login.storable().ok();
        Ok(Self {
            client: fleet_client::connect_member(access, options).await?,
            token: stored.and_then(|(credential, _)| Minted::of_credential(&credential)),
            server: access.server.clone(),
            options: options.clone(),
        })
    }

    /// With a login that the user gave for `cluster`, once it is sure to lead there.
    pub async fn checked(registry: &Registry, access: &Access, cluster: &Cluster) -> Result<Self> {
        require_encrypted(&access.server, Identity::of(cluster).endpoint.as_ref())?;
        let session = Self::sign_in(access, &registry.options.member_client).await?;
        let proof = probe::prove(&session.client).await;
        let proof = proof.map_err(|failure| failure.with_expiry(access.login.expires()))?;
        let found = Identity {
            id: proof.id,
            endpoint: Some(access.server.endpoint.clone()),
        };
        if found.is_same(&Identity::of(cluster)) {
            Ok(session)
        } else if found.id.is_some() && cluster.id().is_some() {
            Err(Error::OtherMember)
        } else {
            Err(Error::UnprovedMember)
        }
    }

    /// With the token in a token Secret, once the member has filled that in and accepts it.
    pub async fn with_token_in(&self, secret: &Secret) -> Result<Wait<(Self, Credential)>> {
        let token = SecretView::from(secret).value(data::TOKEN);
        let Some(Ok(token)) = token.map(Token::new) else {
            let why = "the member's controller manager has not filled in the token";
            return Ok(Wait::Because(why.to_owned()));
        };
        let credential = Credential::Token(token);
        let session = self.with_credential(credential.clone())?;
        match probe::authenticate(&session.client).await {
            Ok(()) => Ok(Wait::Done((session, credential))),
            // The API server checks tokens against a cache.
            Err(failure) if failure.reason == Reason::Unauthorized => {
                Ok(Wait::Because(TOKEN_REJECTED.to_owned()))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    pub fn with_credential(&self, credential: Credential) -> Result<Self, fleet_client::Error> {
        let server = self.server.clone();
        Self::new(&Connection { server, credential }, &self.options)
    }
}
