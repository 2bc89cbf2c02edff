//! The three ways of proving that a member lets us in.

use anyhow::{Context, Result};
use fleet_core::{
    Connection, Credential, client,
    login::Access,
    probe::{self, Failure, Proof, Reason},
};
use kube::Client;

use super::Attempt;
use crate::{
    deadline::Deadline,
    join::{Joined, trial::Trial},
};

/// A member as far as it has been tried.
pub struct Reached {
    /// Absent where only the hub can reach the member and this is a dry run.
    pub client: Option<Client>,
    /// Absent if a token is to be minted.
    pub credential: Option<Credential>,
    pub proof: Option<Proof>,
}

impl Attempt<'_> {
    /// Joins with the kubeconfig's own credential or, if that fails, its `spare`.
    pub(super) async fn with_credential(
        &self,
        credential: Credential,
        spare: Option<Credential>,
        deadline: Deadline,
    ) -> Result<Joined> {
        let either = async {
            match (self.try_credential(credential).await, spare) {
                (Err(failure), Some(certificate))
                    if matches!(
                        failure.reason,
                        Reason::Unauthorized | Reason::Anonymous | Reason::Tls
                    ) =>
                {
                    self.warn("the token does not work; trying the client certificate instead");
                    self.try_credential(certificate).await
                }
                (reached, _) => reached,
            }
        };
        let reached = deadline
            .run(either)
            .await
            .with_context(|| self.cannot_sign_in())?;
        self.register(reached, deadline).await
    }

    async fn try_credential(&self, credential: Credential) -> Result<Reached, Failure> {
        let client = self.client_with(credential.clone())?;
        let proof = if self.flags.no_verify {
            None
        } else {
            Some(probe::prove(&client).await?)
        };
        Ok(Reached {
            client: Some(client),
            credential: Some(credential),
            proof,
        })
    }

    pub(super) fn client_with(&self, credential: Credential) -> Result<Client, client::Error> {
        client::for_connection(
            &Connection {
                server: self.route.for_us.clone(),
                credential,
            },
            &self.hub.member_options(),
        )
    }

    /// Joins by using the kubeconfig's login once, to mint a token.
    pub(super) async fn with_login(&self) -> Result<Joined> {
        let access = Access {
            server: self.route.for_us.clone(),
            login: self.candidate.access.login.clone(),
        };
        let client = client::connect(&access, &self.hub.member_options())
            .await
            .with_context(|| self.cannot_sign_in())?;
        // Only now: on a terminal, the exec plugins of a batch run one after another.
        let deadline = self.hub.global.deadline();
        let proof = deadline
            .run(probe::prove(&client))
            .await
            .with_context(|| self.cannot_sign_in())?;
        self.register(
            Reached {
                client: Some(client),
                credential: None,
                proof: Some(proof),
            },
            deadline,
        )
        .await
    }

    pub(super) async fn via_gateway(
        &self,
        credential: Credential,
        deadline: Deadline,
    ) -> Result<Joined> {
        let (hub, name) = (self.hub, &self.candidate.name);
        let mut reached = Reached {
            client: None,
            credential: Some(credential.clone()),
            proof: None,
        };
        if self.settings.dry_run.is_on() {
            self.warn(
                "a dry run stores nothing for the gateway to try, so the credential is unproved",
            );
            return self.register(reached, deadline).await;
        }
        deadline
            .run(async { Trial::sweep(hub, name, self.roster.trials().await?).await })
            .await?;
        let trial = Trial::store(
            hub,
            name,
            &Connection {
                server: self.route.for_hub.clone(),
                credential,
            },
            deadline,
        )
        .await?;
        let join = async {
            (reached.client, reached.proof) = (
                Some(trial.client.clone()),
                Some(trial.prove(deadline).await?),
            );
            self.register(reached, deadline).await
        };
        let outcome = join.await;
        trial.end(hub, outcome, deadline).await
    }

    fn cannot_sign_in(&self) -> String {
        format!("cannot sign in to {}", self.route.for_us.endpoint)
    }
}
