//! Waiting for a condition.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// How long anything may take. Only a failing test waits this long, so it suits a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Repeats `attempt` until it is `Ok`; after [`PATIENCE`], fails with its last error.
pub async fn eventually<T, F>(what: &str, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    within(PATIENCE, what, attempt).await
}

/// [`eventually`] with a deadline of the caller's.
pub async fn within<T, F>(limit: Duration, what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    let mut last = anyhow!("the first attempt never finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Err(last.context(format!("waited {limit:?} for {what}")))
}
