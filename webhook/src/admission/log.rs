//! Logging verdicts. Only names and our own messages are logged, never any part of an object.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fleet_core::rules::Refusal;

use super::denial::Denial;
use super::review::Request;
use crate::util::lock;

/// A controller that retries a refused write in a tight loop must not flood the log. The metrics
/// still count every verdict.
const MOST_PER_WINDOW: u32 = 50;
const WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Log(Mutex<Option<(Instant, u32)>>);

impl Log {
    pub fn denial<T>(&self, request: &Request<'_, T>, verdict: &str, denial: &Denial) {
        if self.has_room() {
            tracing::info!(
                verdict,
                rule = denial.rule,
                user = &*request.user_info.username,
                operation = &*request.operation,
                dry_run = request.dry_run,
                reason = Refusal::on_one_line(&denial.message),
                "a request broke a rule",
            );
        }
    }

    fn has_room(&self) -> bool {
        let mut window = lock(&self.0);
        window.take_if(|(since, _)| since.elapsed() >= WINDOW);
        let (_, count) = window.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        *count <= MOST_PER_WINDOW
    }
}

/// Never limited: this is the record of who overrode the in-use rule.
pub(super) fn forced<T>(request: &Request<'_, T>, what: &str) {
    let (user, operation) = (&*request.user_info.username, &*request.operation);
    tracing::warn!(
        user,
        operation,
        dry_run = request.dry_run,
        what,
        "forced detach"
    );
}
