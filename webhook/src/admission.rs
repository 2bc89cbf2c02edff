//! From an AdmissionReview to its answer.
//!
//! The review's kind picks a type, and that type's file says which rules apply
//! to which change. To guard another kind, add a file with its type and `impl Validate<Type> for
//! Guard`, and an arm in [`Admission::answer`].

mod affected;
mod copy_limits;
mod crd;
mod denial;
mod edit;
mod guard;
mod integration;
mod kind;
mod log;
mod managed_cluster;
mod mutate;
mod namespace;
mod record;
mod response;
mod review;
mod secret;
mod validate;
mod workloads;

use std::sync::Arc;
use std::time::Instant;

use fleet_core::policy::Mode;
use fleet_core::rules::{Refusal, Rule};
use fleet_core::text::printable;
use fleet_registry::policy::Follower;
use fleet_registry::single_flight::SingleFlight;
use http::StatusCode;
use kube::Client;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::events::Events;
use crate::members::Members;
use crate::metrics::Metrics;
use crate::protections::Protections;
use crate::usage::Index;
use crd::Crd;
use denial::Denial;
use guard::Guard;
use integration::ToolSecret;
use kind::GroupKind;
use log::Log;
use managed_cluster::ManagedCluster;
use namespace::Namespace;
use response::Response;
pub use review::NotAReview;
use review::Request;
use secret::Secret;
use validate::Validate;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
    /// As `Validate`, for the Secrets that other tools read.
    ValidateIntegration,
    /// As `Validate`, for the objects that deploy workloads and for what holds those.
    ValidateWorkloads,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate | Self::ValidateIntegration | Self::ValidateWorkloads => "validate",
        }
    }
}

pub struct Admission {
    guard: Guard,
    metrics: Arc<Metrics>,
    log: Log,
    events: Events,
}

impl Admission {
    pub fn new(
        client: Client,
        policy: Arc<Follower>,
        index: Arc<Index>,
        members: Arc<Members>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            events: Events::start(client.clone()),
            guard: Guard {
                protections: Protections::start(
                    client.clone(),
                    Arc::clone(&policy),
                    Arc::clone(&index),
                    members,
                ),
                client,
                policy,
                index,
                has_managed_clusters: SingleFlight::default(),
            },
            metrics,
            log: Log::default(),
        }
    }

    /// The AdmissionReview that answers the one in `body`.
    pub async fn answer(&self, phase: Phase, body: &[u8]) -> Result<Vec<u8>, NotAReview> {
        let started = Instant::now();
        let body = review::text(body)?;
        let of_review = GroupKind::of_review(body);
        if phase == Phase::ValidateWorkloads {
            return Box::pin(self.review_workloads(&of_review, body, started)).await;
        }
        let GroupKind { group, kind } = of_review;
        // Rare kinds and slow paths are boxed, so that a cluster Secret's review is small to move.
        match (group.as_str(), kind.as_str()) {
            ("", "Secret") if phase == Phase::ValidateIntegration => {
                Box::pin(self.review::<ToolSecret>(phase, body, started)).await
            }
            ("", "Secret") => self.review::<Secret>(phase, body, started).await,
            ("", "Namespace") => Box::pin(self.review::<Namespace>(phase, body, started)).await,
            ("cluster.open-cluster-management.io", "ManagedCluster") => {
                Box::pin(self.review::<ManagedCluster>(phase, body, started)).await
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                Box::pin(self.review::<Crd>(phase, body, started)).await
            }
            (_, kind) => {
                let request = Request::<IgnoredAny>::parse(body)?;
                let denial = Denial::bad_review(format!(
                    "fleet-webhook does not judge the kind \"{:.64}\"; take it out of the webhook configuration's rules",
                    printable(kind),
                ));
                let decided = self.require_policy().and(Err(denial));
                Ok(self.conclude(phase, &request, decided, Response::default(), started))
            }
        }
    }

    async fn review<T>(
        &self,
        phase: Phase,
        body: &str,
        started: Instant,
    ) -> Result<Vec<u8>, NotAReview>
    where
        T: DeserializeOwned,
        Guard: Validate<T>,
    {
        let mut request = Request::<T>::parse(body)?;
        let mut response = Response::default();
        let change = self.require_policy().and_then(|()| request.change());
        let requester = &request.user_info;
        let decided = match (change, phase) {
            (Ok(change), Phase::Mutate) => {
                response.patch = self.guard.patch(&change, requester);
                Ok(())
            }
            (Ok(change), _) => self.guard.validate(&change, requester, &mut response).await,
            (Err(denial), _) => Err(denial),
        };
        Ok(self.conclude(phase, &request, decided, response, started))
    }

    async fn review_workloads(
        &self,
        kind: &GroupKind,
        body: &str,
        started: Instant,
    ) -> Result<Vec<u8>, NotAReview> {
        let (mut request, mut response) = (Request::parse(body)?, Response::default());
        let decided = match self.require_policy() {
            Ok(()) => {
                self.guard
                    .judge_workloads(kind, &mut request, &mut response)
                    .await
            }
            starting => starting,
        };
        Ok(self.conclude(
            Phase::ValidateWorkloads,
            &request,
            decided,
            response,
            started,
        ))
    }

    fn require_policy(&self) -> Result<(), Denial> {
        if self.guard.policy.has_been_read() {
            return Ok(());
        }
        Err(Denial {
            rule: "starting",
            code: StatusCode::SERVICE_UNAVAILABLE,
            message: "fleet-webhook has not read the hub's policy yet; try again".into(),
        })
    }

    /// Applies the policy's mode to the decision, logs and counts it, and encodes the answer.
    fn conclude<T>(
        &self,
        phase: Phase,
        request: &Request<'_, T>,
        decided: Result<(), Denial>,
        mut response: Response,
        started: Instant,
    ) -> Vec<u8> {
        let (verdict, rule) = match decided {
            Ok(()) if response.forced.is_some() => ("forced", Rule::Override.as_str()),
            Ok(()) => ("allowed", "none"),
            Err(denial) => {
                let rule = denial.rule;
                let lenient = self.guard.policy.current().mode == Mode::Warn;
                let verdict = if lenient { "warned" } else { "refused" };
                self.log.denial(request, verdict, &denial);
                if lenient {
                    response.warnings.push(format!(
                        "allowed only because the fleet's policy is in warn mode: {}",
                        Refusal::on_one_line(&denial.message)
                    ));
                    response.would_refuse = Some(rule);
                } else {
                    response.denial = Some(denial);
                    response.record = None;
                }
                (verdict, rule)
            }
        };
        if let Some(what) = &response.forced {
            log::forced(request, what);
        }
        if let Some(record) = response
            .record
            .as_ref()
            .filter(|_| request.dry_run != Some(true))
        {
            record.keep(&request.user_info.username, &self.events);
        }
        self.metrics.observe_review(
            phase.as_str(),
            verdict,
            rule,
            request.dry_run == Some(true),
            started.elapsed(),
        );
        response.encode(&request.uid)
    }
}
