use anyhow::{Context, Result};
use fleet_core::keys::annotation;
use serde_json::json;

use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    output,
};

/// Give a cluster a name for people to read
#[derive(clap::Args)]
#[command(after_help = "Example:
  kubectl fleet alias prod 'Production (Frankfurt)'")]
pub struct Alias {
    /// The cluster
    #[arg(value_name = "NAME")]
    name: String,
    /// Any text; empty removes the alias
    alias: String,
    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl Alias {
    pub async fn run(self, global: &Global) -> Result<()> {
        let hub = Hub::connect(global).await?;
        let alias = Some(&self.alias).filter(|alias| !alias.is_empty());
        let change = json!({"annotations": {annotation::ALIAS: alias}});
        let write = async {
            hub.patch_metadata(&hub.entry(&self.name).await?, change, self.dry_run.mode)
                .await
        };
        global
            .deadline()
            .run(write)
            .await
            .with_context(|| format!("cannot alias \"{}\"", self.name))?;
        output::line(self.dry_run.mode.result(
            &self.name,
            if alias.is_some() {
                "aliased"
            } else {
                "has no alias now"
            },
        ))
    }
}
