use std::collections::BTreeMap;

use anyhow::Result;
use fleet_core::labels::{parse_keys, parse_pairs};
use serde_json::json;

use crate::{
    batch::Batch,
    flags::{DryRunFlag, Global, Selection, Selector, Target},
    hub::Hub,
    output,
};

/// Add or remove clusters' labels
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
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

/// Each key's new value; `None` removes it.
type Changes = BTreeMap<String, Option<String>>;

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
        let (hub, dry_run) = (Hub::connect(global).await?, edit.dry_run.mode);
        let selection = Selection {
            names: edit.name.into_iter().collect(),
            selector: edit.selector,
        };
        let targets = selection.confirm(&hub, "relabel", dry_run).await?;
        let relabel = async |target: Target| {
            let entry = target.entry(&hub).await?;
            let is_change = changes
                .iter()
                .any(|(key, value)| entry.labels().get(key) != value.as_ref());
            if is_change {
                hub.patch_metadata(&entry, json!({"labels": changes}), dry_run)
                    .await?;
            }
            output::line(dry_run.result(
                entry.name(),
                if is_change { "relabelled" } else { "unchanged" },
            ))
        };
        edit.batch
            .run("label", targets, |target| {
                global.deadline().run(relabel(target))
            })
            .await
            .finish()
    }
}
