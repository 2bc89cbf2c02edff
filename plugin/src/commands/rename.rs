use anyhow::{Context, Result, anyhow, ensure};
use fleet_core::rules::Refusal;
use fleet_registry::rename::{Renamed, rename};

use crate::{
    exit::Misuse,
    flags::{DryRunFlag, Global},
    hub::Hub,
    ui::{self, output},
};

/// Give a cluster that nothing uses another name. Creates before it deletes
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet rename prod prod-eu")]
pub struct Rename {
    /// The cluster
    #[arg(value_name = "OLD")]
    old: String,
    /// Its new name
    #[arg(value_name = "NEW")]
    new: String,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl Rename {
    pub async fn run(self, global: &Global) -> Result<()> {
        let Self { old, new, dry_run } = self;
        ensure!(old != new, Misuse("the old and the new name are the same"));
        let hub = Hub::connect_to_write(global).await?;
        let renamed = rename(&hub, &old, &new, dry_run.mode).await;
        let renamed = renamed.map_err(|error| with_way_to_rename(error.into()));
        match renamed.with_context(|| format!("cannot rename \"{old}\""))? {
            Renamed::Done => {}
            Renamed::Earlier => ui::note(format_args!(
                "nothing was changed: an earlier run renamed \"{old}\" to \"{new}\""
            )),
            Renamed::OldTerminating => {
                ui::warn(format_args!("a finalizer still holds the Secret {old}"))
            }
        }
        output::result(dry_run.mode, &old, format_args!("renamed to \"{new}\""))
    }
}

/// To the webhook a rename is a deletion, so an in-use refusal has only the ways out of a detach.
fn with_way_to_rename(error: anyhow::Error) -> anyhow::Error {
    const WAY: &str = "rename the cluster, first move those objects elsewhere";
    match ui::describe(&error).split_once(Refusal::WAY_OUT) {
        Some((reason, others)) if reason.contains("is in use by") => {
            anyhow!([reason, WAY, others].join(Refusal::WAY_OUT))
        }
        _ => error,
    }
}
