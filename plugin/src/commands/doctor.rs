mod auto_join_checks;
mod copy_checks;
mod discovery;
mod finding;
mod health_checks;
mod hub_checks;
mod integration_checks;
mod registry_checks;
mod registry_secrets;
mod report;
mod revocation_checks;
mod usage_checks;
mod webhook_checks;

use anyhow::{Result, ensure};
use fleet_registry::{Hooks, Registry};
use fleet_tools::Cluster;
use kube::api::ListParams;

use self::report::{Report, Unchecked};
use crate::{
    flags::Global,
    hub::Hub,
    install::permissions::Permission,
    ui::{
        self, Reported,
        output::{self, Format},
    },
};

/// Without these, exit code 0 would say nothing.
const ESSENTIAL_CHECKS: [&str; 2] = ["webhook", "registry"];
const VELA_NOTE: &str = "KubeVela runs here. `vela cluster detach` and `vela cluster rename` work in steps, and if the webhook refuses a later one, they strand resources or lose the credential; use `kubectl fleet detach` and `kubectl fleet rename`";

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

impl Doctor {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let report = global.deadline().run(examine(&hub)).await?;
        match self.output {
            Some(format) => output::document(&report, format)?,
            None => print(&report)?,
        }
        for Unchecked { check, needs } in &report.unchecked {
            ui::note(format_args!(
                "not checked: {check}, which needs the right to {needs}"
            ));
        }
        copy_checks::summary(&report.copies)
            .iter()
            .for_each(ui::note);
        for note in &report.notes {
            ui::note(format_args!("note: {note}"));
        }
        let mut unchecked = report.unchecked.iter();
        let is_blind = unchecked.any(|one| ESSENTIAL_CHECKS.contains(&one.check));
        ensure!(report.findings.is_empty() && !is_blind, Reported);
        Ok(())
    }
}

fn print(report: &Report) -> Result<()> {
    if report.findings.is_empty() {
        ui::note(if report.unchecked.is_empty() && !report.lacks_health {
            "no findings"
        } else {
            "no findings in what could be checked"
        });
        return Ok(());
    }
    let rows = report.findings.iter().map(|finding| {
        vec![
            finding.check.to_owned(),
            finding.subject.clone(),
            finding.message.clone(),
        ]
    });
    let header = output::header(&["CHECK", "SUBJECT", "FINDING"]);
    output::table([header].into_iter().chain(rows))
}

async fn examine(hub: &Registry) -> Result<Report> {
    let mut report = Report::default();
    let hooks = Hooks::read(&hub.client).await?;
    webhook_checks::policy(hub, &hooks, &mut report).await?;
    hub_checks::gateway(hub, &mut report);
    webhook_checks::enforcement(hub, &hooks, &mut report).await?;
    webhook_checks::rollouts(hub, &hooks, &mut report).await?;
    integration_checks::all(hub, &hooks, &mut report).await?;

    let sources = usage_checks::served_sources(hub, &mut report).await;
    if let Some(namespace) = hooks.namespace() {
        webhook_checks::permissions(hub, namespace, &mut report).await?;
        usage_checks::webhook_permissions(hub, &sources, &mut report).await?;
    }

    let (objects, is_whole) = stored_objects(hub, &mut report).await?;
    let (policy, hub_id) = (&hub.settings.policy, hub.id().await?);
    report
        .findings
        .extend(registry_checks::all(&objects, policy, hub_id));
    if is_whole {
        let is_cluster = |one: &&Cluster| one.secret().is_none_or(|secret| secret.is_cluster());
        let clusters = objects.iter().filter(is_cluster).map(Cluster::name);
        usage_checks::users(hub, &sources, &clusters.collect(), &mut report).await?;
        copy_checks::all(hub, &objects, &mut report).await?;
    }
    auto_join_checks::all(hub, &objects, &mut report).await?;
    health_checks::members(hub, &objects, &mut report).await?;
    revocation_checks::all(hub, &objects, &mut report).await;
    hub_checks::gitops_clusters(hub, &mut report).await?;

    if hub.settings.gateway.is_some() || sources.contains(usage_checks::APPLICATIONS) {
        report.notes.push(VELA_NOTE);
    }
    Ok(report)
}

/// The registry namespace's Secrets that concern us and the ManagedClusters, and whether both could be listed.
async fn stored_objects(hub: &Registry, report: &mut Report) -> Result<(Vec<Cluster>, bool)> {
    let all = ListParams::default();
    let right = Permission::to("list", "secrets").within(hub.namespace());
    let secrets = report.if_permitted("registry", right, registry_secrets::list(hub).await)?;
    let resource = "managedclusters.cluster.open-cluster-management.io";
    let managed = hub.managed_clusters().list(&all).await;
    let managed = report
        .if_listable(&hub.client, "ocm", resource, managed)
        .await?;

    let is_whole = secrets.is_some() && managed.is_some();
    let secrets = secrets.into_iter().flatten().map(Cluster::from);
    let managed = managed.into_iter().flatten().map(Cluster::from);
    Ok((secrets.chain(managed).collect(), is_whole))
}
