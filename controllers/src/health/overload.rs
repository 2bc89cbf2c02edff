//! Detects that this process was too busy to run a probe, so that the member is not blamed for it.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How many times a timer wakes during the probe's timeout. Each wake-up has to wait for the CPU.
/// During one probe the timer wakes more times than the probe does, so it loses at least as much time.
const TICKS: u32 = 20;

/// Runs `work`. The `bool` is true if this process lost more than half of `limit` waiting for the
/// CPU, as under a CPU limit, on busy cores or on a suspended machine.
pub async fn detect_starvation<T>(limit: Duration, work: impl Future<Output = T>) -> (T, bool) {
    let (started, tick) = (Instant::now(), limit / TICKS);
    let (mut work, mut on_time) = (pin!(work), tick);
    loop {
        // `on_time` is what the ticks would have taken on an idle machine.
        tokio::select! {
            outcome = &mut work => return (outcome, started.elapsed() > on_time + limit / 2),
            () = sleep(tick) => on_time += tick,
        }
    }
}
