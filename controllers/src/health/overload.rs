//! Telling a probe that failed from one that this process was too busy to make.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A probe needs about half as many turns on a thread: to connect, shake hands and ask three times.
const TICKS: u32 = 20;

/// Runs `work`, which may take `limit`. Also says whether this process was held up for half of
/// that, as by a CPU limit, busy cores or a suspended machine.
pub async fn with_delay_noted<T>(limit: Duration, work: impl Future<Output = T>) -> (T, bool) {
    let (started, tick) = (Instant::now(), limit / TICKS);
    let (mut work, mut on_time) = (pin!(work), tick);
    loop {
        // Each tick takes as much longer than it should as this task waits for its turn.
        tokio::select! {
            outcome = &mut work => return (outcome, started.elapsed() > on_time + limit / 2),
            () = sleep(tick) => on_time += tick,
        }
    }
}
