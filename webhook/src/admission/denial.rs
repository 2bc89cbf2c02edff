//! Why a request is refused.

use std::fmt::Display;

use fleet_core::rules::{Refusal, Rule};
use http::StatusCode;

pub struct Denial {
    pub rule: &'static str,
    /// 403 for a broken rule; 503 where a retry may pass; 400 for a review that makes no sense.
    pub code: StatusCode,
    pub message: String,
}

impl Denial {
    pub fn bad_review(message: impl Into<String>) -> Self {
        Self {
            rule: "bad-review",
            code: StatusCode::BAD_REQUEST,
            message: message.into(),
        }
    }

    fn forbidden(rule: &'static str, message: String) -> Self {
        Self {
            rule,
            code: StatusCode::FORBIDDEN,
            message,
        }
    }

    pub fn effect_unknown(subject: &str, reason: &dyn Display) -> Self {
        let message = format!(
            "cannot tell what this change of {subject} would do to its users: {reason}; try again, and see `kubectl fleet doctor`"
        );
        Self::uncertain(Rule::UsageUnknown, message)
    }

    pub fn uncertain(rule: Rule, message: String) -> Self {
        Self {
            rule: rule.as_str(),
            code: StatusCode::SERVICE_UNAVAILABLE,
            message,
        }
    }
}

impl From<Refusal> for Denial {
    fn from(Refusal { rule, message }: Refusal) -> Self {
        match rule {
            Rule::UsageUnknown => Self::uncertain(rule, message),
            _ => Self::forbidden(rule.as_str(), message),
        }
    }
}
