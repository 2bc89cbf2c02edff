//! The `health` controller: probes each member, and records the verdict on it.
//!
//! Each member has a task and a timer to itself, so one that hangs delays no other.

mod freshness;
mod member;
mod monitor;
mod verdict;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context as _;
use fleet_client::watch::Event;
use fleet_registry::watch::{self, ClusterEvent, ManagedEvent, SecretEvent};
use futures::future::BoxFuture;
use futures::stream::StreamExt;
use prometheus_client::registry::Registry;

use crate::hub::Hub;
use crate::runtime::{ClusterGauge, Context, Controller, Workers, call_timeout, positive_duration};
use freshness::{Doubt, Freshness};
use member::{Listed, Member};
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
}

impl HealthController {
    /// It sets `is_current` while every verdict on the hub is up to date.
    pub fn new(
        settings: Settings,
        context: Context,
        is_current: Arc<AtomicBool>,
        registry: &mut Registry,
    ) -> Self {
        let help = "Whether the member accepts its stored credential";
        Self {
            settings,
            context,
            is_current,
            up: ClusterGauge::register(registry, "fleet_member_up", help),
        }
    }

    async fn follow(&self, hub: Arc<Hub>) -> anyhow::Result<()> {
        let freshness = Freshness::new(Arc::clone(&self.is_current));
        let mut fleet = Fleet {
            secrets: Source::unknown(&freshness),
            managed: Source::unknown(&freshness),
            workers: Workers::new(),
            monitor: Arc::new(Monitor::new(self.settings, &hub, &self.up)),
            freshness,
        };
        let served = self.context.served(&fleet_tools::ocm::MANAGED_CLUSTERS);
        let served = served.map(|crd| crd.is_some()).boxed();
        let mut events = watch::clusters(&hub.policy, served, Listed::secret, Listed::managed);
        loop {
            tokio::select! {
                event = events.next() => fleet.apply(event.context("the registry's watch ended")?),
                crash = fleet.workers.crash() => return Err(crash),
            }
        }
    }
}

impl Controller for HealthController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(Hub::run(&self.context, |hub| self.follow(hub)))
    }
}

/// The objects of one kind.
struct Source {
    objects: HashMap<String, Listed>,
    /// Held while they may be out of date.
    doubt: Option<Doubt>,
}

impl Source {
    fn unknown(freshness: &Freshness) -> Self {
        Self {
            objects: HashMap::new(),
            doubt: Some(freshness.doubt()),
        }
    }

    /// Gives the names that `event` concerns.
    fn apply(&mut self, event: Event<(String, Listed)>, freshness: &Freshness) -> BTreeSet<String> {
        self.doubt = matches!(event, Event::Failed(_)).then(|| freshness.doubt());
        match event {
            Event::Reset(listed) => {
                let before = std::mem::replace(&mut self.objects, listed.into_iter().collect());
                before
                    .into_keys()
                    .chain(self.objects.keys().cloned())
                    .collect()
            }
            Event::Apply((name, object)) => {
                self.objects.insert(name.clone(), object);
                [name].into()
            }
            Event::Delete((name, _)) => {
                self.objects.remove(&name);
                [name].into()
            }
            Event::Heartbeat | Event::Failed(_) => BTreeSet::new(),
        }
    }
}

/// The registry, and a task for each of its members.
struct Fleet {
    secrets: Source,
    managed: Source,
    workers: Workers<Arc<Member>>,
    monitor: Arc<Monitor>,
    freshness: Freshness,
}

impl Fleet {
    fn apply(&mut self, event: ClusterEvent<Listed, Listed>) {
        let freshness = &self.freshness;
        // The doubt about a source must last until its members' own doubts have begun.
        let has_doubts = self.secrets.doubt.is_some() || self.managed.doubt.is_some();
        let _meanwhile = has_doubts.then(|| freshness.doubt());
        let names = match event {
            ClusterEvent::Secret(SecretEvent::Changed(event)) => {
                self.secrets.apply(event, freshness)
            }
            ClusterEvent::Managed(ManagedEvent::Changed(event)) => {
                self.managed.apply(event, freshness)
            }
            ClusterEvent::Secret(SecretEvent::Namespace(_)) => {
                let before = std::mem::replace(&mut self.secrets, Source::unknown(freshness));
                before.objects.into_keys().collect()
            }
            ClusterEvent::Managed(ManagedEvent::Served(is_served)) => {
                let before = std::mem::replace(&mut self.managed, Source::unknown(freshness));
                self.managed.doubt.take_if(|_| !is_served);
                before.objects.into_keys().collect()
            }
        };
        // A list's first probes are spread over half an interval, so that the last ends within it.
        let count = u32::try_from(names.len()).unwrap_or(u32::MAX).max(1);
        let gap = LONGEST_GAP.min(self.monitor.interval() / 2 / count);
        for (name, place) in names.iter().zip(0..) {
            let listed = [&self.secrets, &self.managed].map(|source| source.objects.get(name));
            let member = Listed::member(listed);
            let has_old_verdict = member.as_ref().is_some_and(|it| it.verdict.is_some());
            self.workers.set(name, member, |member| {
                let doubt = (has_doubts && has_old_verdict).then(|| freshness.doubt());
                let monitor = Arc::clone(&self.monitor);
                monitor.watch(member, gap * place, freshness.doubts(), doubt)
            });
        }
    }
}
