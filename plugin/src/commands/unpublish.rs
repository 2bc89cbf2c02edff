use anyhow::{Result, ensure};
use fleet_registry::copies::prune::{PruneOptions, Pruned};
use fleet_tools::integrations::{Integrations, Publish};

use super::install::InstallFlags;
use crate::{
    flags::{DryRunFlag, EntryArgs, Global},
    hub::Hub,
    install::{
        integrations::file::{File, Stored},
        withdrawal,
    },
    ui::{self, Batch, output},
};

/// Remove a publish entry, with its copies and its accounts. An imported Secret is handed back
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet unpublish flux team-a")]
pub struct Unpublish {
    #[command(flatten)]
    entry: EntryArgs,
    /// Remove the copies though they are in use, or nobody can tell
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    install: InstallFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Unpublish {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (entry, dry_run) = (self.entry.bare()?, self.dry_run.mode);
        let Publish {
            kind, namespace, ..
        } = &entry;
        let hub = Hub::connect_to_write(global).await?;
        if !self.force {
            global
                .long_deadline()
                .run(withdrawal::require_unused(&hub, &entry))
                .await?;
        }
        // Without the entry, this clears up after a run that was cut off, or after Helm.
        let may_be_stored = hub
            .settings
            .integrations
            .publishing(*kind, namespace)
            .is_some()
            || hub.settings.broken_integrations.is_some();
        if may_be_stored {
            let remove = |all: &mut Integrations| {
                all.publish
                    .retain(|it| (it.kind, &it.namespace) != (*kind, namespace))
            };
            let edit = |stored: &Stored| File::of_hub(stored)?.edited(remove);
            self.install
                .plan(&hub, self.dry_run, edit)
                .await?
                .carry_out(&hub)
                .await?;
        }
        let options = PruneOptions {
            force: self.force,
            hands_back: true,
            dry_run,
        };
        let copies = withdrawal::remove_copies(&hub, &entry, options).await?;
        ensure!(
            !copies.iter().any(|it| matches!(it, Pruned::InUse(_))),
            "the entry is removed, but a copy has come into use meanwhile; publish again, or finish with --force"
        );
        let accounts = withdrawal::remove_accounts(&hub, &entry, self.batch, dry_run).await?;
        ensure!(
            may_be_stored || copies.len() + accounts > 0,
            "nothing is published to {kind} in {namespace}; `kubectl fleet doctor` shows what is"
        );
        let stored = hub.settings.integrations.publishing(*kind, namespace);
        let shared_the_hubs =
            kind.format().is_some() && stored.is_none_or(|it| it.cluster_role.is_none());
        if shared_the_hubs && copies.iter().any(|it| matches!(it, Pruned::Deleted)) {
            ui::note(format_args!(
                "{namespace} has had the hub's own tokens; `kubectl fleet rotate` revokes those"
            ));
        }
        output::line(output::marked(
            dry_run,
            format_args!("unpublished from {kind} in {namespace}"),
        ))
    }
}
