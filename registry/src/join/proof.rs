//! Proving what a join stores: the credential, at the hub's address for the member and with the
//! hub's trust in it. The kubeconfig's own way there says nothing about those.

use std::time::Duration;

use fleet_client::probe::{self, Failure, Proof, Reason};
use fleet_core::{Connection, Credential, Server, credential::Token};

use super::{record::Record, register::Registration, request::Verify};
use crate::{
    endpoint::require_same_member,
    error::{Error, Result},
    session::Session,
};

/// The longest wait for an address that need not answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether nothing answered, as at an address that only the hub reaches.
pub(super) fn is_silence(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::Dns | Reason::Refused | Reason::Unreachable | Reason::Timeout
    )
}

impl Registration<'_> {
    /// How long to wait for an address that need not answer, so that time is left for the join.
    pub(super) fn patience(&self) -> Duration {
        PATIENCE.min(self.deadline.limit() / 4)
    }

    /// The connection to store for `credential`, which works at the kubeconfig's address, where
    /// the member has the id `id`.
    pub(super) async fn proved(
        &self,
        credential: Credential,
        id: Option<&str>,
        record: &Record,
    ) -> Result<Connection> {
        let (server, proof) = self.try_route(&credential, record).await?;
        if let Some(proof) = proof {
            require_same_member(id, proof.id.as_deref(), &credential)?;
        }
        Ok(Connection { server, credential })
    }

    /// For a dry run, which has no token yet: a server that rejects a made-up one has at least
    /// answered, and is trusted.
    pub(super) async fn rehearse_route(&self, record: &Record) -> Result<()> {
        let Ok(made_up) = Token::new("dry-run").map(Credential::Token) else {
            return Ok(());
        };
        match self.try_route(&made_up, record).await {
            Err(Error::FailsAtAddress { failure, .. })
                if matches!(failure.reason, Reason::Unauthorized | Reason::Anonymous) =>
            {
                Ok(())
            }
            tried => tried.map(drop),
        }
    }

    /// The server to store, and what it has said unless it was not tried or need not answer.
    async fn try_route(
        &self,
        credential: &Credential,
        record: &Record,
    ) -> Result<(Server, Option<Proof>)> {
        let route = self.route;
        if self.options.verify != Verify::Directly || route.for_hub == route.for_us {
            return Ok((route.for_hub.clone(), None));
        }
        // A first join breaks nothing that worked, so its address may be one that only the hub reaches.
        let is_first = record.previous().is_none();
        let limit = if is_first {
            self.patience()
        } else {
            self.deadline.limit() / 2
        };
        let mut server = &route.for_hub;
        let mut outcome = self.sign_in(server, credential, limit).await;
        if let Some(other) = &route.with_other_trust
            && outcome.as_ref().is_err_and(|it| it.reason == Reason::Tls)
        {
            server = other;
            outcome = self.sign_in(server, credential, limit).await;
        }
        match outcome {
            Ok(proof) => Ok((server.clone(), Some(proof))),
            Err(failure) if is_first && is_silence(&failure) => Ok((server.clone(), None)),
            Err(failure) => Err(Error::FailsAtAddress {
                address: server.endpoint.to_string(),
                failure,
            }),
        }
    }

    pub(super) async fn sign_in(
        &self,
        server: &Server,
        credential: &Credential,
        limit: Duration,
    ) -> Result<Proof, Failure> {
        let connection = Connection {
            server: server.clone(),
            credential: credential.clone(),
        };
        let member = Session::new(&connection, &self.registry.options.member_client)?.client;
        probe::within(limit, probe::prove(&member)).await
    }
}
