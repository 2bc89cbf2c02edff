//! The `publish` controller's own metrics. Each has the labels `kind` and `namespace` of an entry.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::runtime::AddMetric;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    pub copies: Family<Labels, Gauge>,
    pub pending: Family<Labels, Gauge>,
    /// Also by `reason`.
    pub problems: Family<Labels, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("fleet_publish");
        Self {
            copies: registry.add("copies", "Clusters that have a copy"),
            pending: registry.add("pending", "Clusters whose copy is yet to be checked"),
            problems: registry.add("problems", "Clusters whose copy is not in step, by reason"),
        }
    }
}
