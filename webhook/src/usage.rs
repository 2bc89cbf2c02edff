//! Which objects use a cluster. The answer "none" is never stale.
//!
//! Each source has a [`Reflector`], a cache fed by a watch. A user found there is enough to refuse a
//! detach. Finding none proves nothing, since the watch may lag or stall unnoticed, so that answer
//! takes a scan begun after the question was asked: for each source a [`proof`] that nothing is
//! missing, or else a consistent [`list`].

mod evidence;
mod list;
mod proof;
mod records;
mod reflector;
mod table;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_core::policy::Policy;
use fleet_registry::policy::{Follower, ReloadError};
use fleet_registry::single_flight::SingleFlight;
use fleet_tools::Tool;
use fleet_tools::argocd::{ApplicationSet, ArgoCluster};
use fleet_tools::integrations::Integrations;
use fleet_tools::usage::{Excerpt, Found, Key, Lookup, Source, UsageUnknown};
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use kube::Client;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

pub use self::reflector::Health;
use self::reflector::Reflector;
use crate::metrics::Metrics;
use crate::util::{lock, own_thread};
use evidence::{Evidence, Finding};
use proof::{Limits, Prover};
use table::AddonTrackers;

type Outcome<T = Evidence> = Result<Arc<T>, UsageUnknown>;

pub struct Index {
    client: Client,
    policy: Arc<Follower>,
    metrics: Arc<Metrics>,
    /// Runs all that parses objects, so that a large one holds up no review.
    reader: Handle,
    sources: Mutex<Vec<(Arc<Prover>, AbortHandle)>>,
    scans: SingleFlight<Outcome>,
    set_lists: SingleFlight<Outcome<[ApplicationSet]>>,
    timeout: Duration,
    limits: Limits,
}

impl Index {
    /// A source that costs more than `list_bytes` to list is proved current instead.
    pub fn start(
        client: Client,
        policy: Arc<Follower>,
        metrics: Arc<Metrics>,
        timeout: Duration,
        list_bytes: usize,
    ) -> io::Result<Arc<Self>> {
        let reader = own_thread("usage")?;
        let index = Arc::new(Self {
            client,
            policy,
            metrics,
            reader,
            sources: Mutex::default(),
            scans: SingleFlight::gathering(),
            set_lists: SingleFlight::gathering(),
            timeout,
            limits: Limits {
                list_bytes,
                // The rest is for the list, and a detach may wait for two scans.
                patience: timeout / 5,
            },
        });
        tokio::spawn(Arc::clone(&index).follow_policy());
        Ok(index)
    }

    /// What the watches know. Finding nothing there proves nothing.
    pub fn cache(&self) -> impl Lookup {
        Cache(self)
    }

    /// As [`Reflector::drained`].
    pub fn drained(&self) -> Vec<Arc<ArgoCluster>> {
        let sources = lock(&self.sources);
        (sources
            .iter()
            .flat_map(|(prover, _)| prover.reflector().drained()))
        .collect()
    }

    /// Evidence that includes all that the API server acknowledged before this call.
    pub async fn current_usage(self: &Arc<Self>) -> Outcome {
        let index = Arc::clone(self);
        self.on_reader(async move { shared(&index.scans, || index.timed_scan()).await })
            .await
    }

    /// Every ApplicationSet, with all changes that the API server acknowledged before this call.
    /// Only edits and detaches need them, so they are not watched.
    pub async fn current_sets(self: &Arc<Self>) -> Outcome<[ApplicationSet]> {
        let index = Arc::clone(self);
        self.on_reader(async move {
            let list = || async {
                let listed = timeout(
                    index.timeout,
                    fleet_registry::usage::application_sets(&index.client),
                )
                .await;
                Ok(listed.map_err(|_| index.timed_out())??.into())
            };
            shared(&index.set_lists, list).await
        })
        .await
    }

    /// Both of those, to judge what becomes of copies. Without a copy for Argo CD, no set counts.
    pub async fn current_usage_and_sets(
        self: &Arc<Self>,
    ) -> Result<(Arc<Evidence>, Arc<[ApplicationSet]>), UsageUnknown> {
        let sets = async {
            let integrations = self.policy.integrations().unwrap_or_default();
            if integrations.published(Tool::ArgoCd).next().is_none() {
                return Ok([].into());
            }
            self.current_sets().await
        };
        tokio::try_join!(self.current_usage(), sets)
    }

    /// As a task, a read outlives the review that began it, for the others that share it.
    async fn on_reader<T: Send + Sync + ?Sized + 'static>(
        &self,
        read: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Outcome<T> {
        match timeout(self.timeout, self.reader.spawn(read)).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(self.timed_out()),
        }
    }

    /// Whether every source has been tried once. One that failed does not hold readiness back,
    /// as that would block joins too.
    pub fn has_started(&self) -> bool {
        let sources = lock(&self.sources);
        !sources.is_empty()
            && sources
                .iter()
                .all(|(prover, _)| prover.reflector().has_started())
    }

    pub fn health(&self) -> Vec<(String, Health)> {
        lock(&self.sources)
            .iter()
            .map(|(prover, _)| prover.reflector())
            .map(|reflector| (reflector.source().to_string(), reflector.health()))
            .collect()
    }

    async fn follow_policy(self: Arc<Self>) {
        let mut updates = stream::select(
            self.policy.updates().map(drop),
            self.policy.integration_updates().map(drop),
        );
        loop {
            let integrations = self.policy.integrations().unwrap_or_default();
            self.watch_sources(&self.policy.current(), &integrations);
            if updates.next().await.is_none() {
                return;
            }
        }
    }

    /// Starts and stops reflectors until there is one for each source.
    fn watch_sources(&self, policy: &Policy, integrations: &Integrations) -> Vec<Arc<Prover>> {
        let mut wanted = Source::all(policy);
        wanted.extend(Source::of_integrations(integrations, policy.namespace()));
        let mut sources = lock(&self.sources);
        for (_, task) in sources.extract_if(.., |(prover, _)| {
            !wanted.contains(prover.reflector().source())
        }) {
            task.abort();
        }
        for source in wanted {
            if !sources
                .iter()
                .any(|(prover, _)| *prover.reflector().source() == source)
            {
                let reflector = Arc::new(Reflector::new(source));
                let task = self
                    .reader
                    .spawn(Arc::clone(&reflector).run(self.client.clone()));
                let prover = Prover::new(reflector, self.limits, Arc::clone(&self.metrics));
                sources.push((Arc::new(prover), task.abort_handle()));
            }
        }
        sources
            .iter()
            .map(|(prover, _)| Arc::clone(prover))
            .collect()
    }

    async fn timed_scan(&self) -> Outcome {
        let started = Instant::now();
        let outcome = timeout(self.timeout, self.scan())
            .await
            .unwrap_or_else(|_| Err(self.timed_out()));
        self.metrics.observe_scan(started.elapsed());
        outcome
    }

    async fn scan(&self) -> Outcome {
        // The policy is read afresh too: a rule acknowledged before the question must count.
        let policy = self.policy.reload().await.map_err(|error| match error {
            ReloadError::Unreadable(_) => UsageUnknown::new("the hub's policy", error),
            ReloadError::NeverGood(_) => UsageUnknown::new("the usage rules", error),
        })?;
        let integrations = self.policy.integrations()?;
        let provers = self.watch_sources(&policy, &integrations);
        let findings = provers
            .iter()
            .map(|prover| Finding::of(&self.client, prover));
        Ok(Arc::new(Evidence(try_join_all(findings).await?)))
    }

    fn timed_out(&self) -> UsageUnknown {
        let limit = humantime::format_duration(self.timeout);
        UsageUnknown::new(
            "the hub's workloads",
            format_args!("the API server did not list them within {limit}"),
        )
    }
}

/// A failure is shared too, or a batch would wait for one timeout after another.
///
/// Hundreds may wait for one read, and only the one that makes it takes the memory for that.
async fn shared<T: Clone, F: Future<Output = T>>(
    flight: &SingleFlight<T>,
    read: impl FnOnce() -> F,
) -> T {
    let Ok(outcome) = flight
        .fresh(async { Ok::<_, Infallible>(Box::pin(read()).await) })
        .await;
    outcome
}

struct Cache<'a>(&'a Index);

impl Lookup for Cache<'_> {
    fn find(&self, keys: &[Key]) -> Result<Found, UsageUnknown> {
        let sources = lock(&self.0.sources);
        let reflectors = sources.iter().map(|(prover, _)| prover.reflector());
        let trackers = if reflectors.clone().all(|reflector| reflector.health().live) {
            AddonTrackers::Kept
        } else {
            AddonTrackers::LeftOut
        };
        let excerpt: Excerpt = reflectors
            .map(|reflector| reflector.known(keys, trackers))
            .collect();
        drop(sources);
        Ok(excerpt.into())
    }
}
