//! The command line, and what both commands need: logs, a client, signals and the admin port.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use fleet_client::explain;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::http::{admin, listen};
use crate::serve;
use crate::util::thread_count;

/// As a main thread's. Unoptimised, a join overflows the default. Pages cost nothing until used.
const STACK_BYTES: usize = 8 << 20;

/// Guards a kubectl-fleet hub, and runs its controllers
#[derive(Parser)]
#[command(name = "fleet-webhook", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The hub's kubeconfig [default: the Pod's ServiceAccount]
    #[arg(long, global = true, env = "FLEET_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to serve /healthz, /readyz and /metrics, over plain HTTP
    #[arg(
        long,
        global = true,
        env = "FLEET_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,

    /// error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "FLEET_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Hold every writer of cluster Secrets to the fleet's rules
    Serve(serve::Args),
    /// Run the chosen controllers, on whichever replica leads
    Reconcile(Box<fleet_controllers::Args>),
}

pub fn run(cli: Cli) -> ExitCode {
    // Only our own crates: kube logs whole objects that it cannot decode, Secrets among them.
    let ours = Targets::new().with_target("fleet_", cli.log_level);
    let json = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry().with(json).with(ours).init();

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread_count())
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    match runtime
        .context("cannot start threads")
        .and_then(|runtime| runtime.block_on(execute(cli)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(error = explain(&*error), "stopped");
            ExitCode::FAILURE
        }
    }
}

async fn execute(cli: Cli) -> Result<()> {
    let shutdown = on_signal()?;
    let access = fleet_client::access_from(cli.kubeconfig.as_deref())?;
    let client = fleet_client::connect(&access, &fleet_client::Options::default()).await?;
    let admin_port = listen(cli.admin_listen, "--admin-listen").await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), hub = %access.server.endpoint, "starting");

    let mut registry = Registry::default();
    match cli.command {
        Command::Serve(args) => {
            let (readiness, serving) = serve::start(args, client, &mut registry, shutdown).await?;
            admin::spawn(admin_port, registry, readiness);
            serving.await;
            Ok(())
        }
        Command::Reconcile(args) => {
            let reconciling = fleet_controllers::start(*args, client, &mut registry, shutdown)?;
            // A follower is ready too, or a rolling update would wait for it to lead.
            admin::spawn(admin_port, registry, Box::new(|| Ok(())));
            reconciling.await
        }
    }
}

fn on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
        trigger.cancel();
    });
    Ok(shutdown)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_an_environment_variable() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for flag in cli
            .get_subcommands()
            .chain([&cli])
            .flat_map(clap::Command::get_arguments)
        {
            assert!(flag.get_env().is_some(), "--{} has none", flag.get_id());
        }
    }
}
