//! One member's task: probe, judge, record, and wait.

use std::sync::Arc;
use std::time::Duration;

use fleet_client::explain;
use fleet_client::probe::{Failure, Proof, Reason, within};
use fleet_core::version::Version;
use fleet_registry::health;
use fleet_registry::probe::{Measured, probe};
use fleet_tools::Cluster;
use kube::Client;
use tokio::sync::Semaphore;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until};

use super::freshness::{StaleGuard, StaleGuards};
use super::member::{Member, ProbeTarget};
use super::verdict::History;
use super::{Settings, ca};
use crate::hub::{Hub, reference};
use crate::runtime::{ClusterGauge, Key, Series};

/// When a network fails, thousands of verdicts change together.
const WRITES_AT_ONCE: usize = 16;
const ACTION: &str = "Probe";

pub struct Monitor {
    settings: Settings,
    hub: Arc<Hub>,
    up: ClusterGauge,
    ca_expiry: ClusterGauge,
    writes: Semaphore,
}

/// What a member's task knows.
struct State {
    history: History,
    up: Series,
    ca_expiry: Series,
    guards: StaleGuards,
    /// Held while the recorded verdict is an earlier leader's, or one that could not be replaced.
    stale: Option<StaleGuard>,
}

impl Monitor {
    pub fn new(
        settings: Settings,
        hub: &Arc<Hub>,
        up: &ClusterGauge,
        ca_expiry: &ClusterGauge,
    ) -> Self {
        Self {
            settings,
            hub: Arc::clone(hub),
            up: up.clone(),
            ca_expiry: ca_expiry.clone(),
            writes: Semaphore::new(WRITES_AT_ONCE),
        }
    }

    pub fn interval(&self) -> Duration {
        self.settings.health_interval
    }

    /// Probes after `delay`, and then at each interval and whenever the credential changes, until
    /// the member has gone.
    pub async fn probe_repeatedly(
        self: Arc<Self>,
        latest: Receiver<Arc<Member>>,
        delay: Duration,
        guards: StaleGuards,
        stale: Option<StaleGuard>,
    ) {
        let key = Key::from(&reference(&latest.borrow().cluster()));
        let mut state = State {
            history: History::default(),
            up: self.up.series(&key.name),
            ca_expiry: self.ca_expiry.series(&key.name),
            guards,
            stale,
        };
        sleep(delay).await;
        let mut changes = latest.clone();
        while latest.has_changed().is_ok() {
            let (member, started) = (Arc::clone(&latest.borrow()), Instant::now());
            let probed = Arc::clone(&member);
            let probe_and_wait = async {
                // Boxed, or each task would keep room for a probe while it sleeps.
                Box::pin(self.examine(probed, &latest, &mut state)).await;
                sleep_until(started + self.interval()).await;
            };
            tokio::select! {
                () = probe_and_wait => {}
                () = retargeted(&mut changes, member) => {}
            }
        }
        self.hub.context.events.forget(&key);
    }

    /// Also gives the connection, if the member has passed.
    async fn probe(&self, member: &Member) -> (Result<Proof, Failure>, Option<Client>) {
        let (cluster, registry) = (member.cluster(), self.hub.registry());
        let mut measured = Measured::default();
        let probing = probe(&registry, &cluster, false, &mut measured);
        (
            within(self.settings.health_timeout, probing).await,
            measured.client,
        )
    }

    async fn follow_ca(
        &self,
        member: &Member,
        failure: Option<Reason>,
        verified: Option<Client>,
        expiry: &Series,
    ) {
        let cluster = member.cluster();
        let Some(ends) = ca::stored(&cluster).and_then(|it| it.expires()) else {
            return expiry.unset();
        };
        expiry.set(ends.as_second());
        if verified.is_some() || failure == Some(Reason::Tls) {
            ca::follow(&self.hub, &cluster, verified).await;
        }
    }

    async fn examine(
        &self,
        member: Arc<Member>,
        latest: &Receiver<Arc<Member>>,
        state: &mut State,
    ) {
        let started = Instant::now();
        // Each step is boxed, so that thousands which wait to write hold no room for either.
        let (outcome, verified) = Box::pin(self.probe(&member)).await;

        let recorded = Arc::clone(&latest.borrow());
        let failure = outcome.as_ref().err().map(|failure| failure.reason);
        let mut is_stored = true;
        if let Some(verdict) = state.history.judge(recorded.verdict.as_deref(), failure) {
            state.up.set((verdict == Cluster::HEALTHY).into());
            let stored = self.store(&member, &recorded, &verdict, &outcome).await;
            if let Err(error) = &stored {
                tracing::warn!(
                    cluster = member.cluster().name(),
                    verdict,
                    error = explain(error),
                    "cannot record the verdict"
                );
            }
            is_stored = stored.is_ok();
            let misleads =
                !is_stored && recorded.verdict.as_ref().is_some_and(|old| *old != verdict);
            state.stale = misleads.then(|| state.guards.hold());
        }
        self.hub
            .context
            .record_reconcile(is_stored, started.elapsed());
        Box::pin(self.follow_ca(&member, failure, verified, &state.ca_expiry)).await;
    }

    /// Writes what differs from the `recorded`, with an Event if the verdict has changed.
    async fn store(
        &self,
        probed: &Member,
        recorded: &Member,
        verdict: &str,
        outcome: &Result<Proof, Failure>,
    ) -> Result<(), fleet_registry::Error> {
        // A ManagedCluster's own status has its version.
        let proof = outcome
            .as_ref()
            .ok()
            .filter(|_| matches!(probed.target, ProbeTarget::Secret(_)));
        let version = proof.and_then(|proof| proof.version.as_ref());
        let version = version.filter(|&version| recorded.version.as_ref() != Some(version));
        let has_changed = recorded.verdict.as_deref() != Some(verdict);
        if !has_changed && version.is_none() {
            return Ok(());
        }
        let _permit = self.writes.acquire().await;
        let is_news = has_changed && recorded.verdict.is_some();
        Box::pin(self.write(probed.cluster(), verdict, version, outcome, is_news)).await
    }

    /// `is_news` if the verdict replaces another.
    async fn write(
        &self,
        cluster: Cluster,
        verdict: &str,
        version: Option<&Version>,
        outcome: &Result<Proof, Failure>,
        is_news: bool,
    ) -> Result<(), fleet_registry::Error> {
        let (about, events) = (reference(&cluster), &self.hub.context.events);
        health::record(&self.hub.registry(), cluster, verdict, version).await?;
        match outcome {
            Err(failure) => {
                events
                    .warning(&about, ACTION, verdict, &failure.to_string())
                    .await
            }
            Ok(_) if is_news => {
                events
                    .normal(&about, ACTION, Cluster::HEALTHY, "the member answers again")
                    .await;
            }
            Ok(_) => {}
        }
        Ok(())
    }
}

/// Waits until the member has another target than `known`, or has gone.
async fn retargeted(changes: &mut Receiver<Arc<Member>>, mut known: Arc<Member>) {
    while changes.changed().await.is_ok() {
        let now = Arc::clone(&changes.borrow_and_update());
        if now.target != known.target {
            return;
        }
        // Keeping the earlier one would double the memory once every verdict is written.
        known = now;
    }
}
