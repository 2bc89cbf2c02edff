//! Decides when each cluster's token is due for a rotation or a cleanup, and retries after a failure.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fleet_client::explain;
use fleet_registry::rotate::TokenInfo;
use tokio::sync::watch::Receiver;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use super::Settings;
use super::metrics::Metrics;
use super::rotator::{Outcome, Rotator, Work};
use crate::runtime::Backoff;

/// A task wakes at least this often to read the wall clock, because timers stand still while a
/// machine is suspended.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// Limits the cleanups that run together, because a new leader starts one for every cluster.
const CLEANUPS_AT_ONCE: usize = 32;

/// Shared by the tasks of all clusters.
pub struct Scheduler {
    settings: Settings,
    rotator: Rotator,
    metrics: Metrics,
    /// The earliest time at which the next rotation may start.
    next_rotation_start: Mutex<Instant>,
    cleanup_permits: Semaphore,
}

/// A rotation or a cleanup of one token. A task repeats a job only if the job failed.
#[derive(PartialEq)]
struct Job {
    work: Work,
    token_name: String,
    /// The rotator skips a cluster whose Secret is managed by another program, such as Helm. If that
    /// program stops managing the Secret, this field changes, so the task tries again.
    other_writer: Option<String>,
}

impl Scheduler {
    pub fn new(settings: Settings, rotator: Rotator, metrics: Metrics) -> Self {
        Self {
            settings,
            rotator,
            metrics,
            next_rotation_start: Mutex::new(Instant::now()),
            cleanup_permits: Semaphore::new(CLEANUPS_AT_ONCE),
        }
    }

    /// The task of one cluster. It ends when the cluster is deleted or stops using a minted token.
    pub async fn run_task(
        self: Arc<Self>,
        cluster_name: String,
        mut token_updates: Receiver<TokenInfo>,
    ) {
        let created_gauge = self.metrics.token_created_timestamp.series(&cluster_name);
        let failures_gauge = self.metrics.failures.series(&cluster_name);
        let mut backoff = Backoff::new(self.settings.rotate_spacing, LONGEST_WAIT);
        let mut job_not_to_repeat = None;
        let mut failures = 0;
        loop {
            let token = token_updates.borrow_and_update().clone();
            created_gauge.set(token.created.as_second());
            let time_left = token.time_left(self.settings.rotate_after);
            // If no rotation is due, the task checks that the last rotation has revoked the earlier
            // token. That check is the cleanup.
            let (work, mut wait) = match time_left.is_zero() {
                true => (Work::Rotation, LONGEST_WAIT),
                false => (Work::Cleanup, time_left.min(LONGEST_WAIT)),
            };
            let job = Job {
                work,
                token_name: token.name,
                other_writer: token.other_writer,
            };
            // This check gives each token one cleanup, however often the task wakes.
            if job_not_to_repeat.as_ref() != Some(&job) {
                match self.wait_and_attempt(&cluster_name, work).await {
                    Ok(Outcome::Succeeded | Outcome::Skipped) => {
                        job_not_to_repeat = Some(job);
                        failures = 0;
                        backoff.reset();
                    }
                    Ok(Outcome::Failed) => {
                        failures += 1;
                        wait = wait.min(backoff.next_delay());
                    }
                    Err(error) => {
                        tracing::info!(
                            cluster = cluster_name,
                            error = explain(error.as_ref()),
                            "cannot check the tokens; will retry"
                        );
                        // The hub or the member could not be read. The gauge counts this only for a
                        // rotation, because most cleanups find nothing to revoke anyway.
                        if work == Work::Rotation {
                            failures += 1;
                        }
                        wait = wait.min(backoff.next_delay());
                    }
                }
            }
            failures_gauge.set(failures);
            // The channel closes when the cluster has gone, or no longer has a minted token.
            if let Ok(Err(_closed)) = timeout(wait, token_updates.changed()).await {
                break;
            }
        }
        self.rotator.forget_events_of(cluster_name);
    }

    /// Waits until `work` may start, and then attempts it.
    async fn wait_and_attempt(&self, cluster_name: &str, work: Work) -> Result<Outcome> {
        let _cleanup_permit = match work {
            Work::Cleanup => Some(self.cleanup_permits.acquire().await?),
            Work::Rotation => {
                self.wait_for_rotation_start().await;
                None
            }
        };
        // The future is large. In a box, it takes memory only while it runs.
        Box::pin(self.rotator.attempt(cluster_name, work)).await
    }

    /// Keeps the starts of rotations at least `--rotate-spacing` apart.
    async fn wait_for_rotation_start(&self) {
        // The lock is held during the sleep, so that the other tasks queue behind this one.
        let mut next_start = self.next_rotation_start.lock().await;
        sleep_until(*next_start).await;
        *next_start = Instant::now() + self.settings.rotate_spacing;
    }
}
