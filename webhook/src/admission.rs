//! From an AdmissionReview to its answer. The rules themselves are in `fleet_core`.

mod log;
mod mutate;
mod response;
mod review;
mod validate;

use std::sync::Arc;
use std::time::Instant;

use fleet_core::policy::Mode;
use fleet_core::rules::{Refusal, Rule};
use http::StatusCode;
use kube::Client;

use crate::index::Index;
use crate::metrics::Metrics;
use crate::policy::LivePolicy;
use log::Log;
use response::Response;
pub use review::NotAReview;
use review::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

/// Why a request is not let through.
struct Denial {
    rule: &'static str,
    /// 403 for a broken rule; 503 where a retry may pass; 400 for a review that makes no sense.
    code: StatusCode,
    message: String,
}

impl Denial {
    fn bad_review(message: impl Into<String>) -> Self {
        Self {
            rule: "bad-review",
            code: StatusCode::BAD_REQUEST,
            message: message.into(),
        }
    }

    fn uncertain(rule: Rule, message: String) -> Self {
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
            _ => Self {
                rule: rule.as_str(),
                code: StatusCode::FORBIDDEN,
                message,
            },
        }
    }
}

pub struct Admission {
    client: Client,
    policy: Arc<LivePolicy>,
    index: Arc<Index>,
    metrics: Arc<Metrics>,
    log: Log,
}

impl Admission {
    pub fn new(
        client: Client,
        policy: Arc<LivePolicy>,
        index: Arc<Index>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            client,
            policy,
            index,
            metrics,
            log: Log::default(),
        }
    }

    /// The AdmissionReview that answers the one in `body`.
    pub async fn answer(&self, phase: Phase, body: &[u8]) -> Result<Vec<u8>, NotAReview> {
        let started = Instant::now();
        let mut request = Request::parse(body)?;
        let mut response = Response::default();
        let decided = self.decide(phase, &mut request, &mut response).await;

        let (verdict, rule) = match decided {
            Ok(()) if response.forced.is_some() => ("forced", Rule::Override.as_str()),
            Ok(()) => ("allowed", "none"),
            Err(denial) => {
                let rule = denial.rule;
                let lenient = self.policy.current().mode == Mode::Warn;
                let verdict = if lenient { "warned" } else { "refused" };
                self.log.denial(&request, verdict, &denial);
                if lenient {
                    response.warnings.push(format!(
                        "allowed only because the fleet's policy is in warn mode: {}",
                        denial.message
                    ));
                    response.would_refuse = Some(rule);
                } else {
                    response.denial = Some(denial);
                }
                (verdict, rule)
            }
        };
        if let Some(what) = &response.forced {
            log::forced(&request, what);
        }
        self.metrics
            .observe_review(phase, verdict, rule, started.elapsed());
        Ok(response.encode(&request.uid))
    }

    async fn decide(
        &self,
        phase: Phase,
        request: &mut Request<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        if !self.policy.has_been_read() {
            let message = "fleet-webhook has not read the hub's policy yet; try again".into();
            return Err(Denial {
                rule: "starting",
                code: StatusCode::SERVICE_UNAVAILABLE,
                message,
            });
        }
        let (subject, change) = (request.subject()?, request.change()?);
        match phase {
            Phase::Mutate => {
                response.patch = mutate::patch(
                    subject,
                    &change,
                    &request.user_info.username,
                    &self.policy.current(),
                )
            }
            Phase::Validate => self.validate(subject, &change, request, response).await?,
        }
        Ok(())
    }
}
