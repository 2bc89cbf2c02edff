//! What reconciling a Cluster or its member works with, and how that ends.

use std::sync::Arc;

use anyhow::Result;
use fleet_client::{explain, found, within};
use kube::api::ApiResource;
use kube::runtime::events::EventType;
use tokio::sync::Semaphore;

use super::Settings;
use super::failures::Failures;
use super::source::{Facts, Source};
use crate::hub::{Hub, TIMEOUT};
use crate::runtime::Next;

/// A join or a detach holds a list of the whole registry.
const OPERATIONS_AT_ONCE: usize = 2;

pub struct CapiContext {
    pub settings: Settings,
    pub hub: Arc<Hub>,
    /// Clusters, in the version that is served.
    pub resource: ApiResource,
    /// Limits how many joins and detaches run at once. A permit is taken only after any probe of
    /// the member, so that a hung member holds none.
    pub operations: Semaphore,
    pub failures: Failures,
}

impl CapiContext {
    pub fn new(
        settings: Settings,
        hub: Arc<Hub>,
        resource: ApiResource,
        failures: Failures,
    ) -> Self {
        Self {
            settings,
            hub,
            resource,
            operations: Semaphore::new(OPERATIONS_AT_ONCE),
            failures,
        }
    }

    /// The Cluster by a consistent read, since a watch may lag.
    pub async fn read(&self, source: &Source) -> Result<Option<Facts>> {
        let api = (self.hub.context)
            .typed_api::<crate::runtime::CapiCluster>(&self.resource, Some(&source.namespace));
        let cluster = found(within(TIMEOUT, api.get(&source.name)).await?)?;
        Ok(cluster.as_ref().map(Facts::of))
    }
}

/// What there is to report after reconciling, and when to reconcile again.
pub struct Outcome {
    pub event: Option<Report>,
    pub next: Next,
}

/// An Event.
pub struct Report {
    pub type_: EventType,
    pub reason: &'static str,
    pub note: String,
}

impl Outcome {
    pub fn silent(next: Next) -> Self {
        Self { event: None, next }
    }

    pub fn normal(reason: &'static str, note: String, next: Next) -> Self {
        Self::with_event(EventType::Normal, reason, note, next)
    }

    pub fn warning(reason: &'static str, note: String, next: Next) -> Self {
        Self::with_event(EventType::Warning, reason, note, next)
    }

    fn with_event(type_: EventType, reason: &'static str, note: String, next: Next) -> Self {
        let event = Some(Report {
            type_,
            reason,
            note,
        });
        Self { event, next }
    }

    /// The reason, if this leaves a chosen Cluster outside the fleet.
    pub fn why_not_joined(&self) -> Option<&'static str> {
        const REASONS: [&str; 5] = [
            "JoinFailed",
            "IllegalName",
            "ReservedName",
            "NameTaken",
            "Rebuilt",
        ];
        Some(self.event.as_ref()?.reason).filter(|reason| REASONS.contains(reason))
    }

    pub fn failed(reason: &'static str, error: &anyhow::Error) -> Self {
        let note = format!(
            "it failed, and will be tried again: {}",
            explain(error.as_ref())
        );
        Self::warning(reason, note, Next::Retry)
    }
}
