use std::future::pending;

use anyhow::{Result, ensure};
use fleet_client::probe::{Failure, Proof, Reason, within};
use fleet_core::keys;
use fleet_registry::{
    edit,
    probe::{Measured, measure, probe},
};
use fleet_tools::Cluster;
use serde::Serialize;

use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    selection::{Filter, Target},
    ui::{
        self, Batch, Reported,
        output::{self, Format, Items, cell},
    },
};

/// Sign in to clusters with their stored credentials. Exits 1 if any is unhealthy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet probe
  kubectl fleet probe prod --refresh
  kubectl fleet probe -l env=prod --timeout 5s -o json")]
pub struct Probe {
    #[command(flatten)]
    filter: Filter,
    /// Go through KubeVela's cluster gateway, as the hub does
    #[arg(long)]
    via_gateway: bool,
    /// Record each healthy member's version, and its id if that is missing
    #[arg(long)]
    refresh: bool,
    /// Print data instead of a table
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Health {
    name: String,
    healthy: bool,
    reason: Option<Reason>,
    latency_ms: Option<u128>,
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip)]
    refresh_failed: bool,
}

impl Probe {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = if self.refresh {
            Hub::connect_to_write(global).await?
        } else {
            Hub::connect(global).await?
        };
        if self.via_gateway {
            hub.gateway()?;
        }
        let targets = self.filter.targets(&hub).await?;
        if targets.is_empty() && self.filter.is_everything() {
            ui::note(format_args!(
                "{hub} has no clusters in {}, so nothing was probed; check the context and the namespace",
                hub.namespace()
            ));
        }
        let examine = |target| self.examine(&hub, target);
        let (results, uninterrupted) = self
            .batch
            .map_interruptibly(pending(), targets, examine)
            .await;
        match self.output {
            Some(format) => output::document(&Items { items: &results }, format)?,
            None if results.is_empty() && self.filter.selector.is_some() => {}
            None => {
                let header =
                    output::header(&["NAME", "HEALTHY", "REASON", "LATENCY", "VERSION", "MESSAGE"]);
                output::table([header].into_iter().chain(results.iter().map(Health::row)))?;
            }
        }
        uninterrupted?;
        ensure!(
            results
                .iter()
                .all(|health| health.healthy && !health.refresh_failed),
            Reported
        );
        Ok(())
    }

    async fn examine(&self, hub: &Hub<'_>, target: Target) -> Health {
        let mut health = Health {
            name: target.name().to_owned(),
            ..Health::default()
        };
        let mut measured = Measured::default();
        let sign_in = self.sign_in(hub, target, &mut measured);
        let outcome = within(hub.deadline().limit(), sign_in).await;
        health.latency_ms = measured.latency.map(|latency| latency.as_millis());
        health.version = measured.version;
        match outcome {
            Ok(found) => {
                health.healthy = true;
                if let Some((cluster, proof)) = found.filter(|_| self.refresh)
                    && let Err(error) =
                        edit::record_proof(hub, cluster, proof, self.dry_run.mode).await
                {
                    ui::error(
                        &anyhow::Error::from(error)
                            .context(format!("cannot refresh \"{}\"", health.name)),
                    );
                    health.refresh_failed = true;
                }
            }
            Err(failure) => {
                (health.reason, health.message) = (Some(failure.reason), Some(failure.to_string()))
            }
        }
        health
    }

    /// Gives the cluster and what its cluster said, where there is something to record.
    async fn sign_in(
        &self,
        hub: &Hub<'_>,
        target: Target,
        measured: &mut Measured,
    ) -> Result<Option<(Cluster, Proof)>, Failure> {
        if matches!(&target, Target::Named(name) if name == keys::LOCAL) {
            return measure(&hub.client, measured).await.map(|_| None);
        }
        let cluster = target
            .cluster(hub)
            .await
            .map_err(|error| Failure::new(Reason::Invalid, ui::describe(&error.into())))?;
        let proof = probe(hub, &cluster, self.via_gateway, measured).await?;
        Ok(Some((cluster, proof)))
    }
}

impl Health {
    fn row(&self) -> Vec<String> {
        let latency = self.latency_ms.map(|ms| format!("{ms}ms"));
        vec![
            self.name.clone(),
            self.healthy.to_string(),
            cell(self.reason),
            cell(latency),
            cell(self.version.as_ref()),
            cell(self.message.as_ref()),
        ]
    }
}
