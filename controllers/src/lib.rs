//! The controllers behind `fleet-webhook reconcile`.
//!
//! Every replica checks its settings and competes for one Lease. The leader runs each chosen
//! controller as a task, and drops them all the moment it cannot renew.
//!
//! To add a controller:
//! 1. Write a module with a `Settings` (`clap::Args`; a `FLEET_…` variable for every flag, none
//!    required, and `#[group(skip)]` since the structs share a name) and a type that implements
//!    [`runtime::Controller`]. Its constructor checks the settings and registers its own metrics.
//! 2. Here, add its `mod` line, a flattened field of [`Args`] and an arm in `build`; in
//!    `name.rs`, its [`Name`].
//! 3. Add its permissions to the chart as `templates/controllers/<name>.yaml`, and a
//!    `manifests/components/<name>/kustomization.yaml` that appends `--controllers=<name>`. Then run
//!    `manifests/generate.sh`. The Lease, events and reading CRDs are already granted.
//!
//! [`runtime`] has the parts that a controller is made of, and an example.

mod capi;
mod certificate_error;
mod health;
mod hub;
mod inventory;
mod kcp;
mod kubeconfig_secret;
mod name;
mod publish;
mod rotate;
pub mod runtime;
mod verrazzano;
mod weave;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::weave::GitopsCluster;
pub use name::Name;
use runtime::leader::{self, LeaderElector};
use runtime::{Context, Controller, Metrics};

/// The flags of `fleet-webhook reconcile`.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Controllers to run; repeat the flag or separate them with commas
    #[arg(
        long,
        env = "FLEET_CONTROLLERS",
        value_name = "NAME",
        value_delimiter = ',',
        required = true
    )]
    controllers: Vec<Name>,

    #[command(flatten)]
    lease: leader::Timing,

    #[command(flatten)]
    gitops: weave::Settings,

    #[command(flatten)]
    verrazzano: verrazzano::Settings,

    #[command(flatten)]
    kcp: kcp::Settings,

    #[command(flatten)]
    inventory: inventory::Settings,

    #[command(flatten)]
    health: health::Settings,

    #[command(flatten)]
    rotate: rotate::Settings,

    #[command(flatten)]
    capi: capi::Settings,
}

fn build(
    name: Name,
    args: &Args,
    context: Context,
    elector: &LeaderElector,
    registry: &mut Registry,
) -> anyhow::Result<Arc<dyn Controller>> {
    match name {
        Name::Capi => Ok(Arc::new(capi::CapiController::new(
            args.capi,
            context,
            Arc::clone(&elector.join_failures),
            registry,
        ))),
        Name::Gitops => Ok(Arc::new(weave::GitopsController::new(
            &args.gitops,
            context,
        )?)),
        Name::Health => Ok(Arc::new(health::HealthController::new(
            args.health,
            context,
            Arc::clone(&elector.is_health_current),
            registry,
        ))),
        Name::Inventory => Ok(Arc::new(inventory::Inventory::new(
            &args.inventory,
            context,
            registry,
        )?)),
        Name::Kcp => Ok(Arc::new(kcp::KcpController::new(&args.kcp, context)?)),
        Name::Publish => Ok(Arc::new(publish::PublishController::new(
            context,
            args.controllers.contains(&Name::Health),
            registry,
        ))),
        Name::Rotate => Ok(Arc::new(rotate::RotateController::new(
            args.rotate,
            context,
            registry,
        ))),
        Name::Verrazzano => Ok(Arc::new(verrazzano::VerrazzanoController::new(
            &args.verrazzano,
            context,
        ))),
    }
}

/// Checks the settings and registers the metrics. The future then runs until `shutdown`.
pub fn start(
    args: Args,
    client: Client,
    registry: &mut Registry,
    shutdown: CancellationToken,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let metrics = Metrics::register(registry);
    let elector = LeaderElector::new(client.clone(), args.lease)?;
    let mut controllers = Vec::new();
    for name in args.controllers.iter().copied().collect::<BTreeSet<_>>() {
        let context = Context::new(name, client.clone(), elector.identity(), metrics.clone());
        let controller = build(name, &args, context, &elector, registry)
            .with_context(|| format!("cannot start the {name} controller"))?;
        controllers.push((name, controller));
    }
    Ok(run(elector, controllers, metrics, shutdown))
}

async fn run(
    mut elector: LeaderElector,
    controllers: Vec<(Name, Arc<dyn Controller>)>,
    metrics: Metrics,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    while let Some(mut leadership) = shutdown.run_until_cancelled(elector.acquire()).await {
        metrics.set_leading(true);
        let mut tasks = JoinSet::new();
        for (name, controller) in &controllers {
            let (name, controller) = (*name, Arc::clone(controller));
            let work = async move {
                let outcome = controller.run().await;
                outcome.with_context(|| format!("the {name} controller failed"))
            };
            tasks.spawn(work.instrument(tracing::info_span!("run", controller = %name)));
        }
        let ending = tokio::select! {
            () = leadership.keep_renewing() => None,
            () = shutdown.cancelled() => Some(Ok(())),
            error = first_failure(&mut tasks) => Some(Err(error)),
        };
        tasks.shutdown().await;
        metrics.set_leading(false);
        tracing::info!("stopped the controllers");
        if let Some(outcome) = ending {
            leadership.release().await;
            return outcome;
        }
    }
    Ok(())
}

async fn first_failure(tasks: &mut JoinSet<anyhow::Result<()>>) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Ok(Err(error))) => error,
        Some(Err(crash)) => anyhow!(crash).context("a controller crashed"),
        Some(Ok(Ok(()))) | None => anyhow!("a controller stopped by itself"),
    }
}
