//! The `publish` controller: a copy of each chosen cluster, for each entry of `integrations.yaml`.
//!
//! One [`PublishContext`] follows the registry. Each entry runs as a task of its own, which subscribes to
//! the fleet, watches its namespace and works through a queue of cluster names. What a copy
//! should hold is decided in [`fleet_tools::copies`].

mod accounts;
mod fleet;
mod forced;
mod hook;
mod metrics;
mod neighbours;
mod planning;
mod profiles;
mod report;
mod secrets;
mod write;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use fleet_tools::integrations::Publish;
use futures::StreamExt;
use futures::future::BoxFuture;
use prometheus_client::registry::Registry;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use self::fleet::PublishContext;
use self::metrics::Metrics;
use self::report::Reporter;
use crate::hub::Hub;
use crate::runtime::{Backoff, Context, Controller, Queue};

pub struct PublishController {
    context: Context,
    metrics: Metrics,
    has_health: bool,
}

impl PublishController {
    /// `has_health` says whether the `health` controller runs beside it.
    pub fn new(context: Context, has_health: bool, registry: &mut Registry) -> Self {
        let metrics = Metrics::register(registry);
        Self {
            context,
            metrics,
            has_health,
        }
    }

    /// Keeps a task running for each entry. One that ends leaves its copies as they are.
    async fn follow_entries(&self, fleet: &Arc<PublishContext>) -> anyhow::Result<()> {
        let mut updates = fleet.hub.policy.integration_updates();
        let mut tasks = JoinSet::new();
        let mut running = Vec::<(Publish, AbortHandle)>::new();
        while let Some(integrations) = tokio::select! {
            integrations = updates.next() => integrations,
            Some(ended) = tasks.join_next() => return ended.context("an entry's task crashed")?,
        } {
            let gone = running.extract_if(.., |(entry, _)| !integrations.publish.contains(entry));
            // An edited entry must have stopped before its successor starts.
            for _ in 0..gone.map(|(_, task)| task.abort()).count() {
                match tasks.join_next().await {
                    Some(Err(error)) if error.is_cancelled() => {}
                    Some(ended) => return ended.context("an entry's task crashed")?,
                    None => {}
                }
            }
            for entry in &integrations.publish {
                if running.iter().all(|(other, _)| other != entry) {
                    let reporter = Reporter::new(&self.context, &self.metrics, entry);
                    let work = publish(Arc::clone(fleet), entry.clone(), reporter);
                    let span = tracing::info_span!("entry", kind = %entry.kind, namespace = entry.namespace);
                    running.push((entry.clone(), tasks.spawn(work.instrument(span))));
                }
            }
        }
        bail!("the policy is no longer followed")
    }
}

impl Controller for PublishController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(Hub::run(&self.context, move |hub| async move {
            let fleet = Arc::new(PublishContext::new(hub, self.has_health));
            tokio::select! {
                () = fleet.follow() => bail!("the watch on the registry ended"),
                outcome = self.follow_entries(&fleet) => outcome,
            }
        }))
    }
}

/// Keeps one entry's copies, without end.
async fn publish(
    fleet: Arc<PublishContext>,
    entry: Publish,
    reporter: Reporter,
) -> anyhow::Result<()> {
    match entry.kind.format() {
        Some(format) => secrets::run(fleet, format, entry, reporter).await,
        None => profiles::run(fleet, entry, reporter).await,
    }
}

/// The names of the clusters that one entry has yet to reconcile. Nothing announces that the last
/// user of a copy has gone, so a refused delete is tried at least once a minute. Each write that
/// is under way holds a connection to the hub, and about 80 KB of memory.
fn new_queue(writes_at_once: usize) -> Queue {
    Queue::new(
        writes_at_once,
        Backoff::new(Duration::from_millis(100), Duration::from_secs(60)),
    )
}
