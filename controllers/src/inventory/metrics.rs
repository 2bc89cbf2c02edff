//! The inventory's own metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::runtime::AddMetric;

pub struct Metrics {
    pub database_up: Gauge,
    pub sweeps: Counter,
    pub rows_written: Counter,
    pub rows_deleted: Counter,
    pub writes: Depth,
    pub purges: Depth,
}

/// How many clusters a backlog holds.
#[derive(Clone, Default)]
pub struct Depth {
    pub pending: Gauge,
    pub failing: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("fleet_inventory");
        Self {
            database_up: registry.add("database_up", "Whether the leader can use the database"),
            sweeps: registry.add("sweeps", "Comparisons of the whole table with the hub"),
            rows_written: registry.add("rows_written", "Cluster rows inserted or changed"),
            rows_deleted: registry.add("rows_deleted", "Resources and edges deleted"),
            writes: Depth {
                pending: registry.add("pending_writes", "Clusters whose row is yet to be checked"),
                failing: registry.add("failing_writes", "Clusters whose row cannot be written"),
            },
            purges: Depth {
                pending: registry.add("pending_purges", "Clusters to check for stale rows"),
                failing: registry.add("failing_purges", "Clusters whose rows cannot be deleted"),
            },
        }
    }
}
