//! What `serve` exports to Prometheus. No label's value comes from a request.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::admission::Phase;
use crate::certs::Serving;
use crate::index::Index;
use crate::members::Members;
use crate::policy::LivePolicy;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    reviews: Family<Labels<3>, Counter>,
    review_seconds: Family<Labels<1>, Histogram>,
    bad_requests: Family<[(&'static str, u16); 1], Counter>,
    pass_seconds: Histogram,
}

/// From 0.1 ms to 26 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 10))
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reviews: Family::default(),
            review_seconds: Family::new_with_constructor(seconds),
            bad_requests: Family::default(),
            pass_seconds: seconds(),
        };
        registry.register(
            "fleet_admission_reviews",
            "Reviews by verdict and rule",
            metrics.reviews.clone(),
        );
        registry.register(
            "fleet_admission_duration_seconds",
            "Time to a verdict",
            metrics.review_seconds.clone(),
        );
        registry.register(
            "fleet_admission_bad_requests",
            "Requests that were no review",
            metrics.bad_requests.clone(),
        );
        registry.register(
            "fleet_usage_pass_duration_seconds",
            "Time to list all users afresh",
            metrics.pass_seconds.clone(),
        );
        metrics
    }

    pub fn observe_review(
        &self,
        phase: Phase,
        verdict: &'static str,
        rule: &'static str,
        took: Duration,
    ) {
        let phase = ("phase", phase.as_str());
        self.reviews
            .get_or_create(&[phase, ("verdict", verdict), ("rule", rule)])
            .inc();
        self.review_seconds
            .get_or_create(&[phase])
            .observe(took.as_secs_f64());
    }

    pub fn count_bad_request(&self, status: StatusCode) {
        self.bad_requests
            .get_or_create(&[("code", status.as_u16())])
            .inc();
    }

    pub fn observe_pass(&self, took: Duration) {
        self.pass_seconds.observe(took.as_secs_f64());
    }
}

/// State that is read at each scrape, so that a series goes when its subject does.
pub struct Gauges {
    pub certificate: Arc<Serving>,
    pub policy: Arc<LivePolicy>,
    pub index: Arc<Index>,
    pub members: Arc<Members>,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauges").finish_non_exhaustive()
    }
}

impl Collector for Gauges {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let mut single = |name, help, value: i64| {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&value)
        };
        single(
            "fleet_policy_valid",
            "Whether the policy as stored is in force.",
            self.policy.is_valid().into(),
        )?;
        if let Some(expires) = self.certificate.expires() {
            let name = "fleet_serving_certificate_expiry_timestamp_seconds";
            single(
                name,
                "When the serving certificate ends.",
                expires.as_second(),
            )?;
        }

        let mut family = |name, help, label, series: Vec<(&String, i64)>| {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            series.into_iter().try_for_each(|(key, value)| {
                family
                    .encode_family(&[(label, key.as_str())])?
                    .encode_gauge(&value)
            })
        };
        // Two rules may share a resource, and a series must appear once.
        let sources = BTreeMap::from_iter(self.index.health());
        let series = sources
            .iter()
            .map(|(source, health)| (source, health.live.into()))
            .collect();
        family(
            "fleet_usage_watch_up",
            "Whether the source is watched, or known to be absent.",
            "source",
            series,
        )?;
        let series = sources
            .iter()
            .map(|(source, health)| (source, health.objects as i64))
            .collect();
        family(
            "fleet_usage_objects",
            "Objects in the index.",
            "source",
            series,
        )?;
        let series = sources
            .iter()
            .filter_map(|(source, health)| Some((source, health.last_heard?.as_second())))
            .collect();
        family(
            "fleet_usage_last_heard_timestamp_seconds",
            "When the API server last spoke of the source.",
            "source",
            series,
        )?;

        let expiries = self.members.expiries();
        let series = expiries
            .iter()
            .map(|(cluster, at)| (cluster, at.as_second()))
            .collect();
        family(
            "fleet_member_credential_expiry_timestamp_seconds",
            "When a member's credential ends.",
            "cluster",
            series,
        )
    }
}
