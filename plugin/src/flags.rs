//! Flags that several commands share.

mod connection;
mod dry_run;
mod selection;

use std::time::Duration;

pub use self::{
    connection::{ConnectionFlags, HubLogin},
    dry_run::{DryRun, DryRunFlag},
    selection::{Selection, Selector, Target},
};
use crate::deadline::Deadline;

/// Longer than the webhook may take over one review.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// How long the work on each cluster may take [default: 60s; 5m for install and OCM]
    #[arg(long, global = true, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
    /// Answer yes to questions
    #[arg(short, long, global = true)]
    pub yes: bool,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

impl Global {
    /// A deadline that starts now.
    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// A deadline for work that waits for Pods to start.
    pub fn long_deadline(&self) -> Deadline {
        Deadline::after(self.timeout.unwrap_or(Duration::from_secs(300)))
    }
}

/// As in kubectl, a bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text))
}

fn positive_duration(text: &str) -> anyhow::Result<Duration> {
    let limit = duration(text)?;
    anyhow::ensure!(!limit.is_zero(), "give a duration above zero, such as 30s");
    Ok(limit)
}
