//! The `health` controller: probes each member, and records the verdict on the hub.
//!
//! Each member has a task and a timer to itself, so one that hangs delays no other, unless
//! `PROBES_AT_ONCE` probes are already running.

mod ca;
mod freshness;
mod member;
mod monitor;
mod overload;
mod verdict;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context as _;
use fleet_registry::watch::{self, ClusterEvent, FleetCache};
use futures::future::BoxFuture;
use futures::stream::StreamExt;
use prometheus_client::registry::Registry;

use crate::hub::Hub;
use crate::runtime::{ClusterGauge, Context, Controller, Workers, call_timeout, positive_duration};
use freshness::{Freshness, StaleGuard};
use member::{Member, WatchedObject};
use monitor::Monitor;

/// The longest wait between the first probes of two members.
const LONGEST_GAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The health controller")]
pub struct Settings {
    /// How often each member is probed
    #[arg(long, env = "FLEET_HEALTH_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "1m", value_parser = positive_duration)]
    health_interval: Duration,

    /// How long a member may take to answer, up to a minute
    #[arg(long, env = "FLEET_HEALTH_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = call_timeout)]
    health_timeout: Duration,
}

pub struct HealthController {
    settings: Settings,
    context: Context,
    is_current: Arc<AtomicBool>,
    up: ClusterGauge,
    ca_expiry: ClusterGauge,
}

impl HealthController {
    /// The controller keeps `is_current` true while every verdict on the hub is up to date.
    pub fn new(
        settings: Settings,
        context: Context,
        is_current: Arc<AtomicBool>,
        metrics: &mut Registry,
    ) -> Self {
        let help = "Whether the member accepts its stored credential";
        Self {
            settings,
            context,
            is_current,
            up: ClusterGauge::register(metrics, "fleet_member_up", help),
            ca_expiry: ClusterGauge::register(
                metrics,
                "fleet_member_ca_expiry_timestamp_seconds",
                "When the last of a member's stored CAs ends",
            ),
        }
    }

    async fn follow(&self, hub: Arc<Hub>) -> anyhow::Result<()> {
        let freshness = Freshness::new(Arc::clone(&self.is_current));
        let mut probes = Probes {
            fleet: FleetCache::default(),
            stale: Some(freshness.guards().hold()),
            workers: Workers::new(),
            monitor: Arc::new(Monitor::new(self.settings, &hub, &self.up, &self.ca_expiry)),
            freshness,
        };
        let served = self.context.served(&fleet_tools::ocm::MANAGED_CLUSTERS);
        let served = served.map(|crd| crd.is_some()).boxed();
        let mut events = watch::clusters(
            &hub.policy,
            served,
            WatchedObject::secret,
            WatchedObject::managed,
        );
        loop {
            tokio::select! {
                event = events.next() => probes.apply(event.context("the registry's watch ended")?),
                crash = probes.workers.crash() => return Err(crash),
            }
        }
    }
}

impl Controller for HealthController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(Hub::run(&self.context, |hub| self.follow(hub)))
    }
}

/// A task for each member of the registry.
struct Probes {
    fleet: FleetCache<WatchedObject, WatchedObject>,
    /// Held while `fleet` may be out of date. While any such guard is held, here or by a member's
    /// task, commands show the recorded verdicts as `Unknown`.
    stale: Option<StaleGuard>,
    workers: Workers<Arc<Member>>,
    monitor: Arc<Monitor>,
    freshness: Freshness,
}

impl Probes {
    fn apply(&mut self, event: ClusterEvent<WatchedObject, WatchedObject>) {
        // Keep this guard until the loop below has given the members' tasks guards of their own.
        // Otherwise commands could trust an old verdict for a moment.
        let previous_guard = self.stale.take();
        let cache_was_stale = previous_guard.is_some();
        let (names, fleet) = (self.fleet.apply(event), &self.fleet);
        let guards = self.freshness.guards();
        let cache_is_current = fleet.secrets.is_current() && fleet.managed.is_current();
        self.stale = (!cache_is_current).then(|| guards.hold());

        // When many members appear at once, stagger their first probes over at most half an interval.
        let count = u32::try_from(names.len()).unwrap_or(u32::MAX).max(1);
        let gap = LONGEST_GAP.min(self.monitor.interval() / 2 / count);
        for (name, place) in names.iter().zip(0..) {
            let member = WatchedObject::member([fleet.secrets.get(name), fleet.managed.get(name)]);
            let has_recorded_verdict = member.as_ref().is_some_and(|it| it.verdict.is_some());
            self.workers.set(name, member, |member| {
                // A verdict from the time when the cache was stale is not trusted until the next probe.
                let stale = (cache_was_stale && has_recorded_verdict).then(|| guards.hold());
                Arc::clone(&self.monitor).probe_repeatedly(
                    member,
                    gap * place,
                    guards.clone(),
                    stale,
                )
            });
        }
    }
}
