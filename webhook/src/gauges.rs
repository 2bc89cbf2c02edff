//! The metrics that are read at each scrape, so that a series goes when its subject does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fleet_registry::policy::Follower;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::certs::Serving;
use crate::members::Members;
use crate::usage::{Health, Index};

pub struct Gauges {
    pub certificate: Arc<Serving>,
    pub policy: Arc<Follower>,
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
        let integrations = self.policy.integrations().unwrap_or_default();
        let with_roles = integrations
            .publish
            .iter()
            .filter(|it| it.cluster_role.is_some());
        single(
            "fleet_team_entries",
            "Publish entries whose copies need their tokens renewed.",
            with_roles.count() as i64,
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
        let mut by_source = |name, help, value: fn(&Health) -> Option<i64>| {
            let series = (sources.iter()).filter_map(|(source, it)| Some((source, value(it)?)));
            family(name, help, "source", series.collect())
        };
        let help = "Whether the source is watched, or known to be absent.";
        by_source("fleet_usage_watch_up", help, |it| Some(it.live.into()))?;
        let help = "Objects in the index.";
        by_source("fleet_usage_objects", help, |it| Some(it.objects as i64))?;
        by_source(
            "fleet_usage_last_heard_timestamp_seconds",
            "When the source's watch last heard from the API server.",
            |it| Some(it.last_heard?.as_second()),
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
