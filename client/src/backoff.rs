//! Delays that grow while something keeps failing.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A delay that doubles from `first` to `longest`.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    reset_after: Duration,
    last_failure: Option<Instant>,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            next: first,
            reset_after: Duration::MAX,
            last_failure: None,
        }
    }

    /// Starts over by itself when two failures are further apart than `calm`. This suits work such
    /// as a watch, which can succeed for a moment between failures.
    pub const fn reset_after(mut self, calm: Duration) -> Self {
        self.reset_after = calm;
        self
    }

    /// How long to wait after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        let previous = self.last_failure.replace(Instant::now());
        if previous.is_some_and(|at| at.elapsed() > self.reset_after) {
            self.reset();
        }
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.longest);
        jittered(delay, 0.25).min(self.longest)
    }

    /// Sleeps for [`Self::next_delay`].
    pub async fn wait(&mut self) {
        sleep(self.next_delay()).await;
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// `delay`, lengthened by up to the fraction `spread`, so that timers set together drift apart.
pub fn jittered(delay: Duration, spread: f64) -> Duration {
    delay.saturating_add(delay.mul_f64(spread * fastrand::f64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest_and_start_over_on_reset() {
        let (first, longest) = (Duration::from_millis(5), Duration::from_secs(1000));
        let mut backoff = Backoff::new(first, longest);
        for failures in 0..30 {
            let least = (first * 2u32.pow(failures)).min(longest);
            let delay = backoff.next_delay();
            assert!((least..=least.mul_f64(1.25).min(longest)).contains(&delay));
        }
        backoff.reset();
        assert!(backoff.next_delay() < first * 2);
    }

    #[test]
    fn delays_start_over_after_a_calm() {
        let second = Duration::from_secs(1);
        let mut backoff = Backoff::new(second, second * 100).reset_after(second * 30);
        backoff.next_delay();
        assert!(backoff.next_delay() >= second * 2);
        backoff.last_failure = Some(Instant::now() - second * 31);
        assert!(backoff.next_delay() < second * 2);
    }

    #[test]
    fn jitter_covers_its_whole_range() {
        let seconds: Vec<_> = (0..1000)
            .map(|_| jittered(Duration::from_secs(2), 0.5).as_secs_f64())
            .collect();
        assert!(seconds.iter().all(|delay| (2.0..=3.0).contains(delay)));
        assert!(seconds.iter().any(|delay| *delay < 2.2));
        assert!(seconds.iter().any(|delay| *delay > 2.8));
    }
}
