//! The `capi` controller: joins each chosen Cluster API cluster, with a token minted for it.
//!
//! A Cluster and its member know each other by the member's annotation `joined-from`, so a rename
//! does not part them. Each such [`source::Source`] has a task while either exists. Nothing is written to
//! a Cluster, not even a finalizer.

mod advice;
pub(crate) mod ca;
mod departure;
mod failures;
mod joining;
mod known;
mod origin;
mod outcome;
mod reconciler;
mod source;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_core::login::Access;
use fleet_registry::join_failures::JoinFailures;
use fleet_registry::watch;
use fleet_tools::capi;
use fleet_tools::integrations::AutoJoin;
use futures::future::{BoxFuture, ready};
use futures::stream::{self, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ApiResource;
use kube::core::PartialObjectMeta;
use prometheus_client::registry::Registry;

use self::failures::Failures;
use self::known::Known;
use self::origin::Origin;
use self::outcome::CapiContext;
use self::reconciler::MemberReconciler;
use self::source::Facts;
use crate::hub::Hub;
use crate::runtime::{Context, Controller, Workers, positive_duration};

#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The capi controller")]
pub struct Settings {
    /// How long a member whose Cluster has gone must be silent to be detached, or answer to stay for good
    #[arg(long, env = "FLEET_CAPI_DETACH_AFTER", value_name = "DURATION")]
    #[arg(default_value = "15m", value_parser = positive_duration)]
    capi_detach_after: Duration,

    /// The longest wait before a join, a label change or a detach is tried again
    #[arg(long, env = "FLEET_CAPI_LONGEST_RETRY", value_name = "DURATION")]
    #[arg(default_value = "2m", value_parser = positive_duration)]
    capi_longest_retry: Duration,
}

pub struct CapiController {
    settings: Settings,
    context: Context,
    failures: Failures,
}

impl CapiController {
    pub fn new(
        settings: Settings,
        context: Context,
        failures: Arc<Mutex<JoinFailures>>,
        registry: &mut Registry,
    ) -> Self {
        Self {
            settings,
            context,
            failures: Failures::register(registry, failures),
        }
    }

    /// Starts over whenever the `autoJoin` entries change.
    async fn follow_entries(&self, hub: Arc<Hub>, resource: ApiResource) -> Result<()> {
        let mut last = Vec::new();
        let mut updates = hub.policy.integration_updates().filter_map(move |now| {
            let before = std::mem::replace(&mut last, now.auto_join.clone());
            ready((before != last).then(|| last.clone()))
        });
        let shared = Arc::new(CapiContext::new(
            self.settings,
            hub,
            resource,
            self.failures.clone(),
        ));
        let mut entries = updates.next().await;
        while let Some(current) = entries {
            entries = tokio::select! {
                entries = updates.next() => entries,
                outcome = self.follow(&shared, current) => return outcome,
            };
        }
        anyhow::bail!("the policy is no longer followed")
    }

    async fn follow(&self, shared: &Arc<CapiContext>, entries: Vec<AutoJoin>) -> Result<()> {
        let mut clusters = stream::select_all(entries.iter().map(|entry| {
            let namespace = entry.namespace.clone();
            let api = self.context.typed_api(&shared.resource, Some(&namespace));
            let read =
                |cluster: crate::runtime::CapiCluster| (cluster.name_any(), Facts::of(&cluster));
            let events = self.context.objects(api, None, read);
            events.map(move |event| (namespace.clone(), event))
        }));
        let read = |secret: PartialObjectMeta<Secret>| Origin::of(&secret.metadata);
        let mut members = watch::secrets(&shared.hub.policy, read);
        let entries: HashMap<_, _> = (entries.into_iter())
            .map(|entry| (entry.namespace.clone(), Arc::new(entry)))
            .collect();
        let (mut known, mut workers) = (Known::default(), Workers::new());
        loop {
            let changed = tokio::select! {
                Some((namespace, event)) = clusters.next() => known.observe_clusters(&namespace, event),
                event = members.next() => known.observe_members(event.context("the registry's watch ended")?),
                crash = workers.crash() => return Err(crash),
            };
            for source in changed {
                let Some(entry) = entries.get(&source.namespace) else {
                    continue;
                };
                workers.set(&source.to_string(), known.inputs(&source), |inputs| {
                    MemberReconciler::new(shared, entry, source.clone()).run(inputs)
                });
            }
        }
    }
}

impl Controller for CapiController {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(Hub::run(&self.context, move |hub| {
            let work = move |resource| self.follow_entries(Arc::clone(&hub), resource);
            self.context.while_served(&capi::CLUSTERS, work)
        }))
    }
}

/// Cluster API's own login for a member that was joined from a namespace of `autoJoin`.
pub async fn admin_of(hub: &Hub, member: &fleet_tools::Cluster) -> Result<Option<Access>> {
    let integrations = hub.policy.integrations()?;
    let is_watched = |origin: &Origin| {
        let mut entries = integrations.auto_join.iter();
        entries.any(|entry| entry.namespace == origin.source.namespace)
    };
    let Some(origin) = Origin::of(member.metadata()).filter(is_watched) else {
        return Ok(None);
    };
    origin.source.kubeconfig(hub).await
}
