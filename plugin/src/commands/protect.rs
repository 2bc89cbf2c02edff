use anyhow::{Result, ensure};
use fleet_core::{
    keys::{LOCAL, annotation::PROTECTED},
    policy::Mode,
};
use fleet_registry::{
    edit::{self, Changes, Edited},
    protection,
};
use kube::ResourceExt;

use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    selection::{Selection, Target},
    ui::{self, Batch, output},
};

/// Forbid detaching and renaming clusters, even with --force; with `install --guard workloads`, deleting their workloads too
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet protect prod --reason 'the shop runs here'
  kubectl fleet protect -l env=prod -y
  kubectl fleet protect local
  kubectl fleet protect argocd/cluster-prod")]
pub struct Protect {
    #[command(flatten)]
    clusters: Clusters,
    /// What a refusal is to say [default: the reason that it has]
    #[arg(long)]
    reason: Option<String>,
}

/// Let protected clusters be detached and renamed again
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet unprotect prod")]
pub struct Unprotect {
    #[command(flatten)]
    clusters: Clusters,
}

#[derive(clap::Args)]
struct Clusters {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Protect {
    pub async fn run(self, global: &Global) -> Result<()> {
        let reason = |had: Option<&str>| {
            Some(
                self.reason
                    .as_deref()
                    .or(had)
                    .unwrap_or_default()
                    .to_owned(),
            )
        };
        let hub = Hub::connect_to_write(global).await?;
        if let Some(warning) = enforcement_warning(&hub) {
            ui::warn(warning);
        }
        self.clusters.set(&hub, "protect", reason).await
    }
}

impl Unprotect {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect_to_write(global).await?;
        self.clusters.set(&hub, "unprotect", |_| None).await
    }
}

/// Says so if the policy lets the webhook admit what a protection forbids.
pub(super) fn enforcement_warning(hub: &Hub<'_>) -> Option<&'static str> {
    if hub.settings.broken_policy.is_some() {
        // The webhook keeps its last good mode, which cannot be read from here.
        return Some(
            "the policy is broken, so the webhook may not enforce the protection; `kubectl fleet status` shows whether it does",
        );
    }
    (hub.settings.policy.mode == Mode::Warn).then_some(
        "the policy's mode is warn, so the webhook does not enforce the protection; set the mode to enforce",
    )
}

impl Clusters {
    /// Gives each cluster the protection that `reason` makes of its present one.
    async fn set(
        &self,
        hub: &Hub<'_>,
        verb: &str,
        reason: impl Fn(Option<&str>) -> Option<String>,
    ) -> Result<()> {
        let dry_run = self.dry_run.mode;
        let targets = self.selection.confirm(hub, verb, dry_run).await?;
        let job = async |target: Target| {
            let name = target.name().to_owned();
            let edited = if name == LOCAL {
                let had = hub.deadline().run(protection::of_hub(&hub.client)).await?;
                let reason = reason(had.as_deref());
                ensure!(
                    reason.is_none() || hub.settings.integrations.guards_workloads(),
                    "the hub is never detached, and nothing guards its workloads yet; first run `kubectl fleet install --guard workloads`"
                );
                let write = protection::protect_hub(&hub.client, reason.as_deref(), dry_run);
                hub.deadline().run(write).await?
            } else if let Some(mut guarded) = target.guarded(hub).await? {
                let reason = reason(
                    guarded
                        .secret
                        .annotations()
                        .get(PROTECTED)
                        .map(String::as_str),
                );
                let annotations = [(PROTECTED.to_owned(), reason)].into();
                guarded
                    .edit(hub, &Changes::new(), &annotations, dry_run)
                    .await?
            } else {
                let cluster = target.cluster(hub).await?;
                let reason = reason(cluster.protection());
                edit::protect(hub, cluster, reason.as_deref(), dry_run).await?
            };
            match edited {
                Edited::Changed => output::result(dry_run, &name, format_args!("{verb}ed")),
                Edited::Unchanged => output::result(dry_run, &name, "unchanged"),
            }
        };
        self.batch.run(verb, targets, job).await.finish()
    }
}
