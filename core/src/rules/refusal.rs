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
}

impl Rule {
    pub fn refuse(self, message: String) -> Refusal {
        Refusal {
            rule: self,
            message,
        }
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub rule: Rule,
    pub message: String,
}
