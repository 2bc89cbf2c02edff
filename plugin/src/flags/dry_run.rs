//! `--dry-run`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fleet_registry::DryRun;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct DryRunFlag {
    /// Check everything but change nothing; `server` also sends each write to the hub as a dry run
    #[arg(id = "dry_run", long = "dry-run", value_name = "HOW", value_parser = parser(), num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "client", hide_default_value = true)]
    pub mode: DryRun,
}

fn parser() -> impl TypedValueParser<Value = DryRun> {
    PossibleValuesParser::new(["none", "client", "server"]).map(|how| match how.as_str() {
        "client" => DryRun::Client,
        "server" => DryRun::Server,
        _ => DryRun::Off,
    })
}
