//! The state of the inventory's parts.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;

use super::backlog::Backlog;
use super::database::{Database, Failure};
use super::metrics::Metrics;
use super::view::HubView;
use crate::runtime::{Backoff, Context};

/// What the parts share while this replica leads.
pub struct State<'a> {
    pub context: &'a Context,
    pub metrics: &'a Metrics,
    pub hub_id: String,
    /// Whether clusters that this hub has not recorded count as its own.
    pub adopts: bool,
    pub sweep_period: Duration,
    pub outage_retry: Backoff,
    pub database: Database,
    pub fleet: Mutex<HubView>,
    /// Closed while the database is away: the sweep that opens it makes up for what was missed.
    pub writes: Backlog,
    pub purges: Backlog,
    pub sweep_wanted: Notify,
}

impl State<'_> {
    /// Sets `database_up` after a successful read. It stays 0 while a worker's writes fail.
    pub fn record_database_up(&self) {
        let is_up = !self.writes.is_stalled() && !self.purges.is_stalled();
        self.metrics.database_up.set(is_up.into());
    }

    /// Reports a failure of the database as a whole, and waits before the next attempt.
    pub async fn back_off(&self, step: &str, failure: Failure, retry: &mut Backoff) {
        self.metrics.database_up.set(0);
        let error = failure.to_string();
        tracing::warn!(step, error, "cannot use the database; will retry");
        tokio::time::sleep(retry.next_delay()).await;
    }
}

impl Drop for State<'_> {
    fn drop(&mut self) {
        self.writes.close();
        self.purges.close();
        self.metrics.database_up.set(0);
    }
}
