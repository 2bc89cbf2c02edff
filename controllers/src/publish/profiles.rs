//! One entry whose copies are ClusterProfiles.
//!
//! A profile holds no credential, so one that is written from a watch that lags does no harm, and
//! is soon put right. Only a delete asks the hub first.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use fleet_client::watch::{Event, Store};
use fleet_client::within;
use fleet_tools::clusterprofile::{self, Inventory, Profile, Step, is_ours};
use fleet_tools::copies::Clusters;
use fleet_tools::integrations::Publish;
use fleet_tools::packed::Packed;
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::fleet::{PublishContext, Seen};
use super::new_queue;
use super::report::{Problem, Reporter};
use crate::hub::{TIMEOUT, event_subject_of};
use crate::runtime::{Change, FIELD_MANAGER, Key, Next, is_conflict, is_not_found, post_params};

const WRITES_AT_ONCE: usize = 8;

/// Where the profiles go, in the version that is served.
struct Publisher<'a> {
    fleet: &'a PublishContext,
    entry: &'a Publish,
    resource: ApiResource,
    api: Api<Profile>,
}

/// The problem that a cluster's profile is left with, if any, and when to reconcile it again.
type Outcome = (Option<Problem>, Next);

pub async fn run(fleet: Arc<PublishContext>, entry: Publish, reporter: Reporter) -> Result<()> {
    // The work starts over whenever the CRD changes.
    let (fleet, entry, reporter) = (&*fleet, &entry, &Mutex::new(reporter));
    let work = |resource| async move {
        let api = fleet
            .hub
            .context
            .typed_api(&resource, Some(&entry.namespace));
        let publisher = Publisher {
            fleet,
            entry,
            resource,
            api,
        };
        publisher.keep(&mut *reporter.lock().await).await
    };
    fleet
        .hub
        .context
        .while_served(&clusterprofile::PROFILES, work)
        .await
}

impl Publisher<'_> {
    async fn keep(&self, reporter: &mut Reporter) -> Result<()> {
        let (mut changes, mut integrations) = (
            self.fleet.subscribe(),
            self.fleet.hub.policy.integration_updates(),
        );
        let read = |mut profile: Profile| {
            profile.metadata.managed_fields = None;
            (profile.name_any(), Packed::new(&profile))
        };
        let mut events = self.fleet.hub.context.objects(self.api.clone(), None, read);
        let (mut profiles, mut ours) = (Store::default(), BTreeSet::new());
        let mut queue = new_queue(WRITES_AT_ONCE);
        let mut running = FuturesUnordered::<BoxFuture<'_, (String, Outcome)>>::new();
        let mut reports = FuturesUnordered::new();
        loop {
            let mut concerns_all = false;
            tokio::select! {
                Some(change) = changes.recv() => match change {
                    Change::One(cluster) => queue.add(&cluster.name),
                    Change::All => concerns_all = true,
                },
                // A `flux` entry for this namespace may have come or gone.
                Some(_) = integrations.next() => concerns_all = true,
                Some(event) = events.next() => {
                    concerns_all = matches!(event, Event::Reset(_));
                    profiles.apply(event).into_iter().for_each(|name| queue.add(name));
                }
                Some((name, (problem, next))) = running.next() => {
                    reports.extend(reporter.set(&name, problem));
                    queue.finish(name, next);
                }
                Some(()) = reports.next() => {}
                () = queue.ready(), if profiles.is_listed() => if let Some(name) = queue.take_one() {
                    let found = profiles.get(&name).and_then(Packed::unpack);
                    match found.as_ref().is_some_and(is_ours) {
                        true => ours.insert(name.clone()),
                        false => ours.remove(&name),
                    };
                    running.push(self.reconcile(name, found.as_ref()));
                },
            }
            if concerns_all {
                let state = self.fleet.state();
                let clusters = state.clusters().into_iter().flat_map(Clusters::names);
                let names = profiles.keys().chain(&ours).map(String::as_str);
                let names = clusters.chain(names).chain(reporter.clusters());
                names.for_each(|name| queue.add(name));
            }
            reporter.count(ours.len(), queue.pending() + queue.failing());
        }
    }

    /// Plans now, and gives the work of carrying that out.
    fn reconcile(&self, name: String, found: Option<&Profile>) -> BoxFuture<'_, (String, Outcome)> {
        let (state, integrations) = (self.fleet.state(), self.fleet.hub.policy.integrations());
        let key = Key::namespaced(&self.entry.namespace, &name);
        let has_kubeconfig = state.kubeconfigs.get(&key).copied();
        let planned = state.clusters().zip(integrations.ok());
        let planned = planned.map(|(clusters, integrations)| {
            let inventory = Inventory {
                entry: self.entry,
                resource: &self.resource,
                integrations: &integrations,
                has_health: self.fleet.has_health,
                has_kubeconfig,
            };
            let about = clusters.get(&name).as_ref().map(event_subject_of);
            let about = about.or(found.map(|profile| profile.object_ref(&self.resource)));
            (
                inventory.plan(clusters, &name, found),
                Seen::of(clusters, &name),
                about,
            )
        });
        Box::pin(async move {
            match planned {
                Some((step, seen, about)) => (name, self.carry_out(step, &seen, about).await),
                // A watch has yet to list. When it has, every name is queued again.
                None => (name, (None, Next::OnChange)),
            }
        })
    }

    async fn carry_out(&self, step: Step, seen: &Seen, about: Option<ObjectReference>) -> Outcome {
        let reason = match &step {
            Step::Nothing => return (None, Next::OnChange),
            Step::Blocked(obstacle) => {
                let problem = Problem {
                    reason: obstacle.reason(),
                    note: obstacle.to_string(),
                    about,
                    waits_for: None,
                };
                return (Some(problem), Next::OnChange);
            }
            Step::Delete(_) => "NotRemoved",
            _ => "NotWritten",
        };
        let started = Instant::now();
        let written = within(TIMEOUT, self.write(step, seen)).await;
        let outcome = match written.map_err(Into::into).flatten() {
            Ok(true) => (None, Next::OnChange),
            Err(error) if !is_conflict(error.as_ref()) => {
                (Some(Problem::failure(reason, &error, about)), Next::Retry)
            }
            // The plan was made from a watch that lagged.
            _ => (None, Next::Retry),
        };
        (self.fleet.hub.context).record_reconcile(outcome.0.is_none(), started.elapsed());
        outcome
    }

    /// Each write is conditional on the profile's version. Says whether the plan still held.
    async fn write(&self, step: Step, seen: &Seen) -> Result<bool> {
        let api = &self.api;
        let sent = match step {
            Step::Nothing | Step::Blocked(_) => return Ok(true),
            Step::Create(profile) => {
                let created = api.create(&post_params(), &profile).await;
                return created
                    .map(|_| true)
                    .context("cannot create its ClusterProfile");
            }
            Step::Update(profile) => api
                .replace(&profile.name_any(), &post_params(), &profile)
                .await
                .map(drop),
            Step::UpdateStatus(profile) => {
                let patch = json!({"metadata": {"resourceVersion": profile.resource_version()}, "status": profile.status});
                let params = PatchParams::apply(FIELD_MANAGER);
                api.patch_status(&profile.name_any(), &params, &Patch::Merge(patch))
                    .await
                    .map(drop)
            }
            Step::Delete(profile) => {
                // Read the policy after the cluster: the cluster may be missing only because the
                // registry has moved to another namespace.
                let is_still = self
                    .fleet
                    .is_still(seen)
                    .await
                    .context("cannot read its cluster")?;
                if !is_still || !self.fleet.is_in_force(self.entry, seen).await? {
                    return Ok(false);
                }
                let unchanged = fleet_client::unchanged(&profile.metadata);
                api.delete(&profile.name_any(), &unchanged).await.map(drop)
            }
        };
        match sent {
            Err(error) if is_not_found(&error) => Ok(false),
            other => other
                .map(|()| true)
                .context("cannot write its ClusterProfile"),
        }
    }
}
