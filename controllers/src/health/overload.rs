//! Detects that this process was too busy to run a probe, so that the member is not blamed for it.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How many times a timer wakes within the time limit. Each wake-up may have to wait for the CPU.
/// A probe wakes about ten times, so this timer is delayed at least as much as the probe.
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
