//! One member's task: probe, judge, record, and wait.

use std::sync::Arc;
use std::time::Duration;

use fleet_client::explain;
use fleet_client::probe::{Failure, Proof, Reason, within};
use fleet_core::connection::CaBundle;
use fleet_core::version::Version;
use fleet_registry::health;
use fleet_registry::probe::{Measured, probe};
use fleet_tools::Cluster;
use kube::Client;
use tokio::sync::Semaphore;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::freshness::{StaleGuard, StaleGuards};
use super::member::{Member, ProbeTarget};
use super::overload::with_delay_noted;
use super::verdict::History;
use super::{Settings, ca};
use crate::hub::{Hub, TIMEOUT, reference};
use crate::runtime::{ClusterGauge, Key, Series};

/// When a network fails, thousands of verdicts change together.
const WRITES_AT_ONCE: usize = 16;
/// Each probe has a connection and a handshake, so thousands that are due together, as after a
/// pause, would starve each other.
const PROBES_AT_ONCE: usize = 128;
/// After this long a probe makes room for the next, so that members which hang delay no others much.
const TURN: Duration = Duration::from_secs(1);
const ACTION: &str = "Probe";

pub struct Monitor {
    settings: Settings,
    hub: Arc<Hub>,
    up: ClusterGauge,
    ca_expiry: ClusterGauge,
    writes: Semaphore,
    probes: Semaphore,
}

/// What a member's task knows.
struct State {
    history: History,
    up: Series,
    ca_expiry: Series,
    guards: StaleGuards,
    /// Held while the recorded verdict is an earlier leader's, or one that could not be replaced.
    stale: Option<StaleGuard>,
    /// Whether the last probe failed through this process's own overload.
    was_overloaded: bool,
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
            probes: Semaphore::new(PROBES_AT_ONCE),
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
            was_overloaded: false,
        };
        sleep(delay).await;
        let mut changes = latest.clone();
        while latest.has_changed().is_ok() {
            let member = Arc::clone(&latest.borrow());
            let probed = Arc::clone(&member);
            let probe_and_wait = async {
                let permit = self.probes.acquire().await.ok();
                let started = Instant::now();
                // Boxed, or each task would keep room for a probe while it sleeps.
                let examine = Box::pin(self.examine(probed, &latest, &mut state));
                Box::pin(holding_for_a_turn(permit, examine)).await;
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

    /// The CAs that the member publishes, if it has passed and the hub verifies it by a stored CA.
    async fn published_ca(&self, verified: Option<Client>, has_ca: bool) -> Option<CaBundle> {
        let member = verified.filter(|_| has_ca)?;
        let ask = fleet_registry::ca::published(&member);
        fleet_client::within(TIMEOUT, ask).await.ok()?
    }

    async fn examine(
        &self,
        member: Arc<Member>,
        latest: &Receiver<Arc<Member>>,
        state: &mut State,
    ) {
        let started = Instant::now();
        // Each step is boxed, so that thousands which wait to write hold no room for any.
        let probe = with_delay_noted(self.settings.health_timeout, self.probe(&member));
        let ((outcome, verified), was_held_up) = Box::pin(probe).await;

        let is_overloaded = (outcome.as_ref()).is_err_and(|it| was_held_up || it.is_our_own);
        let was_overloaded = std::mem::replace(&mut state.was_overloaded, is_overloaded);
        if is_overloaded {
            // Two failures would have changed the verdict, so it can no longer be vouched for.
            if was_overloaded && state.stale.is_none() {
                tracing::warn!(
                    cluster = member.cluster().name(),
                    "too short of CPU time or open files to probe; raise the Pod's resources"
                );
                state.stale = Some(state.guards.hold());
            }
            return self.hub.context.record_reconcile(false, started.elapsed());
        }

        let ends = ca::stored(&member.cluster()).and_then(|it| it.expires());
        match ends {
            Some(ends) => state.ca_expiry.set(ends.as_second()),
            None => state.ca_expiry.unset(),
        }
        let record = async {
            let is_stored = self.record(&member, latest, &outcome, state).await;
            (self.hub.context).record_reconcile(is_stored, started.elapsed());
        };
        // Together, so that the connection is closed while the verdict waits to be written.
        let ask = Box::pin(self.published_ca(verified, ends.is_some()));
        let ((), published) = tokio::join!(record, ask);
        let has_failed_tls = outcome.is_err_and(|it| it.reason == Reason::Tls);
        if published.is_some() || has_failed_tls && ends.is_some() {
            Box::pin(ca::follow(&self.hub, &member.cluster(), published)).await;
        }
    }

    /// Judges the member after one more probe. Says whether the hub has that verdict, if any.
    async fn record(
        &self,
        member: &Member,
        latest: &Receiver<Arc<Member>>,
        outcome: &Result<Proof, Failure>,
        state: &mut State,
    ) -> bool {
        let recorded = Arc::clone(&latest.borrow());
        let failure = outcome.as_ref().err().map(|failure| failure.reason);
        let Some(verdict) = state.history.judge(recorded.verdict.as_deref(), failure) else {
            return true;
        };
        state.up.set((verdict == Cluster::HEALTHY).into());
        let stored = self.store(member, &recorded, &verdict, outcome).await;
        if let Err(error) = &stored {
            tracing::warn!(
                cluster = member.cluster().name(),
                verdict,
                error = explain(error),
                "cannot record the verdict"
            );
        }
        let is_other = recorded.verdict.as_ref().is_some_and(|old| *old != verdict);
        state.stale = (stored.is_err() && is_other).then(|| state.guards.hold());
        stored.is_ok()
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

/// Runs `work`, and drops `permit` when that ends or its [`TURN`] does.
async fn holding_for_a_turn(permit: impl Send, mut work: impl Future<Output = ()> + Unpin) {
    if timeout(TURN, &mut work).await.is_err() {
        drop(permit);
        work.await;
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
