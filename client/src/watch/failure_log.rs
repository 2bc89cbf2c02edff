//! Logging for work that is retried without end.

use std::fmt::Display;

/// Logs a recurring failure once, and again only when it changes or clears.
pub struct FailureLog {
    task: String,
    last: Option<String>,
}

impl FailureLog {
    pub fn new(task: impl Into<String>) -> Self {
        Self {
            task: task.into(),
            last: None,
        }
    }

    pub fn report(&mut self, error: impl Display) {
        let error = format!("{error:#}");
        if self.last.as_ref() != Some(&error) {
            tracing::warn!(task = self.task, error, "failed; retrying");
            self.last = Some(error);
        }
    }

    pub fn clear(&mut self) {
        if self.last.take().is_some() {
            tracing::info!(task = self.task, "recovered");
        }
    }
}
