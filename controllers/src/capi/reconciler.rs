//! The task that reconciles one Cluster and its member whenever either changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fleet_tools::integrations::AutoJoin;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, timeout};

use super::departure::Departure;
use super::failures::Failure;
use super::joining::Joining;
use super::known::Inputs;
use super::origin::Origin;
use super::outcome::{CapiContext, Outcome};
use super::source::{Facts, Source};
use crate::runtime::{Backoff, Key, Next};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const ACTION: &str = "AutoJoin";

pub struct MemberReconciler {
    shared: Arc<CapiContext>,
    entry: Arc<AutoJoin>,
    source: Source,
    /// By the member's name, while the Cluster is gone.
    departures: HashMap<String, Departure>,
    /// While the Cluster cannot join.
    failure: Option<Failure>,
}

impl MemberReconciler {
    pub fn new(shared: &Arc<CapiContext>, entry: &Arc<AutoJoin>, source: Source) -> Self {
        Self {
            shared: Arc::clone(shared),
            entry: Arc::clone(entry),
            source,
            departures: HashMap::new(),
            failure: None,
        }
    }

    /// Runs until the Cluster and its member have both gone.
    pub async fn run(mut self, mut latest: Receiver<Inputs>) {
        let mut retry = Backoff::new(FIRST_RETRY, self.shared.settings.capi_longest_retry);
        loop {
            let (inputs, started) = (latest.borrow_and_update().clone(), Instant::now());
            // Boxed, or each task would keep room for a join while it sleeps.
            let next = Box::pin(self.reconcile(inputs)).await;
            (self.shared.hub.context).record_reconcile(next != Next::Retry, started.elapsed());
            if next != Next::Retry {
                retry.reset();
            }
            let wait = match next {
                Next::Retry => retry.next_delay(),
                Next::After(wait) => wait,
                Next::OnChange => Duration::MAX,
            };
            if let Ok(Err(_)) = timeout(wait, latest.changed()).await {
                break;
            }
        }
        let Source { namespace, name } = self.source;
        self.shared
            .hub
            .context
            .events
            .forget(&Key::namespaced(namespace, name));
    }

    async fn reconcile(&mut self, inputs: Inputs) -> Next {
        let Inputs {
            cluster,
            members,
            moved,
        } = inputs;
        let (shared, source, mut next) = (&*self.shared, &self.source, Next::OnChange);
        let was_moved = |origin: &Origin| moved.as_ref() == Some(&origin.uid);
        let departed = members
            .iter()
            .filter(|(_, it)| cluster.is_none() || was_moved(it));
        let departed = BTreeMap::from_iter(departed);
        self.departures
            .retain(|name, _| departed.contains_key(name));
        // It is put back below if the Cluster still cannot join.
        let failure = self.failure.take();
        for (&name, origin) in &departed {
            let departure = self.departures.entry(name.clone()).or_default();
            let (about, outcome) = departure
                .reconcile(shared, source, name, was_moved(origin))
                .await;
            next = next.min(report(shared, about.as_ref(), outcome).await);
        }
        let Some(cluster) = cluster.as_ref().filter(|_| departed.is_empty()) else {
            return next;
        };
        let selector = self.entry.selector.as_ref();
        let is_chosen = selector.is_none_or(|selector| selector.matches(&cluster.labels));
        if !is_chosen || !cluster.is_in_service {
            return next;
        }
        let about = self.reference(cluster);
        let joining = Joining::new(shared, &self.entry, source, cluster);
        let mut outcomes = Vec::new();
        if members.is_empty() {
            outcomes.push(joining.join(failure.is_some()).await);
        }
        for (name, origin) in &members {
            outcomes.push(joining.follow(name, origin).await);
        }
        if let Some(reason) = outcomes.iter().find_map(Outcome::why_not_joined) {
            let failure = failure.unwrap_or_else(|| shared.failures.open(source));
            failure.record(reason);
            self.failure = Some(failure);
        }
        for outcome in outcomes {
            next = next.min(report(shared, Some(&about), outcome).await);
        }
        next
    }

    fn reference(&self, cluster: &Facts) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.shared.resource.api_version.clone()),
            kind: Some(self.shared.resource.kind.clone()),
            namespace: Some(self.source.namespace.clone()),
            name: Some(self.source.name.clone()),
            uid: Some(cluster.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

async fn report(shared: &CapiContext, about: Option<&ObjectReference>, outcome: Outcome) -> Next {
    let events = &shared.hub.context.events;
    match (about, outcome.event) {
        (Some(about), Some(it)) => {
            events
                .publish(it.type_, about, ACTION, it.reason, &it.note)
                .await
        }
        (None, Some(it)) => {
            tracing::warn!(reason = it.reason, note = it.note, "cannot read the member")
        }
        (_, None) => {}
    }
    outcome.next
}
