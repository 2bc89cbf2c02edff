//! Which rule refused, and in what words.

use std::fmt::Display;

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    ReservedName,
    CredentialLabel,
    InUse,
    /// The in-use rule could not be evaluated. Unlike the others, this may pass on a retry.
    UsageUnknown,
    Override,
    Protected,
    Selector,
    TokenSecret,
    Workloads,
    Draining,
}

impl Rule {
    pub fn refuse(self, message: String) -> Refusal {
        Refusal {
            rule: self,
            message,
        }
    }

    /// `reason` says what was refused and why. Each way out gets a line of its own.
    pub fn refuse_with(
        self,
        reason: String,
        ways_out: impl IntoIterator<Item = WayOut>,
    ) -> Refusal {
        let mut message = reason;
        for WayOut(text) in ways_out {
            message += Refusal::WAY_OUT;
            message += &text;
        }
        self.refuse(message)
    }

    /// The rule's name in metrics and logs.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReservedName => "reserved-name",
            Self::CredentialLabel => "credential-label",
            Self::InUse => "in-use",
            Self::UsageUnknown => "usage-unknown",
            Self::Override => "override",
            Self::Protected => "protected",
            Self::Selector => "selector",
            Self::TokenSecret => "token-secret",
            Self::Workloads => "workloads",
            Self::Draining => "draining",
        }
    }
}

/// One line of advice in a refusal.
pub struct WayOut(String);

impl WayOut {
    /// Reads "To `goal`, `action`".
    pub fn in_order_to(goal: impl Display, action: impl Display) -> Self {
        Self(printable(&format!("{goal}, {action}")).into_owned())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub rule: Rule,
    pub message: String,
}

impl Refusal {
    /// What begins each further line of a message.
    pub const WAY_OUT: &str = "\n  To ";

    /// `message` for a place that has room for one line: a warning, a log or an Event.
    pub fn on_one_line(message: &str) -> String {
        message.replace(Self::WAY_OUT, ". To ")
    }
}
