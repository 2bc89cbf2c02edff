//! Working on a member that is registered.

use fleet_client::probe;
use fleet_core::{Connection, Credential, Server, login::Access, minted::Minted, secret::Contents};
use fleet_tools::Cluster;
use kube::Client;

use crate::{
    endpoint::require_encrypted,
    error::{Error, Result},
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
        let found = Identity {
            id: probe::prove(&session.client).await?.id,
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

    pub fn with_credential(&self, credential: Credential) -> Result<Self, fleet_client::Error> {
        let server = self.server.clone();
        Self::new(&Connection { server, credential }, &self.options)
    }
}
