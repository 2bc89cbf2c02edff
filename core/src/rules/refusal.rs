//! Which rule refused, and in what words.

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

    /// `what` says what was refused and why. Each way out gets a line of its own, and must
    /// begin with "To".
    pub fn refuse_with(self, what: String, ways_out: impl IntoIterator<Item = String>) -> Refusal {
        let lines = Vec::from_iter([what].into_iter().chain(ways_out));
        self.refuse(lines.join("\n  "))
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
