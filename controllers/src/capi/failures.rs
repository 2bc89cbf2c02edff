//! The Clusters that cannot join, for the metric and for `doctor`.

use std::sync::{Arc, Mutex};

use fleet_registry::join_failures::JoinFailures;
use prometheus_client::registry::Registry;

use super::source::Source;
use crate::runtime::{ClusterGauge, Series, lock};

#[derive(Clone)]
pub struct Failures {
    gauge: ClusterGauge,
    /// The leader writes these on its Lease.
    reasons: Arc<Mutex<JoinFailures>>,
}

/// One Cluster's. It is reported from the first [`Failure::record`] until it is dropped.
pub struct Failure {
    cluster: String,
    series: Series,
    reasons: Arc<Mutex<JoinFailures>>,
}

impl Failures {
    pub fn register(registry: &mut Registry, reasons: Arc<Mutex<JoinFailures>>) -> Self {
        let help = "1 while a Cluster that autoJoin has chosen cannot join";
        let gauge = ClusterGauge::register(registry, "fleet_auto_join_failing", help);
        Self { gauge, reasons }
    }

    pub fn open(&self, Source { namespace, name }: &Source) -> Failure {
        let cluster = format!("{namespace}/{name}");
        Failure {
            series: self.gauge.series(&cluster),
            reasons: Arc::clone(&self.reasons),
            cluster,
        }
    }
}

impl Failure {
    pub fn record(&self, reason: &str) {
        self.series.set(1);
        (lock(&self.reasons).0).insert(self.cluster.clone(), reason.to_owned());
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        if self.series.is_latest() {
            lock(&self.reasons).0.remove(&self.cluster);
        }
    }
}
