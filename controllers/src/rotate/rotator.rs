//! The task for one cluster. It does two kinds of work:
//!
//! - A *rotation* replaces the cluster's token once that is old, and revokes the earlier token.
//! - A *cleanup* revokes an earlier token that an interrupted rotation has left valid. The task runs
//!   a cleanup whenever it sees a token for the first time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_client::explain;
use fleet_core::login::Access;
use fleet_registry::rotate::{self, TokenInfo};
use fleet_registry::{DryRun, Error, Holdings, Registry};
use fleet_tools::Cluster;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch::Receiver;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use super::Settings;
use crate::capi;
use crate::hub::{Hub, event_subject_of};
use crate::runtime::{AddMetric, Backoff, ClusterGauge, Key};

/// A task wakes at least this often to read the wall clock, because timers stand still while a
/// machine is suspended.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// Limits the cleanups that run together, because a new leader starts one for every cluster.
const CLEANUPS_AT_ONCE: usize = 32;
const ACTION: &str = "Rotate";

#[derive(Clone)]
pub struct Metrics {
    created: ClusterGauge,
    failures: ClusterGauge,
    rotations: Counter,
}

impl Metrics {
    pub fn register(metrics: &mut prometheus_client::registry::Registry) -> Self {
        Self {
            created: ClusterGauge::register(
                metrics,
                "fleet_member_token_created_timestamp_seconds",
                "When the member's token was minted",
            ),
            failures: ClusterGauge::register(
                metrics,
                "fleet_member_token_rotation_failures",
                "Failures in a row to replace the member's token, or to revoke the earlier one",
            ),
            rotations: metrics.add("fleet_token_rotations", "Rotations that ended well"),
        }
    }
}

pub struct Rotator {
    settings: Settings,
    hub: Arc<Hub>,
    holdings: Arc<Holdings>,
    metrics: Metrics,
    /// When the next rotation may start. Tasks line up for their rotations by waiting on this mutex.
    next_start: Mutex<Instant>,
    cleanups: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Rotation,
    Cleanup,
}

/// How an attempt at a rotation or a cleanup ended.
enum Outcome {
    /// Nothing is left to do until the token changes or grows old.
    Done,
    /// The token could not be replaced, or the earlier token could not be revoked.
    Failed,
    /// The hub or the member could not be read, so the task does not know whether work is left.
    Unreadable(anyhow::Error),
}

impl Rotator {
    pub fn new(
        settings: Settings,
        hub: Arc<Hub>,
        holdings: Arc<Holdings>,
        metrics: Metrics,
    ) -> Self {
        Self {
            settings,
            hub,
            holdings,
            metrics,
            next_start: Mutex::new(Instant::now()),
            cleanups: Semaphore::new(CLEANUPS_AT_ONCE),
        }
    }

    /// Rotates the cluster's token whenever it is old. Returns when the cluster is deleted or stops
    /// using a minted token.
    pub async fn rotate_repeatedly(
        self: Arc<Self>,
        name: String,
        mut token_updates: Receiver<TokenInfo>,
    ) {
        let (created_gauge, failures_gauge) = (
            self.metrics.created.series(&name),
            self.metrics.failures.series(&name),
        );
        let mut retry = Backoff::new(self.settings.rotate_spacing, LONGEST_WAIT);
        let mut inputs_of_last_success = None;
        let mut failures = 0;
        loop {
            let token = token_updates.borrow_and_update().clone();
            created_gauge.set(token.created.as_second());
            let time_left = token.time_left(self.settings.rotate_after);
            let (work, mut wait) = match time_left.is_zero() {
                true => (Work::Rotation, LONGEST_WAIT),
                false => (Work::Cleanup, time_left.min(LONGEST_WAIT)),
            };
            // Work that has succeeded is not repeated until its inputs change.
            let inputs = (work, token.secret_name, token.managed_by);
            if inputs_of_last_success.as_ref() != Some(&inputs) {
                let attempt = async {
                    let _permit = self.wait_for_turn(work).await?;
                    // Boxing frees the attempt's memory while this task sleeps.
                    Box::pin(self.attempt(&name, work)).await
                };
                match attempt.await.unwrap_or_else(Outcome::Unreadable) {
                    Outcome::Done => {
                        (inputs_of_last_success, failures) = (Some(inputs), 0);
                        retry.reset();
                    }
                    Outcome::Failed => {
                        failures += 1;
                        wait = wait.min(retry.next_delay());
                    }
                    Outcome::Unreadable(error) => {
                        tracing::info!(
                            cluster = name,
                            error = explain(error.as_ref()),
                            "cannot check the tokens; will retry"
                        );
                        // A missed cleanup is no failure, since it may not have been needed.
                        if work == Work::Rotation {
                            failures += 1;
                        }
                        wait = wait.min(retry.next_delay());
                    }
                }
            }
            failures_gauge.set(failures);
            let woken = timeout(wait, token_updates.changed()).await;
            // The channel closes when the cluster has gone, or no longer has a minted token.
            if let Ok(Err(_closed)) = woken {
                break;
            }
        }
        let policy = self.hub.policy.current();
        self.hub
            .context
            .events
            .forget(&Key::namespaced(policy.namespace(), name));
    }

    /// Waits until `work` may start. Rotations start at least `--rotate-spacing` apart. Cleanups are
    /// limited by a permit, which the caller holds while it works.
    async fn wait_for_turn(&self, work: Work) -> Result<Option<SemaphorePermit<'_>>> {
        if work == Work::Cleanup {
            return Ok(Some(self.cleanups.acquire().await?));
        }
        let mut next_start = self.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = Instant::now() + self.settings.rotate_spacing;
        Ok(None)
    }

    /// Reads the cluster again first, because its token may have changed while the task waited.
    async fn attempt(&self, name: &str, work: Work) -> Result<Outcome> {
        let (mut registry, started) = (self.hub.registry(), Instant::now());
        registry.holdings = Arc::clone(&self.holdings);
        let cluster = match registry.deadline().run(registry.cluster(name)).await {
            Err(Error::NoSuchCluster { .. }) => return Ok(Outcome::Done),
            other => other?,
        };
        let Cluster::Secret(secret) = &cluster else {
            return Ok(Outcome::Done);
        };
        let Some(token) = TokenInfo::of(secret) else {
            return Ok(Outcome::Done);
        };
        // If someone else has rotated the token meanwhile, only a cleanup is left to do.
        let rotates_now =
            work == Work::Rotation && token.time_left(self.settings.rotate_after).is_zero();
        let (event_subject, events) = (event_subject_of(&cluster), &self.hub.context.events);
        if let Some(why) = why_not_rotate(&registry, &cluster, &token).await? {
            if rotates_now {
                events
                    .warning(
                        &event_subject,
                        ACTION,
                        "NotRotated",
                        &format!("its token is old, but {why}"),
                    )
                    .await;
            }
            return Ok(Outcome::Done);
        }

        let (result, success_note) = if rotates_now {
            let result = self.rotate(&registry, &cluster).await;
            (result, format!("replaced its token {}", token.secret_name))
        } else {
            let Some(earlier) = self.find_earlier_token(&registry, &cluster).await? else {
                return Ok(Outcome::Done);
            };
            let result = earlier.revoke().await;
            let result = result.context("its earlier token is not revoked");
            (
                result,
                format!("finished the rotation to its token {}", token.secret_name),
            )
        };
        self.hub
            .context
            .record_reconcile(result.is_ok(), started.elapsed());
        if let Err(error) = result {
            let note = format!("will try again after this: {}", explain(error.as_ref()));
            events
                .warning(&event_subject, ACTION, "RotationFailed", &note)
                .await;
            return Ok(Outcome::Failed);
        }
        // A cleanup counts too, since it finishes a rotation that was not counted.
        self.metrics.rotations.inc();
        events
            .normal(&event_subject, ACTION, "Rotated", &success_note)
            .await;
        Ok(Outcome::Done)
    }

    async fn rotate(&self, registry: &Registry, cluster: &Cluster) -> Result<()> {
        let result = Box::pin(rotate::rotate(registry, cluster, None, DryRun::None)).await;
        match self.admin_login_if_needed(&result, cluster).await? {
            Some(admin) => Ok(Box::pin(rotate::rotate(
                registry,
                cluster,
                Some(&admin),
                DryRun::None,
            ))
            .await?),
            None => Ok(result?),
        }
    }

    async fn find_earlier_token<'a>(
        &self,
        registry: &'a Registry,
        cluster: &'a Cluster,
    ) -> Result<Option<rotate::EarlierToken<'a>>> {
        let found = rotate::find_earlier_token(registry, cluster, None).await;
        let admin = self.admin_login_if_needed(&found, cluster).await?;
        Ok(match (admin, found) {
            (Some(admin), _) => rotate::find_earlier_token(registry, cluster, Some(&admin)).await?,
            // There is no administrator's login, and the stored token is not allowed to manage tokens.
            // So this controller cannot have started a rotation on that member, and has nothing to clean up.
            (None, Err(Error::StoredCredentialRefused(cause))) if cause.has_code(403) => None,
            (None, found) => found?,
        })
    }

    /// Returns the administrator's login that Cluster API keeps for the member, if there is one and
    /// `result` says that the member refused the stored token.
    async fn admin_login_if_needed<T>(
        &self,
        result: &Result<T, Error>,
        cluster: &Cluster,
    ) -> Result<Option<Access>> {
        match result {
            Err(Error::StoredCredentialRefused(_)) => capi::admin_of(&self.hub, cluster).await,
            _ => Ok(None),
        }
    }
}

/// Explains why the controller must not replace this token. `None` if it may.
async fn why_not_rotate(
    registry: &Registry,
    cluster: &Cluster,
    token: &TokenInfo,
) -> Result<Option<String>> {
    let name = cluster.name();
    Ok(if let Some(tool) = &token.managed_by {
        Some(format!(
            "{tool} writes this Secret, and would put the revoked token back; renew it there"
        ))
    } else if !rotate::was_minted_for_this_hub(registry, cluster).await? {
        Some(format!(
            "it was not minted under this hub's id; if it comes from another hub's backup, run `kubectl fleet rotate {name}`, and otherwise detach it and join again"
        ))
    } else {
        None
    })
}
