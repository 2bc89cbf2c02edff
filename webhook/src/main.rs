use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    fleet_webhook::run(fleet_webhook::Cli::parse())
}
