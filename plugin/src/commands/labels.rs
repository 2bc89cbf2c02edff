mod effects;

use anyhow::Result;
use fleet_core::labels::{parse_keys, parse_pairs};
use fleet_registry::edit::{self, Changes, Edited};

use self::effects::Effects;
use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    selection::{Selection, Selector, Target},
    ui::{Batch, output},
};

/// Add or remove clusters' labels, and show which ApplicationSets and Applications that moves
#[derive(clap::Subcommand)]
pub enum Labels {
    /// Set labels, replacing the values of those that exist
    #[command(
        allow_missing_positional = true,
        after_help = "Examples:
  kubectl fleet labels add prod env=prod,region=eu
  kubectl fleet labels add -l region=eu gdpr=true"
    )]
    Add {
        #[command(flatten)]
        edit: Edit,
        /// The labels
        #[arg(value_name = "K=V,...")]
        pairs: String,
    },
    /// Remove labels
    #[command(visible_aliases = ["delete", "remove"], allow_missing_positional = true, after_help = "Example:
  kubectl fleet labels del prod env,region")]
    Del {
        #[command(flatten)]
        edit: Edit,
        /// The labels' keys
        #[arg(value_name = "K,...")]
        keys: String,
    },
}

#[derive(clap::Args)]
pub struct Edit {
    /// The cluster
    #[arg(value_name = "NAME", required_unless_present = "selector")]
    name: Option<String>,
    /// Choose the clusters by label instead; lists them and asks first
    #[arg(short = 'l', long, conflicts_with = "name")]
    selector: Option<Selector>,
    #[command(flatten)]
    flags: LabelFlags,
}

#[derive(clap::Args)]
pub struct LabelFlags {
    /// Go ahead though an ApplicationSet or a KubeVela Application will delete its workloads from the cluster
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Labels {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (edit, changes): (_, Changes) = match self {
            Self::Add { edit, pairs } => (
                edit,
                parse_pairs(&pairs)?
                    .into_iter()
                    .map(|(key, value)| (key, Some(value)))
                    .collect(),
            ),
            Self::Del { edit, keys } => (
                edit,
                parse_keys(&keys)?
                    .into_iter()
                    .map(|key| (key, None))
                    .collect(),
            ),
        };
        let selection = Selection {
            names: edit.name.into_iter().collect(),
            selector: edit.selector,
        };
        edit.flags.apply(global, &selection, &changes).await
    }
}

impl LabelFlags {
    pub async fn apply(
        &self,
        global: &Global,
        selection: &Selection,
        changes: &Changes,
    ) -> Result<()> {
        let (hub, dry_run) = (Hub::connect_to_write(global).await?, self.dry_run.mode);
        let targets = selection.confirm(&hub, "relabel", dry_run).await?;
        let effects = Effects::new(&hub);
        let relabel = async |target: Target| {
            let name = target.name().to_owned();
            let cluster = target.cluster(&hub).await?;
            let edited = match effects.show(&cluster, changes, self.force).await? {
                Some(leave) => edit::label_and_leave(&hub, cluster, changes, &leave, dry_run).await,
                None => edit::edit(&hub, cluster, changes, &Default::default(), dry_run).await,
            };
            let outcome = match edited? {
                Edited::Changed => "relabelled",
                Edited::Unchanged => "unchanged",
            };
            output::result(dry_run, &name, outcome)
        };
        self.batch.run("label", targets, relabel).await.finish()
    }
}
