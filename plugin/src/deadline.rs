//! `--timeout`. A deadline is passed down, not wrapped round a whole job, so that a job that runs
//! out of time can still undo what it began.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0:?}; check that it can be reached, or raise --timeout")]
pub struct OutOfTime(Duration);

#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    limit: Duration,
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

    pub fn limit(self) -> Duration {
        self.limit
    }

    pub fn left(self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    pub async fn run<T, E: Into<anyhow::Error>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        match timeout(self.left(), work).await {
            Ok(outcome) => outcome.map_err(Into::into),
            Err(_) => Err(OutOfTime(self.limit).into()),
        }
    }

    /// Repeats `check` until it gives a value or an error. When time runs out, the error quotes
    /// the last reason for waiting.
    pub async fn wait_for<T, F: Future<Output = Result<Wait<T>>>>(
        self,
        mut check: impl FnMut() -> F,
    ) -> Result<T> {
        let mut reason = "no answer".to_owned();
        let mut pause = FIRST_PAUSE;
        while let Ok(outcome) = timeout(self.left(), check()).await {
            match outcome? {
                Wait::Done(value) => return Ok(value),
                Wait::Because(why) => reason = why,
            }
            sleep(pause.min(self.left())).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            if self.left().is_zero() {
                break;
            }
        }
        Err(anyhow!(
            "gave up after {:?} (see --timeout): {reason}",
            self.limit
        ))
    }
}

pub enum Wait<T> {
    Done(T),
    Because(String),
}
