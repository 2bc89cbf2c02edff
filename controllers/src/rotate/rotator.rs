//! One cluster's task: wait until its token is old, rotate it, and see the earlier one revoked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_client::explain;
use fleet_core::login::Access;
use fleet_registry::rotate::{self, Token};
use fleet_registry::{DryRun, Error, Holdings, Registry};
use fleet_tools::Cluster;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch::Receiver;
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use super::Settings;
use crate::capi;
use crate::hub::{Hub, reference};
use crate::runtime::{AddMetric, Backoff, ClusterGauge, Key};

/// Also how often the wall clock is read, since timers stand still while a machine is suspended.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// A new leader looks at every member for a token that its forerunner left.
const CHECKS_AT_ONCE: usize = 32;
const ACTION: &str = "Rotate";

#[derive(Clone)]
pub struct Metrics {
    created: ClusterGauge,
    failures: ClusterGauge,
    rotations: Counter,
}

impl Metrics {
    pub fn register(registry: &mut prometheus_client::registry::Registry) -> Self {
        Self {
            created: ClusterGauge::register(
                registry,
                "fleet_member_token_created_timestamp_seconds",
                "When the member's token was minted",
            ),
            failures: ClusterGauge::register(
                registry,
                "fleet_member_token_rotation_failures",
                "Failures in a row to replace the member's token, or to revoke the earlier one",
            ),
            rotations: registry.add("fleet_token_rotations", "Rotations that ended well"),
        }
    }
}

pub struct Rotator {
    settings: Settings,
    hub: Arc<Hub>,
    holdings: Arc<Holdings>,
    metrics: Metrics,
    /// When the next rotation may start. Its lock is the queue.
    next_start: Mutex<Instant>,
    checks: Semaphore,
}

/// How one try ended.
enum Tried {
    /// Nothing more is to be done until the token changes or is old.
    Done,
    /// A rotation or a revocation is due, and has failed.
    Failed,
    /// It is not known whether one is due.
    Unknown(anyhow::Error),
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
            checks: Semaphore::new(CHECKS_AT_ONCE),
        }
    }

    /// Runs until the cluster has gone, or has no minted token.
    pub async fn keep(self: Arc<Self>, name: String, mut latest: Receiver<Token>) {
        let (created, failing) = (
            self.metrics.created.series(&name),
            self.metrics.failures.series(&name),
        );
        let mut retry = Backoff::new(self.settings.rotate_spacing, LONGEST_WAIT);
        // The token that has been dealt with, and whether it was old by then.
        let (mut settled, mut failures) = (None, 0);
        loop {
            let token = latest.borrow_and_update().clone();
            created.set(token.created.as_second());
            let time_left = token.time_left(self.settings.rotate_after);
            let state = Some((token.name, token.owner, time_left.is_zero()));
            let mut wait = if time_left.is_zero() {
                LONGEST_WAIT
            } else {
                time_left.min(LONGEST_WAIT)
            };
            if settled != state {
                let tried = async {
                    let _turn = self.turn(time_left.is_zero()).await?;
                    // Boxed, or each task would keep room for a rotation while it waits.
                    Box::pin(self.try_once(&name, time_left.is_zero())).await
                };
                let tried = tried.await;
                match tried.unwrap_or_else(Tried::Unknown) {
                    Tried::Done => {
                        (settled, failures) = (state, 0);
                        retry.reset();
                    }
                    Tried::Failed => {
                        failures += 1;
                        wait = wait.min(retry.next_delay());
                    }
                    Tried::Unknown(error) => {
                        tracing::info!(
                            cluster = name,
                            error = explain(error.as_ref()),
                            "cannot check the tokens; will retry"
                        );
                        failures += i64::from(time_left.is_zero());
                        wait = wait.min(retry.next_delay());
                    }
                }
            }
            failing.set(failures);
            if let Ok(Err(_)) = timeout(wait, latest.changed()).await {
                break;
            }
        }
        let policy = self.hub.policy.current();
        self.hub
            .context
            .events
            .forget(&Key::namespaced(policy.namespace(), name));
    }

    /// Waits until a rotation or a check may start. A check holds the permit.
    async fn turn(&self, seems_old: bool) -> Result<Option<SemaphorePermit<'_>>> {
        if !seems_old {
            return Ok(Some(self.checks.acquire().await?));
        }
        let mut next_start = self.next_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = Instant::now() + self.settings.rotate_spacing;
        Ok(None)
    }

    /// Goes by what the hub has at this moment.
    async fn try_once(&self, name: &str, seems_old: bool) -> Result<Tried> {
        let (mut registry, started) = (self.hub.registry(), Instant::now());
        registry.holdings = Arc::clone(&self.holdings);
        let cluster = match registry.deadline().run(registry.cluster(name)).await {
            Err(Error::NoSuchCluster { .. }) => return Ok(Tried::Done),
            other => other?,
        };
        let Cluster::Secret(secret) = &cluster else {
            return Ok(Tried::Done);
        };
        let Some(token) = Token::of(secret) else {
            return Ok(Tried::Done);
        };
        let is_old = seems_old && token.time_left(self.settings.rotate_after).is_zero();
        let (about, events) = (reference(&cluster), &self.hub.context.events);
        if let Some(why) = reason_to_leave(&registry, &cluster, &token).await? {
            if is_old {
                events
                    .warning(
                        &about,
                        ACTION,
                        "NotRotated",
                        &format!("its token is old, but {why}"),
                    )
                    .await;
            }
            return Ok(Tried::Done);
        }

        let (outcome, done) = if is_old {
            let outcome = self.rotate(&registry, &cluster).await;
            (outcome, format!("replaced its token {}", token.name))
        } else {
            let Some(earlier) = self.unfinished(&registry, &cluster).await? else {
                return Ok(Tried::Done);
            };
            let outcome = earlier.revoke().await;
            let outcome = outcome.context("its earlier token is not revoked");
            (
                outcome,
                format!("finished the rotation to its token {}", token.name),
            )
        };
        self.hub
            .context
            .record_reconcile(outcome.is_ok(), started.elapsed());
        if let Err(error) = outcome {
            let note = format!("will try again after this: {}", explain(error.as_ref()));
            events
                .warning(&about, ACTION, "RotationFailed", &note)
                .await;
            return Ok(Tried::Failed);
        }
        self.metrics.rotations.inc();
        events.normal(&about, ACTION, "Rotated", &done).await;
        Ok(Tried::Done)
    }

    async fn rotate(&self, registry: &Registry, cluster: &Cluster) -> Result<()> {
        let outcome = Box::pin(rotate::rotate(registry, cluster, None, DryRun::None)).await;
        let Some(admin) = self.admin_after(&outcome, cluster).await? else {
            return Ok(outcome?);
        };
        Ok(Box::pin(rotate::rotate(
            registry,
            cluster,
            Some(&admin),
            DryRun::None,
        ))
        .await?)
    }

    async fn unfinished<'a>(
        &self,
        registry: &'a Registry,
        cluster: &'a Cluster,
    ) -> Result<Option<rotate::Predecessor<'a>>> {
        let found = rotate::unfinished(registry, cluster, None).await;
        Ok(match (self.admin_after(&found, cluster).await?, found) {
            (Some(admin), _) => rotate::unfinished(registry, cluster, Some(&admin)).await?,
            // A token that may not manage tokens has not rotated itself.
            (None, Err(Error::StoredTooWeak(cause))) if cause.has_code(403) => None,
            (None, found) => found?,
        })
    }

    /// Cluster API's login for the member, if it has one and its own token did not suffice.
    async fn admin_after<T>(
        &self,
        outcome: &Result<T, Error>,
        cluster: &Cluster,
    ) -> Result<Option<Access>> {
        match outcome {
            Err(Error::StoredTooWeak(_)) => capi::admin_of(&self.hub, cluster).await,
            _ => Ok(None),
        }
    }
}

async fn reason_to_leave(
    registry: &Registry,
    cluster: &Cluster,
    token: &Token,
) -> Result<Option<String>> {
    let name = cluster.name();
    Ok(if let Some(owner) = &token.owner {
        Some(format!(
            "{owner} writes this Secret, and would put the revoked token back; renew it there"
        ))
    } else if !rotate::is_own(registry, cluster).await? {
        Some(format!(
            "it was not minted under this hub's id; if it comes from another hub's backup, run `kubectl fleet rotate {name}`, and otherwise detach it and join again"
        ))
    } else {
        None
    })
}
