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
use tokio::sync::watch::Receiver;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, sleep_until};

use super::freshness::{StaleGuard, StaleGuards};
use super::member::{Member, ProbeTarget};
use super::overload::detect_starvation;
use super::verdict::History;
use super::{Settings, ca};
use crate::hub::{Hub, TIMEOUT, event_subject_of};
use crate::runtime::{ClusterGauge, Key, Series};

/// Limits the writes to the hub, since a network failure changes thousands of verdicts together.
const WRITES_AT_ONCE: usize = 16;
/// Limits the probes that start together. Each takes about 50 KB and a TLS handshake, and thousands
/// of those at once would all time out.
const PROBES_AT_ONCE: usize = 128;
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
    /// Held while the stored verdict may be wrong, for any of three reasons: the verdict dates from
    /// when the cache was stale (as at the start of leadership), writing a new verdict failed, or
    /// overload spoiled two probes in a row.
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
        let key = Key::from(&event_subject_of(&latest.borrow().cluster()));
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
                // Boxing frees the probe's memory while this task sleeps.
                Box::pin(self.examine(probed, permit, &latest, &mut state)).await;
                sleep_until(started + self.interval()).await;
            };
            tokio::select! {
                () = probe_and_wait => {}
                () = target_changed(&mut changes, member) => {}
            }
        }
        self.hub.context.events.forget(&key);
    }

    /// Probes the member once. After a success it also returns the client, for further requests.
    async fn probe(&self, member: &Member) -> (Result<Proof, Failure>, Option<Client>) {
        let (cluster, registry) = (member.cluster(), self.hub.registry());
        let mut measured = Measured::default();
        let probing = Box::pin(probe(&registry, &cluster, false, &mut measured));
        (
            within(self.settings.health_timeout, probing).await,
            measured.client,
        )
    }

    /// Reads the member's current CA bundle. `None` if the probe failed or the hub stores no CA for it.
    async fn published_ca(&self, client: Option<Client>, has_ca: bool) -> Option<CaBundle> {
        let client = client.filter(|_| has_ca)?;
        let ask = Box::pin(fleet_registry::ca::published(&client));
        fleet_client::within(TIMEOUT, ask).await.ok()?
    }

    async fn examine(
        &self,
        member: Arc<Member>,
        permit: Option<SemaphorePermit<'_>>,
        latest: &Receiver<Arc<Member>>,
        state: &mut State,
    ) {
        let started = Instant::now();
        // Boxing frees each step's memory when the step ends. Thousands of tasks may be waiting to write.
        let (limit, probe) = (self.settings.health_timeout, Box::pin(self.probe(&member)));
        let ((outcome, client), was_cpu_starved) = detect_starvation(limit, probe).await;

        let is_overloaded =
            (outcome.as_ref()).is_err_and(|it| was_cpu_starved || it.is_local_resource_shortage);
        let was_overloaded = std::mem::replace(&mut state.was_overloaded, is_overloaded);
        if is_overloaded {
            // After two probes in a row without a result, the stored verdict may be out of date.
            if was_overloaded && state.stale.is_none() {
                tracing::warn!(
                    cluster = member.cluster().name(),
                    "too short of CPU time or open files to probe; raise the Pod's resources"
                );
                state.stale = Some(state.guards.hold());
            }
            return self.hub.context.record_reconcile(false, started.elapsed());
        }

        let ca_expires = ca::stored(&member.cluster()).and_then(|it| it.expires());
        match ca_expires {
            Some(time) => state.ca_expiry.set(time.as_second()),
            None => state.ca_expiry.unset(),
        }
        let record = async {
            let is_stored = self.record(&member, latest, &outcome, state).await;
            (self.hub.context).record_reconcile(is_stored, started.elapsed());
        };
        // Read the CA while the verdict is being written, so that a slow write keeps no connection open.
        let ask = async {
            let _permit = permit;
            self.published_ca(client, ca_expires.is_some()).await
        };
        let ((), published) = tokio::join!(record, ask);
        let has_failed_tls = outcome.is_err_and(|it| it.reason == Reason::Tls);
        if published.is_some() || has_failed_tls && ca_expires.is_some() {
            Box::pin(ca::follow(&self.hub, &member.cluster(), published)).await;
        }
    }

    /// Turns a probe's outcome into a verdict and stores it. Returns false if that write failed.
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
        let hub_has_another_verdict = recorded.verdict.as_ref().is_some_and(|old| *old != verdict);
        state.stale = (stored.is_err() && hub_has_another_verdict).then(|| state.guards.hold());
        stored.is_ok()
    }

    /// Writes the verdict and the Kubernetes version to the hub, if either differs from `recorded`.
    async fn store(
        &self,
        probed: &Member,
        recorded: &Member,
        verdict: &str,
        outcome: &Result<Proof, Failure>,
    ) -> Result<(), fleet_registry::Error> {
        // The version is stored only on Secrets. OCM already reports it in a ManagedCluster's status.
        let proof = outcome
            .as_ref()
            .ok()
            .filter(|_| matches!(probed.target, ProbeTarget::Secret(_)));
        let version = proof.and_then(|proof| proof.version.as_ref());
        let version =
            version.filter(|&version| recorded.kubernetes_version.as_ref() != Some(version));
        let has_changed = recorded.verdict.as_deref() != Some(verdict);
        if !has_changed && version.is_none() {
            return Ok(());
        }
        let _permit = self.writes.acquire().await;
        let replaces_a_verdict = has_changed && recorded.verdict.is_some();
        Box::pin(self.write(
            probed.cluster(),
            verdict,
            version,
            outcome,
            replaces_a_verdict,
        ))
        .await
    }

    /// Stores the verdict and publishes an Event. A first `Healthy` gets no Event.
    async fn write(
        &self,
        cluster: Cluster,
        verdict: &str,
        version: Option<&Version>,
        outcome: &Result<Proof, Failure>,
        replaces_a_verdict: bool,
    ) -> Result<(), fleet_registry::Error> {
        let (about, events) = (event_subject_of(&cluster), &self.hub.context.events);
        health::record(&self.hub.registry(), cluster, verdict, version).await?;
        match outcome {
            Err(failure) => {
                events
                    .warning(&about, ACTION, verdict, &failure.to_string())
                    .await
            }
            Ok(_) if replaces_a_verdict => {
                events
                    .normal(&about, ACTION, Cluster::HEALTHY, "the member answers again")
                    .await;
            }
            Ok(_) => {}
        }
        Ok(())
    }
}

/// Waits until the member's address or credential differs from `known`, or the member has gone.
async fn target_changed(changes: &mut Receiver<Arc<Member>>, mut known: Arc<Member>) {
    while changes.changed().await.is_ok() {
        let now = Arc::clone(&changes.borrow_and_update());
        if now.target != known.target {
            return;
        }
        // Drop the old `Member`, or this task would keep it in memory beside the cache's new one.
        known = now;
    }
}
