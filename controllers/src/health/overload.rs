//! Detects that this process was too busy to run a probe, so that the member is not blamed for it.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A timer runs beside the probe, and its lateness measures the wait for the CPU. It wakes this many
/// times within the limit, which is more often than a probe does, so it is delayed at least as much.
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
