//! Proving a credential that only the hub can try.
//!
//! The gateway uses stored Secrets only, so the credential is stored first, under a trial name and
//! without labels, so that no Application names it. The real name is never given a credential that
//! was not proved, an old one stays where it is, and the in-use rule cannot prevent rolling back.

use fleet_client::probe::{self, Proof};
use fleet_core::{ClusterName, Connection, keys::annotation, secret};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;

use crate::{
    deadline::{Deadline, Wait},
    dry_run::DryRun,
    error::{Context, Error, Result},
    registry::Registry,
};

/// What the gateway says until its cache has the Secret. Its status codes do not tell.
const NOT_SEEN_YET: [&str; 2] = ["no such cluster", "not found"];

pub struct Trial {
    stored: Cluster,
    /// Leads to the member through the gateway.
    pub client: Client,
}

impl Trial {
    /// Also removes the trials that earlier, cut-off joins of `cluster` left.
    pub async fn store(
        registry: &Registry,
        cluster: &ClusterName,
        connection: &Connection,
        deadline: Deadline,
    ) -> Result<Self> {
        let gateway = registry.gateway()?;
        deadline.run(sweep(registry, cluster)).await?;
        let mut secret = Secret::default();
        // A new name each time, or the gateway's cache could answer with an earlier credential.
        secret.metadata.generate_name = Some("fleet-trial-".to_owned());
        secret.metadata.annotations =
            Some([(annotation::TRIAL_FOR.to_owned(), cluster.to_string())].into());
        secret::store(&mut secret, connection);
        let stored = deadline.run(registry.create(&secret, DryRun::Off)).await;
        let stored = stored.map_err(|error| error.of_storing("a trial Secret"))?;
        let stored = Cluster::from(stored.ok_or(Error::Conflict)?);
        Ok(Self {
            client: gateway.client(stored.name(), Some(&connection.credential)),
            stored,
        })
    }

    pub async fn prove(&self, deadline: Deadline) -> Result<Proof> {
        let attempt = || async {
            match probe::prove(&self.client).await {
                Ok(proof) => Ok(Wait::Done(proof)),
                Err(failure)
                    if NOT_SEEN_YET
                        .iter()
                        .any(|words| failure.detail.contains(words)) =>
                {
                    Ok(Wait::Because(format!(
                        "the gateway has not seen the Secret ({}); check that it reads the registry namespace",
                        failure.detail
                    )))
                }
                Err(failure) => Err(Error::from(failure)),
            }
        };
        deadline
            .wait_for(attempt)
            .await
            .context("the gateway cannot use the credential")
    }

    /// Removes the trial's Secret, whatever became of the join.
    pub async fn end<T>(
        self,
        registry: &Registry,
        outcome: Result<T>,
        deadline: Deadline,
    ) -> Result<T> {
        let deleted = deadline
            .renewed()
            .run(registry.delete(&self.stored, DryRun::Off))
            .await;
        let removed = deleted.map(drop).map_err(|cause| Error::TrialLeft {
            name: self.stored.name().to_owned(),
            cause: cause.into(),
        });
        match outcome {
            Ok(joined) => removed.map(|()| joined).context("it joined"),
            Err(cause) => Err(cause.after_undoing(removed)),
        }
    }
}

async fn sweep(registry: &Registry, cluster: &ClusterName) -> Result<()> {
    let Some(fleet) = registry.earlier_snapshot().await? else {
        return Ok(());
    };
    for trial in &fleet.trials {
        if trial.annotation(annotation::TRIAL_FOR) == Some(cluster.as_str()) {
            let deleted = registry.delete(trial, DryRun::Off).await;
            deleted.context(format!("cannot remove the earlier trial {}", trial.name()))?;
        }
    }
    Ok(())
}
