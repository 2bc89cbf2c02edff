//! How long the work on one cluster may take. A deadline is passed down, not wrapped round a
//! whole operation, so that one that runs out of time can still undo what it began.

use std::time::Duration;

use fleet_client::{backoff::Backoff, within};
use tokio::time::{Instant, sleep};

const POLL: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

#[derive(Debug, thiserror::Error)]
pub enum OutOfTime {
    #[error("no answer within {0:?}")]
    Unanswered(Duration),
    #[error("gave up after {limit:?}: {reason}")]
    Waiting { limit: Duration, reason: String },
}

#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    limit: Duration,
}

/// What one look at a condition found.
pub enum Wait<T> {
    Done(T),
    Because(String),
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self {
            started: Instant::now(),
            limit,
        }
    }

    /// The same allowance again, for undoing.
    pub fn renewed(self) -> Self {
        Self::after(self.limit)
    }

    /// With the clock stopped while `wait` runs.
    pub async fn paused_for(self, wait: impl Future<Output = ()>) -> Self {
        let paused = Instant::now();
        wait.await;
        Self {
            started: self.started + paused.elapsed(),
            ..self
        }
    }

    pub fn limit(self) -> Duration {
        self.limit
    }

    pub fn left(self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    pub async fn run<T, E: From<OutOfTime>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let outcome = within(self.left(), work).await;
        outcome.unwrap_or_else(|_| Err(OutOfTime::Unanswered(self.limit).into()))
    }

    /// Repeats `check` until it gives a value or an error. When time runs out, the error quotes
    /// the last reason for waiting.
    pub async fn wait_for<T, E: From<OutOfTime>, F: Future<Output = Result<Wait<T>, E>>>(
        self,
        mut check: impl FnMut() -> F,
    ) -> Result<T, E> {
        let (mut reason, mut backoff) = ("no answer".to_owned(), POLL);
        loop {
            match within(self.left(), check()).await {
                Ok(Ok(Wait::Done(value))) => return Ok(value),
                Ok(Ok(Wait::Because(why))) => reason = why,
                Ok(Err(error)) => return Err(error),
                Err(_) => break,
            }
            sleep(backoff.next_delay().min(self.left())).await;
            if self.left().is_zero() {
                break;
            }
        }
        let limit = self.limit;
        Err(OutOfTime::Waiting { limit, reason }.into())
    }
}
