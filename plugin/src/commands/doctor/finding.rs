//! Something that `doctor` reports.

use std::fmt::Display;

use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub subject: String,
    pub message: String,
    pub severity: Severity,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something does not work, or is not guarded.
    Error,
    /// Everything works for now, but this needs attention.
    Warning,
}

impl Finding {
    pub fn new(check: &'static str, subject: impl Display, message: impl Display) -> Self {
        Self {
            check,
            subject: subject.to_string(),
            message: message.to_string(),
            severity: Severity::Error,
        }
    }

    pub fn warning(check: &'static str, subject: impl Display, message: impl Display) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::new(check, subject, message)
        }
    }
}
