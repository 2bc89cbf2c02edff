//! Why a request is refused.

use fleet_core::rules::{self, Refusal, Rule};
use fleet_tools::usage::UsageUnknown;
use http::StatusCode;

const GRANT: &str =
    "run `kubectl fleet install`, or `helm upgrade`, to give the webhook its Role there again";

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

    pub fn effect_unknown(subject: &str, unknown: &UsageUnknown) -> Self {
        let advice = if unknown.lacks_role {
            GRANT
        } else {
            "try again, and see `kubectl fleet doctor`"
        };
        let message = format!(
            "cannot tell what this change of {subject} would do to its users: {unknown}; {advice}"
        );
        Self::uncertain(Rule::UsageUnknown, message)
    }

    pub fn usage_unknown(cluster: &str, unknown: &UsageUnknown) -> Self {
        if !unknown.lacks_role {
            return rules::usage_unknown(cluster, unknown).into();
        }
        let message =
            format!("cannot tell whether cluster \"{cluster}\" is in use: {unknown}; {GRANT}");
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
