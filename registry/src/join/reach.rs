//! Signing in to a member from here, to prove that it lets us in.

use fleet_client::probe::{self, Failure, Proof, Reason};
use fleet_core::{Connection, Credential, Server, login::Access};
use kube::Client;

use super::request::{Candidate, Verify};
use crate::{
    deadline::Deadline,
    error::{Context, Error, Result},
    progress::Notice,
    registry::Registry,
    session::Session,
};

/// A member as far as it has been tried.
pub struct Reached {
    pub way_in: WayIn,
    pub proof: Option<Proof>,
}

pub enum WayIn {
    /// A credential to store. There is no client in a dry run where only the hub can reach the member.
    Credential(Credential, Option<Client>),
    /// A login with which to mint one.
    Login(Box<Session>),
}

impl Reached {
    pub fn client(&self) -> Option<&Client> {
        match &self.way_in {
            WayIn::Credential(_, client) => client.as_ref(),
            WayIn::Login(session) => Some(&session.client),
        }
    }
}

/// With the kubeconfig's own credential or, if that fails, its spare.
pub async fn with_credential(
    registry: &Registry,
    candidate: &Candidate,
    server: &Server,
    (credential, spare): (Credential, Option<Credential>),
    verify: Verify,
    deadline: Deadline,
) -> Result<Reached> {
    let attempt = |credential: Credential| async move {
        let connection = Connection {
            server: server.clone(),
            credential,
        };
        let client = Session::new(&connection, &registry.options.member_client)?.client;
        let proof = match verify {
            Verify::Skip => None,
            _ => {
                let proof = probe::prove(&client).await;
                Some(
                    proof
                        .map_err(|failure| failure.with_expiry(connection.credential.expires()))?,
                )
            }
        };
        let way_in = WayIn::Credential(connection.credential, Some(client));
        Ok::<_, Failure>(Reached { way_in, proof })
    };
    let either = async {
        Ok::<_, Error>(match (attempt(credential).await, spare) {
            (Err(failure), Some(certificate))
                if matches!(
                    failure.reason,
                    Reason::Unauthorized | Reason::Anonymous | Reason::Tls
                ) =>
            {
                registry.report(candidate.name.as_str(), Notice::TryingCertificate);
                attempt(certificate).await?
            }
            (reached, _) => reached?,
        })
    };
    deadline.run(either).await.context(cannot_sign_in(server))
}

/// With the kubeconfig's login, whatever its kind. The deadline that it gives starts after any
/// exec plugin has run: on a terminal, those of a batch run one after another.
pub async fn with_login(
    registry: &Registry,
    candidate: &Candidate,
    server: &Server,
) -> Result<(Reached, Deadline)> {
    let access = Access {
        server: server.clone(),
        login: candidate.access.login.clone(),
    };
    let sign_in = async {
        let session = Session::sign_in(&access, &registry.options.member_client).await?;
        let deadline = registry.deadline();
        let prove = async {
            let proof = probe::prove(&session.client).await;
            proof.map_err(|failure| Error::from(failure.with_expiry(access.login.expires())))
        };
        let proof = deadline.run(prove).await?;
        let way_in = WayIn::Login(session.into());
        Ok::<_, Error>((
            Reached {
                way_in,
                proof: Some(proof),
            },
            deadline,
        ))
    };
    sign_in.await.context(cannot_sign_in(server))
}

fn cannot_sign_in(server: &Server) -> String {
    format!("cannot sign in to {}", server.endpoint)
}
