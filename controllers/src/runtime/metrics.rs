//! The metrics that all controllers share. Labels never come from an object or an error.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::name::Name;

type Labels = Vec<(&'static str, String)>;

pub trait AddMetric {
    /// Registers a new metric, and gives it.
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M;
}

impl AddMetric for Registry {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.register(name, help, metric.clone());
        metric
    }
}

#[derive(Clone)]
pub(crate) struct Metrics {
    leader: Gauge,
    reconciles: Family<Labels, Counter>,
    reconcile_seconds: Family<Labels, Histogram>,
    watch_errors: Family<Labels, Counter>,
    crd_served: Family<Labels, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("fleet_controller");
        let durations: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 3.0, 9)));
        registry.register(
            "reconcile_duration_seconds",
            "How long reconciling takes",
            durations.clone(),
        );
        Self {
            leader: registry.add("leader", "Whether this replica leads"),
            reconciles: registry.add("reconciles", "Reconciliations, by result"),
            reconcile_seconds: durations,
            watch_errors: registry.add("watch_errors", "Lists and watches that failed"),
            crd_served: registry.add("crd_served", "Whether a CRD that is used is served"),
        }
    }

    pub fn set_leading(&self, leading: bool) {
        self.leader.set(leading.into());
        if !leading {
            self.crd_served.clear();
        }
    }

    pub fn record_reconcile(&self, controller: Name, succeeded: bool, took: Duration) {
        let result = if succeeded { "success" } else { "error" };
        self.reconciles
            .get_or_create(&labels(controller, Some(("result", result))))
            .inc();
        self.reconcile_seconds
            .get_or_create(&labels(controller, None))
            .observe(took.as_secs_f64());
    }

    pub fn record_watch_error(&self, controller: Name) {
        self.watch_errors
            .get_or_create(&labels(controller, None))
            .inc();
    }

    pub fn set_crd_served(&self, controller: Name, crd: &str, served: bool) {
        self.crd_served
            .get_or_create(&labels(controller, Some(("crd", crd))))
            .set(served.into());
    }
}

fn labels(controller: Name, other: Option<(&'static str, &str)>) -> Labels {
    let mut labels = vec![("controller", controller.to_string())];
    labels.extend(other.map(|(key, value)| (key, value.to_owned())));
    labels
}
