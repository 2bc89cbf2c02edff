//! One row for each cluster in the search database.
//!
//! ```text
//! watches ─► HubView ─► writer ─► reaper
//!              └─► sweeper ─┘
//! ```
//!
//! The watches keep a [`fleet::HubView`] in memory. The parts send each other only a cluster's
//! *name*, and compare the fleet with the database when they get to it, so no event needs to be
//! kept, ordered or replayed. The writer updates the cluster's row, and queues the name for the
//! reaper if rows may be stale. Only the reaper deletes, and only after asking the hub afresh. The
//! sweeper queues every cluster that the hub or the database knows.

mod backlog;
mod database;
mod foreign;
mod metrics;
mod reaper;
mod row;
mod schema;
mod settings;
mod state;
mod sweeper;
mod verifier;
mod view;
mod watches;
mod worker;
mod writer;

use std::sync::Mutex;
use std::time::Duration;

use fleet_client::{explain, probe::cluster_id, watch::RETRY, within};
use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;

use crate::{
    hub::TIMEOUT,
    runtime::{Backoff, Context, Controller},
};
use backlog::Backlog;
use database::Database;
use metrics::Metrics;
use reaper::Reaper;
pub use settings::Settings;
use state::State;
use sweeper::Sweeper;
use writer::Writer;

const FIRST_RETRY: Duration = Duration::from_millis(250);

pub struct Inventory {
    context: Context,
    settings: Settings,
    target: sqlx::postgres::PgConnectOptions,
    metrics: Metrics,
}

impl Inventory {
    pub fn new(
        settings: &Settings,
        context: Context,
        registry: &mut Registry,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            context,
            target: settings.target()?,
            settings: settings.clone(),
            metrics: Metrics::register(registry),
        })
    }

    /// No row is written or deleted until this is known.
    async fn hub_id(&self) -> String {
        let mut retry = RETRY;
        loop {
            let error = match within(TIMEOUT, cluster_id(&self.context.client)).await {
                Ok(Ok(Some(id))) => return id,
                Ok(Ok(None)) => {
                    "it may not get the namespace kube-system; run `kubectl fleet install`".into()
                }
                Ok(Err(error)) => explain(&error),
                Err(error) => explain(&error),
            };
            tracing::warn!(error, "cannot read the hub's id; will retry");
            tokio::time::sleep(retry.next_delay()).await;
        }
    }
}

impl Controller for Inventory {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move {
            let (settings, metrics) = (&self.settings, &self.metrics);
            let refusal_retry = Backoff::new(FIRST_RETRY, settings.longest_retry());
            let state = State {
                context: &self.context,
                metrics,
                hub_id: self.hub_id().await,
                adopts: settings.inventory_adopt,
                sweep_period: settings.sweep_period(),
                outage_retry: Backoff::new(
                    FIRST_RETRY,
                    FIRST_RETRY.max(settings.longest_retry() / 10),
                ),
                database: Database::new(settings.pool(), self.target.clone()),
                fleet: Mutex::default(),
                writes: Backlog::new(refusal_retry.clone(), metrics.writes.clone()),
                purges: Backlog::new(refusal_retry, metrics.purges.clone()),
                sweep_wanted: Notify::new(),
            };
            state.purges.open(Vec::new());
            tokio::join!(
                watches::run(&state),
                Sweeper { state: &state }.run(),
                worker::run(&state, Writer { state: &state }),
                worker::run(&state, Reaper { state: &state }),
            );
            Ok(())
        })
    }
}
