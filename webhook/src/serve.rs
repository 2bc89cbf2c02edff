//! `fleet-webhook serve`: its flags, and putting its parts together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::certs::{Managed, Mounted, Serving};
use crate::gauges::Gauges;
use crate::http::admin::Readiness;
use crate::http::{Limits, Server, listen};
use crate::members::Members;
use crate::metrics::Metrics;
use crate::policy;
use crate::usage::Index;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /validate and /mutate, over TLS
    #[arg(
        long,
        env = "FLEET_LISTEN",
        default_value = "0.0.0.0:8443",
        value_name = "ADDR"
    )]
    listen: SocketAddr,

    /// How long a serving certificate lasts; its CA lasts three times as long
    #[arg(long, env = "FLEET_CERT_LIFETIME", default_value = "90d", value_name = "DURATION", value_parser = lifetime)]
    cert_lifetime: Duration,

    /// Serve this PEM certificate, reloaded when it changes, and leave caBundle alone
    #[arg(
        long,
        env = "FLEET_TLS_CERT_FILE",
        requires = "tls_key_file",
        value_name = "FILE"
    )]
    tls_cert_file: Option<PathBuf>,

    /// The key of --tls-cert-file
    #[arg(
        long,
        env = "FLEET_TLS_KEY_FILE",
        requires = "tls_cert_file",
        value_name = "FILE"
    )]
    tls_key_file: Option<PathBuf>,

    /// How long a detach waits to learn that its cluster is unused; keep it under the hooks' 30s
    #[arg(long, env = "FLEET_USAGE_TIMEOUT", default_value = "25s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    usage_timeout: Duration,

    /// A detach lists a kind of user only up to this size; a larger one's watch is proved current
    #[arg(
        long,
        env = "FLEET_USAGE_LIST_LIMIT",
        default_value = "16",
        value_name = "MIB"
    )]
    usage_list_limit: usize,

    #[command(flatten)]
    limits: Limits,
}

fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(5)..=Duration::from_secs(3653 * 24 * 3600);
    ensure!(allowed.contains(&lifetime), "it must be between 5s and 10y");
    Ok(lifetime)
}

/// Starts the background work. The future serves until `shutdown`, and then drains.
pub async fn start(
    args: Args,
    client: Client,
    registry: &mut Registry,
    shutdown: CancellationToken,
) -> Result<(Readiness, impl Future<Output = ()> + use<>)> {
    let listener = listen(args.listen, "--listen").await?;
    let certificate = Arc::new(Serving::default());
    match args.tls_cert_file.zip(args.tls_key_file) {
        Some((chain, key)) => {
            tokio::spawn(Mounted::load(chain, key, Arc::clone(&certificate))?.run())
        }
        None => tokio::spawn(
            Managed::new(client.clone(), args.cert_lifetime, Arc::clone(&certificate)).run(),
        ),
    };

    let metrics = Arc::new(Metrics::register(registry));
    let policy = policy::start(client.clone());
    let index = Index::start(
        client.clone(),
        Arc::clone(&policy),
        Arc::clone(&metrics),
        args.usage_timeout,
        args.usage_list_limit.saturating_mul(1 << 20),
    )?;
    let members = Members::start(&policy);
    registry.register_collector(Box::new(Gauges {
        certificate: Arc::clone(&certificate),
        policy: Arc::clone(&policy),
        index: Arc::clone(&index),
        members: Arc::clone(&members),
    }));

    let admission = Admission::new(
        client,
        Arc::clone(&policy),
        Arc::clone(&index),
        members,
        Arc::clone(&metrics),
    );
    let server = Server::new(
        Arc::clone(&certificate),
        admission,
        metrics,
        args.limits,
        shutdown.clone(),
    )?;
    let readiness = move || {
        if shutdown.is_cancelled() {
            Err("draining")
        } else if certificate
            .expires()
            .is_none_or(|expires| expires <= Timestamp::now())
        {
            Err("waiting for a serving certificate")
        } else if !policy.has_been_read() {
            Err("waiting for the policy")
        } else if !index.has_started() {
            Err("waiting for the first list of what uses clusters")
        } else {
            Ok(())
        }
    };
    Ok((Box::new(readiness), server.run(listener)))
}
