//! The counters and histograms of `serve`. No label's value comes from a request.

use std::time::Duration;

use fleet_controllers::runtime::AddMetric;
use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Label = (&'static str, &'static str);

pub struct Metrics {
    reviews: Family<Vec<Label>, Counter>,
    review_seconds: Family<[Label; 1], Histogram>,
    bad_requests: Family<[(&'static str, u16); 1], Counter>,
    scan_seconds: Histogram,
    proofs: Family<[Label; 1], Counter>,
}

/// From 0.1 ms to 26 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 10))
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let (review_seconds, scan_seconds): (Family<_, _>, _) =
            (Family::new_with_constructor(seconds), seconds());
        let registry = registry.sub_registry_with_prefix("fleet");
        let name = "admission_duration_seconds";
        registry.register(name, "Time to a verdict", review_seconds.clone());
        let name = "usage_pass_duration_seconds";
        registry.register(name, "Time to list all users afresh", scan_seconds.clone());
        Self {
            reviews: registry.add("admission_reviews", "Reviews by verdict and rule"),
            review_seconds,
            bad_requests: registry.add("admission_bad_requests", "Requests that were no review"),
            scan_seconds,
            proofs: registry.add("usage_proofs", "Tries to prove an index current"),
        }
    }

    pub fn observe_review(
        &self,
        phase: &'static str,
        verdict: &'static str,
        rule: &'static str,
        dry_run: bool,
        took: Duration,
    ) {
        let phase = ("phase", phase);
        let mut labels = vec![phase, ("verdict", verdict), ("rule", rule)];
        // Only on dry runs, so that the series of real requests keep their identity.
        labels.extend(dry_run.then_some(("dry_run", "true")));
        self.reviews.get_or_create(&labels).inc();
        self.review_seconds
            .get_or_create(&[phase])
            .observe(took.as_secs_f64());
    }

    pub fn count_bad_request(&self, status: StatusCode) {
        self.bad_requests
            .get_or_create(&[("code", status.as_u16())])
            .inc();
    }

    pub fn count_proof(&self, came: bool) {
        let outcome = if came { "proved" } else { "missed" };
        self.proofs.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn observe_scan(&self, took: Duration) {
        self.scan_seconds.observe(took.as_secs_f64());
    }
}
