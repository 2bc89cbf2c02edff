mod hub_checks;
mod registry_checks;

use std::fmt::Display;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use serde::Serialize;

use crate::{
    exit::Reported,
    flags::Global,
    hub::{Entry, Hub},
    output::{self, Format, Items},
    ui,
};

/// Check that the webhook enforces and that the registry is sound. Exits 1 on findings
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet doctor
  kubectl fleet doctor -o json")]
pub struct Doctor {
    /// Print data instead of a table
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    subject: String,
    message: String,
}

impl Finding {
    fn new(check: &'static str, subject: impl Display, message: impl Display) -> Self {
        Self {
            check,
            subject: subject.to_string(),
            message: message.to_string(),
        }
    }
}

impl Doctor {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let findings = global.deadline().run(examine(&hub)).await?;
        match self.output {
            Some(format) => output::document(&Items { items: &findings }, format)?,
            None if findings.is_empty() => ui::note("no findings"),
            None => {
                let rows = findings.iter().map(|finding| {
                    vec![
                        finding.check.to_owned(),
                        finding.subject.clone(),
                        finding.message.clone(),
                    ]
                });
                output::table(
                    [output::header(&["CHECK", "SUBJECT", "FINDING"])]
                        .into_iter()
                        .chain(rows),
                )?;
            }
        }
        ensure!(findings.is_empty(), Reported);
        Ok(())
    }
}

async fn examine(hub: &Hub<'_>) -> Result<Vec<Finding>> {
    let mut findings = hub_checks::settings(hub);
    findings.extend(hub_checks::webhook(hub).await?);

    let secrets = hub
        .secrets()
        .list(&ListParams::default())
        .await
        .context("cannot list the registry")?;
    let managed = crate::hub::visible(hub.managed_clusters().list(&ListParams::default()).await)
        .context("cannot list ManagedClusters")?;
    let secrets = secrets
        .into_iter()
        .map(|secret| Entry::Secret(secret.into()));
    let entries: Vec<_> = secrets
        .chain(
            managed
                .into_iter()
                .flatten()
                .map(|cluster| Entry::Managed(cluster.into())),
        )
        .collect();
    findings.extend(registry_checks::all(&entries, &hub.policy, hub.id().await?));
    findings.extend(hub_checks::gitops_clusters(hub).await?);
    Ok(findings)
}
