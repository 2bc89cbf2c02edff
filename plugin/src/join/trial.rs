//! `--via-gateway`: proving a credential that only the hub can try.
//!
//! The gateway uses stored Secrets only, so the credential is stored first, under a trial name
//! and without labels, so that no Application names it. The real name is never given a credential that was not proved, an
//! old one stays where it is, and the in-use rule cannot stand in the way of rolling back.

use anyhow::{Context, Result, anyhow, bail};
use fleet_core::{
    ClusterName, Connection,
    keys::annotation,
    probe::{self, Proof},
    secret,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;

use crate::{
    deadline::{Deadline, Wait},
    flags::DryRun,
    hub::{Entry, Hub, was_refused},
    ui,
};

/// What the gateway says until its cache has the Secret.
const NOT_SEEN_YET: [&str; 2] = ["no such cluster", "not found"];

pub struct Trial {
    entry: Entry,
    /// Leads to the member through the gateway.
    pub client: Client,
}

impl Trial {
    pub async fn store(
        hub: &Hub<'_>,
        cluster: &ClusterName,
        connection: &Connection,
        deadline: Deadline,
    ) -> Result<Self> {
        let gateway = hub.require_gateway()?;
        let mut secret = Secret::default();
        // A new name each time, or the gateway's cache could answer with an earlier credential.
        secret.metadata.generate_name = Some("fleet-trial-".to_owned());
        secret.metadata.annotations =
            Some([(annotation::TRIAL_FOR.to_owned(), cluster.to_string())].into());
        secret::store(&mut secret, connection);
        let stored = match deadline.run(hub.create(&secret, DryRun::None)).await {
            Err(error) if !was_refused(&error) => Err(error
                .context("the hub may or may not have stored a trial Secret, so run this again")),
            other => other?.context("the hub stored nothing"),
        }?;
        let entry = Entry::Secret(stored.into());
        Ok(Self {
            client: gateway.client(entry.name()),
            entry,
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
                Err(failure) => bail!(failure),
            }
        };
        deadline
            .wait_for(attempt)
            .await
            .context("the gateway cannot use the credential")
    }

    /// Removes the trial's Secret, whatever became of the join.
    pub async fn end<T>(self, hub: &Hub<'_>, outcome: Result<T>, deadline: Deadline) -> Result<T> {
        let Err(failure) = deadline
            .renewed()
            .run(hub.delete(&self.entry, DryRun::None))
            .await
        else {
            return outcome;
        };
        let left = format!(
            "the trial Secret could not be removed ({}); run `kubectl fleet detach {} --hub-only`",
            ui::describe(&failure),
            self.entry.name()
        );
        Err(match outcome {
            Ok(_) => anyhow!("it joined, but {left}"),
            Err(cause) => anyhow!("{}; rolling back failed too: {left}", ui::describe(&cause)),
        })
    }

    /// Removes the trials that earlier, cut-off joins of `cluster` left.
    pub async fn sweep(hub: &Hub<'_>, cluster: &ClusterName, known: &[Entry]) -> Result<()> {
        for entry in known
            .iter()
            .filter(|entry| entry.annotation(annotation::TRIAL_FOR) == Some(cluster.as_str()))
        {
            hub.delete(entry, DryRun::None)
                .await
                .with_context(|| format!("cannot remove the earlier trial {}", entry.name()))?;
        }
        Ok(())
    }
}
