//! Parsers for the flags that take a duration.

use std::time::Duration;

use super::reconcile;

/// Parses a flag's duration, such as `90s` or `1h30m`, where zero would mean a busy loop.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_hours(30 * 24);
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() && duration <= LONGEST => Ok(duration),
        _ => Err("write a duration above zero and up to 30 days, such as 30s or 1h30m".to_owned()),
    }
}

/// Parses a flag's limit on one call, which must end well within a reconciliation.
pub fn call_timeout(text: &str) -> Result<Duration, String> {
    let timeout = positive_duration(text)
        .ok()
        .filter(|timeout| *timeout <= reconcile::RECONCILE_TIMEOUT / 2);
    timeout.ok_or_else(|| "write a duration above zero and up to a minute, such as 10s".to_owned())
}
