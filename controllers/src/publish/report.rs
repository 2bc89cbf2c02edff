//! What one entry says of its work: its metrics, and an Event for each new problem.

use std::collections::{BTreeSet, HashMap};

use fleet_tools::integrations::Publish;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ObjectReference;

use super::metrics::{Labels, Metrics};
use crate::runtime::{Context, Events, Key};

/// Why one cluster's copy is not as it should be.
#[derive(PartialEq)]
pub struct Problem {
    pub reason: &'static str,
    pub note: String,
    /// What its Event is about. A problem that passes by itself has none.
    pub about: Option<ObjectReference>,
    /// The object in the entry's namespace whose change may end it.
    pub waits_for: Option<String>,
}

impl Problem {
    /// A write has failed, and is tried again.
    pub fn failure(
        reason: &'static str,
        error: &anyhow::Error,
        about: Option<ObjectReference>,
    ) -> Self {
        Self {
            reason,
            note: format!("{}; will retry", fleet_client::explain(error.as_ref())),
            about,
            waits_for: None,
        }
    }
}

/// Its series go when it is dropped.
pub struct Reporter {
    events: Events,
    metrics: Metrics,
    labels: Labels,
    /// Such as `flux in flux-system`.
    target: String,
    problems: HashMap<String, Problem>,
    reasons: BTreeSet<&'static str>,
}

impl Reporter {
    pub fn new(context: &Context, metrics: &Metrics, entry: &Publish) -> Self {
        let (kind, namespace) = (entry.kind.to_string(), entry.namespace.clone());
        Self {
            events: context.events.clone(),
            metrics: metrics.clone(),
            target: format!("{kind} in {namespace}"),
            labels: vec![("kind", kind), ("namespace", namespace)],
            problems: HashMap::new(),
            reasons: BTreeSet::new(),
        }
    }

    pub fn count(&self, copies: usize, pending: usize) {
        let Self {
            metrics, labels, ..
        } = self;
        metrics.copies.get_or_create(labels).set(copies as i64);
        metrics.pending.get_or_create(labels).set(pending as i64);
    }

    /// Records how `cluster` stands. If that is news, gives the work of writing its Event.
    #[must_use]
    pub fn set(&mut self, cluster: &str, now: Option<Problem>) -> Option<BoxFuture<'static, ()>> {
        let before = self.problems.remove(cluster);
        for (problem, change) in [(&before, -1), (&now, 1)] {
            if let Some(problem) = problem {
                self.reasons.insert(problem.reason);
                let labels = self.with_reason(problem.reason);
                self.metrics.problems.get_or_create(&labels).inc_by(change);
            }
        }
        let now = now?;
        let is_news = before.is_none_or(|it| (it.reason, &it.note) != (now.reason, &now.note));
        let (events, reason, about) = (self.events.clone(), now.reason, now.about.clone());
        let note = format!("not in step with {}: {}", self.target, now.note);
        self.problems.insert(cluster.to_owned(), now);
        let about = about.filter(|_| is_news)?;
        Some(Box::pin(async move {
            events.warning(&about, "Publish", reason, &note).await;
            events.forget(&Key::from(&about));
        }))
    }

    /// The reason of the problem that `cluster` has.
    pub fn reason(&self, cluster: &str) -> Option<&'static str> {
        Some(self.problems.get(cluster)?.reason)
    }

    /// The clusters that have a problem.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.problems.keys().map(String::as_str)
    }

    /// The clusters whose problem a change of that object may end.
    pub fn waiting_for(&self, object: &str) -> impl Iterator<Item = &str> {
        let problems = self.problems.iter();
        let waiting = problems.filter(move |(_, it)| it.waits_for.as_deref() == Some(object));
        waiting.map(|(cluster, _)| cluster.as_str())
    }

    fn with_reason(&self, reason: &str) -> Labels {
        [&self.labels[..], &[("reason", reason.to_owned())]].concat()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.metrics.copies.remove(&self.labels);
        self.metrics.pending.remove(&self.labels);
        for reason in &self.reasons {
            self.metrics.problems.remove(&self.with_reason(reason));
        }
    }
}
