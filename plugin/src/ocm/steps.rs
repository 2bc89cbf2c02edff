//! The steps of one cluster's join or detach: a spinner while each runs, a line when it is done,
//! and one deadline for all.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result};
use fleet_registry::deadline::{Deadline, Wait};
use indicatif::{ProgressBar, ProgressFinish};

use crate::ui;

const UNDO_TIME: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Steps<'a> {
    pub cluster: &'a str,
    pub deadline: Deadline,
}

impl Steps<'_> {
    /// With time of its own, however short `--timeout` is.
    pub fn for_undoing(self) -> Self {
        Self {
            deadline: Deadline::after(UNDO_TIME),
            ..self
        }
    }

    /// A step that only sends requests.
    pub async fn run<T>(self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.show(doing, self.deadline.run(work)).await
    }

    /// A step that waits for a condition.
    pub async fn wait<T, F>(self, doing: &str, check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Wait<T>>>,
    {
        self.show(doing, self.until(check)).await
    }

    /// A step that keeps to the deadline by itself.
    pub async fn show<T>(self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let spinner = ui::show(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
        spinner.set_message(format!("{}: {doing}", self.cluster));
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(TICK);
        }
        let outcome = work.await;
        spinner.finish_and_clear();
        let value = outcome.with_context(|| doing.to_owned())?;
        self.note(format_args!("{doing}: done"));
        Ok(value)
    }

    /// Waits, through any transient failure: minutes are long enough for a server to restart.
    pub async fn until<T, F>(self, mut check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<Wait<T>>>,
    {
        let patiently = || {
            let attempt = check();
            async {
                match attempt.await {
                    Err(error) if is_transient(&error) => Ok(Wait::Because(ui::describe(&error))),
                    other => other,
                }
            }
        };
        self.deadline.wait_for(patiently).await
    }

    pub fn note(self, message: impl Display) {
        ui::note(format_args!("{}: {message}", self.cluster));
    }

    pub fn warn(self, message: impl Display) {
        ui::warn(format_args!("{}: {message}", self.cluster));
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    let mut requests = error.chain().filter_map(|cause| cause.downcast_ref());
    requests.any(|error| {
        fleet_client::status(error).is_none_or(|status| matches!(status.code, 409 | 429 | 500..))
    })
}

/// Waits for as long as there is a reason to.
pub fn unless(reason: Option<String>) -> Wait<()> {
    reason.map_or(Wait::Done(()), Wait::Because)
}
