//! The metrics of the `rotate` controller.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry as MetricsRegistry;

use crate::runtime::{AddMetric, ClusterGauge};

#[derive(Clone)]
pub struct Metrics {
    pub token_created_timestamp: ClusterGauge,
    pub failures: ClusterGauge,
    pub rotations: Counter,
}

impl Metrics {
    pub fn register(metrics: &mut MetricsRegistry) -> Self {
        Self {
            token_created_timestamp: ClusterGauge::register(
                metrics,
                "fleet_member_token_created_timestamp_seconds",
                "When the member's token was minted",
            ),
            failures: ClusterGauge::register(
                metrics,
                "fleet_member_token_rotation_failures",
                "Failures in a row to replace the member's token, or to revoke the earlier one",
            ),
            rotations: metrics.add("fleet_token_rotations", "Rotations that ended well"),
        }
    }
}
