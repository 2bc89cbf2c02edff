//! The command line.

#[cfg(test)]
mod reference;

use std::ffi::OsString;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

use crate::{commands, flags::Global};

/// Guard a hub's clusters and their workloads, look after their credentials, and retire them
#[derive(clap::Parser)]
#[command(
    name = "kubectl-fleet",
    bin_name = "kubectl fleet",
    version,
    args_override_self = true,
    max_term_width = 110
)]
#[command(after_help = "Examples:
  kubectl fleet install --guard argocd --guard workloads
  kubectl fleet join prod.kubeconfig --name prod
  kubectl fleet status
  kubectl fleet detach prod --drain

Flags go after `fleet`: kubectl takes none before a plugin's name.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Subcommand)]
enum Command {
    Join(Box<commands::join::Join>),
    Detach(commands::detach::Detach),
    Status(commands::status::Status),
    #[command(visible_alias = "ls")]
    List(commands::list::List),
    Describe(commands::describe::Describe),
    Rename(commands::rename::Rename),
    Alias(commands::alias::Alias),
    #[command(subcommand)]
    Labels(commands::labels::Labels),
    Label(commands::label::Label),
    Protect(commands::protect::Protect),
    Unprotect(commands::protect::Unprotect),
    Endpoint(commands::endpoint::Endpoint),
    Each(commands::each::Each),
    Probe(commands::probe::Probe),
    Rotate(commands::rotate::Rotate),
    Publish(commands::publish::Publish),
    Unpublish(commands::unpublish::Unpublish),
    Backup(commands::backup::Backup),
    Restore(commands::restore::Restore),
    ExportConfig(commands::export_config::ExportConfig),
    #[command(subcommand)]
    Import(commands::import::Import),
    Doctor(commands::doctor::Doctor),
    Install(commands::install::Install),
    Uninstall(commands::uninstall::Uninstall),
    Options(commands::options::Options),
    Version(commands::version::Version),
    Completion(commands::completion::Completion),
}

impl Cli {
    /// Exits on misuse, and after printing help.
    pub fn from_args(args: &[OsString]) -> Self {
        let mut cli = commands::options::hide_from_help(Self::command());
        let matches = cli.try_get_matches_from_mut(args);
        let parsed = matches.and_then(|it| Self::from_arg_matches(&it));
        parsed.unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> Result<()> {
        let global = &self.global;
        match self.command {
            Command::Join(command) => command.run(global).await,
            Command::Detach(command) => command.run(global).await,
            Command::Status(command) => command.run(global).await,
            Command::List(command) => command.run(global).await,
            Command::Describe(command) => command.run(global).await,
            Command::Rename(command) => command.run(global).await,
            Command::Alias(command) => command.run(global).await,
            Command::Labels(command) => command.run(global).await,
            Command::Label(command) => command.run(global).await,
            Command::Protect(command) => command.run(global).await,
            Command::Unprotect(command) => command.run(global).await,
            Command::Endpoint(command) => command.run(global).await,
            Command::Each(command) => command.run(global).await,
            Command::Probe(command) => command.run(global).await,
            Command::Rotate(command) => command.run(global).await,
            Command::Publish(command) => command.run(global).await,
            Command::Unpublish(command) => command.run(global).await,
            Command::Backup(command) => command.run(global).await,
            Command::Restore(command) => command.run(global).await,
            Command::ExportConfig(command) => command.run(global).await,
            Command::Import(command) => command.run(global).await,
            Command::Doctor(command) => command.run(global).await,
            Command::Install(command) => command.run(global).await,
            Command::Uninstall(command) => command.run(global).await,
            Command::Options(command) => command.run(),
            Command::Version(command) => command.run(),
            Command::Completion(command) => command.run(),
        }
    }
}
