//! One leader among the replicas, by a Lease.
//!
//! No two clocks are ever compared. A follower takes over once it has seen the Lease unchanged for
//! nine tenths of its duration, so that the handover is complete within the whole. The leader gives
//! up at the renew deadline, which is at most eight tenths and is counted from when it *sent* its
//! last good renewal, so it has stopped by then. Every write is conditional on the version read.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;
use fleet_client::explain;
use fleet_client::query::Query;
use fleet_client::watch::Watcher;
use fleet_core::keys::{CONTROLLERS as NAME, SYSTEM_NAMESPACE, annotation};
use fleet_registry::join_failures::JoinFailures;
use futures::stream::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::errors::is_conflict;
use super::field_manager::post_params;

const LONGEST_DURATION: Duration = Duration::from_secs(3600);

/// How quickly leadership moves.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Leadership")]
pub struct Timing {
    /// The time within which a silent leader is replaced
    #[arg(long, env = "FLEET_LEASE_DURATION", default_value = "15s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease_duration: Duration,

    /// How long the leader works on without renewing the Lease
    #[arg(long, env = "FLEET_LEASE_RENEW_DEADLINE", default_value = "10s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease_renew_deadline: Duration,

    /// How often the Lease is renewed
    #[arg(long, env = "FLEET_LEASE_RETRY_PERIOD", default_value = "2s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease_retry_period: Duration,
}

impl Timing {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            !self.lease_retry_period.is_zero()
                && self.lease_retry_period < self.lease_renew_deadline,
            "--lease-retry-period must be above zero and shorter than --lease-renew-deadline"
        );
        ensure!(
            self.lease_renew_deadline <= self.lease_duration / 10 * 8,
            "--lease-renew-deadline must be at most 80% of --lease-duration, or two replicas could lead at once"
        );
        ensure!(
            self.lease_duration.subsec_nanos() == 0 && self.lease_duration <= LONGEST_DURATION,
            "--lease-duration must be whole seconds, and at most an hour"
        );
        Ok(())
    }
}

/// Acquires the Lease for this replica.
pub struct LeaderElector {
    leases: Api<Lease>,
    identity: String,
    timing: Timing,
    /// Each renewal copies this to the Lease, as its `health-current` annotation.
    pub is_health_current: Arc<AtomicBool>,
    /// Each renewal copies these too.
    pub join_failures: Arc<Mutex<JoinFailures>>,
    /// The Lease as last seen while another replica held it: its version, and when it expires.
    other_holder: Option<(Option<String>, Instant)>,
}

/// The Lease, while this replica holds it.
pub struct Leadership<'a> {
    elector: &'a LeaderElector,
    lease: Lease,
    renewed: Instant,
}

impl LeaderElector {
    pub fn new(client: Client, timing: Timing) -> anyhow::Result<Self> {
        timing.check()?;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        Ok(Self {
            leases: Api::namespaced(client, SYSTEM_NAMESPACE),
            identity: format!(
                "{host}_{}_{:08x}",
                std::process::id(),
                RandomState::new().hash_one(()) as u32
            ),
            timing,
            is_health_current: Arc::default(),
            join_failures: Arc::default(),
            other_holder: None,
        })
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Waits until this replica leads.
    pub async fn acquire(&mut self) -> Leadership<'_> {
        tracing::info!(identity = self.identity, "standing for the Lease");
        // The watch only ends the wait early, so that a renewal is timed from when it happened.
        let watcher = Watcher::new(self.leases.clone().into_client()).resuming();
        let mut changes = watcher.changes(Query::of(&self.leases).named(NAME));
        loop {
            let sent = Instant::now();
            match timeout(self.timing.lease_renew_deadline, self.try_acquire()).await {
                Ok(Ok(Some(lease))) => {
                    tracing::info!(identity = self.identity, "leading");
                    return Leadership {
                        elector: self,
                        lease,
                        renewed: sent,
                    };
                }
                Ok(Ok(None)) => {}
                Ok(Err(error)) if is_conflict(&error) => {}
                Ok(Err(error)) => {
                    tracing::warn!(error = explain(&error), "cannot stand for the Lease")
                }
                Err(_) => tracing::warn!("cannot stand for the Lease: the hub does not answer"),
            }
            let now = Instant::now();
            let retry = now + self.timing.lease_retry_period;
            let expiry = self
                .other_holder
                .as_ref()
                .map(|(_, expiry)| *expiry)
                .filter(|expiry| *expiry > sent);
            let wake = expiry.map_or(retry, |expiry| expiry.min(retry));
            let _ = timeout_at(wake, changes.next()).await;
        }
    }

    async fn try_acquire(&mut self) -> kube::Result<Option<Lease>> {
        let found = self.leases.get_opt(NAME).await?;
        match &found {
            Some(lease) if self.is_held_by_another(lease) => {
                let version = &lease.metadata.resource_version;
                if self
                    .other_holder
                    .as_ref()
                    .is_none_or(|(seen, _)| seen != version)
                {
                    self.other_holder = Some((
                        version.clone(),
                        Instant::now() + self.takeover_delay_for(lease),
                    ));
                }
            }
            Some(_) => self.other_holder = None,
            // Deleting the Lease does not stop its holder, so the wait goes on.
            None => {}
        }
        if self
            .other_holder
            .as_ref()
            .is_some_and(|(_, expiry)| Instant::now() < *expiry)
        {
            return Ok(None);
        }
        self.claim(found.unwrap_or_default()).await.map(Some)
    }

    fn is_held_by_another(&self, lease: &Lease) -> bool {
        holder(lease).is_some_and(|holder| holder != self.identity)
    }

    /// Uses the duration in the Lease rather than ours, since the holder's deadline follows from it.
    fn takeover_delay_for(&self, lease: &Lease) -> Duration {
        let seconds = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds);
        let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok());
        takeover_delay(seconds.map_or(self.timing.lease_duration, Duration::from_secs))
    }

    async fn claim(&self, mut lease: Lease) -> kube::Result<Lease> {
        let now = MicroTime(Timestamp::now());
        let is_ours = holder(&lease) == Some(&self.identity);
        let spec = lease.spec.get_or_insert_default();
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.lease_duration_seconds = i32::try_from(self.timing.lease_duration.as_secs()).ok();
        spec.renew_time = Some(now);
        let (marks, mark) = (lease.annotations_mut(), annotation::HEALTH_CURRENT);
        if self.is_health_current.load(Ordering::Relaxed) {
            marks.insert(mark.to_owned(), "true".to_owned());
        } else {
            marks.remove(mark);
        }
        super::lock(&self.join_failures).store(&mut lease);
        self.store(lease).await
    }

    async fn store(&self, mut lease: Lease) -> kube::Result<Lease> {
        let params = post_params();
        if lease.metadata.resource_version.is_some() {
            return self.leases.replace(NAME, &params, &lease).await;
        }
        lease.metadata.name = Some(NAME.to_owned());
        self.leases.create(&params, &lease).await
    }
}

impl Leadership<'_> {
    /// Renews the Lease for as long as it can. Work must stop when this returns.
    pub async fn keep_renewing(&mut self) {
        let timing = self.elector.timing;
        loop {
            match timeout_at(self.renewed + timing.lease_renew_deadline, self.renew()).await {
                Ok(true) => {}
                Ok(false) => return tracing::warn!("another replica has taken the Lease"),
                Err(_) => return tracing::warn!("the Lease was not renewed by the deadline"),
            }
        }
    }

    /// Tries until the Lease is renewed (true) or found in other hands (false).
    async fn renew(&mut self) -> bool {
        let Timing {
            lease_retry_period,
            lease_renew_deadline,
            ..
        } = self.elector.timing;
        loop {
            sleep(lease_retry_period).await;
            let sent = Instant::now();
            // Half the time, so that one dead connection does not use all of it.
            match timeout(lease_renew_deadline / 2, self.try_renew()).await {
                Ok(Ok(Some(lease))) => {
                    (self.lease, self.renewed) = (lease, sent);
                    return true;
                }
                Ok(Ok(None)) => return false,
                Ok(Err(error)) => {
                    tracing::warn!(error = explain(&error), "cannot renew the Lease")
                }
                Err(_) => tracing::warn!("cannot renew the Lease: the hub does not answer"),
            }
        }
    }

    async fn try_renew(&self) -> kube::Result<Option<Lease>> {
        if let Ok(lease) = self.elector.claim(self.lease.clone()).await {
            return Ok(Some(lease));
        }
        let current = self.elector.leases.get_opt(NAME).await?.unwrap_or_default();
        if self.elector.is_held_by_another(&current) {
            return Ok(None);
        }
        self.elector.claim(current).await.map(Some)
    }

    /// Hands the Lease back, so that the next leader need not wait. Work must have stopped.
    pub async fn release(self) {
        let elector = self.elector;
        let release = async {
            let mut lease = elector.leases.get(NAME).await?;
            if !elector.is_held_by_another(&lease) {
                lease.spec.get_or_insert_default().holder_identity = None;
                elector.store(lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        match timeout(elector.timing.lease_renew_deadline / 2, release).await {
            Ok(Ok(())) => tracing::info!("released the Lease"),
            _ => tracing::warn!("cannot release the Lease; it will run out instead"),
        }
    }
}

/// How long a follower waits for a renewal before it takes over.
fn takeover_delay(lease_duration: Duration) -> Duration {
    lease_duration / 10 * 9
}

fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_accepted_timing_stops_the_leader_before_a_takeover_within_the_duration() {
        let mut accepted = 0;
        for (seconds, deadline) in (1..=20).flat_map(|s| (1..=200).map(move |d| (s, d * 100))) {
            let timing = Timing {
                lease_duration: Duration::from_secs(seconds),
                lease_renew_deadline: Duration::from_millis(deadline),
                lease_retry_period: Duration::from_millis(50),
            };
            if timing.check().is_ok() {
                let takeover = takeover_delay(timing.lease_duration);
                assert!(timing.lease_renew_deadline < takeover && takeover < timing.lease_duration);
                accepted += 1;
            }
        }
        assert_eq!(accepted, (1..=20).map(|seconds| seconds * 8).sum::<i32>());
    }
}
