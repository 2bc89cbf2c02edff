//! Keeping the [`HubView`] up with the hub.

use std::future::pending;

use fleet_client::query::Query;
use fleet_client::watch::{Event, Store};
use fleet_registry::policy::Follower;
use fleet_registry::watch::{self, ClusterEvent, ManagedEvent, SecretEvent};
use futures::stream::StreamExt;
use kube::api::ApiResource;
use serde::de::DeserializeOwned;

use super::foreign::{ADDONS, INFOS, ManagedClusterAddOn, ManagedClusterInfo};
use super::row::{Cluster, Info, SEARCH_ADDON};
use super::state::State;
use super::view::{ClusterSecret, HubView, Update};
use crate::runtime::{Cause, lock};

/// One of the fleet's `update_…` methods.
type Apply<T> = fn(&mut HubView, Update<T>) -> bool;

pub async fn run(state: &State<'_>) {
    let context = state.context;
    let policy = Follower::new(context.watcher(context.client.clone()));
    let infos = |resource| follow_kind(state, resource, None, read_info, HubView::update_infos);
    let addons = |resource: Option<ApiResource>| {
        lock(&state.fleet).addon_resource.clone_from(&resource);
        follow_kind(
            state,
            resource,
            Some(SEARCH_ADDON),
            read_addon,
            HubView::update_addons,
        )
    };
    tokio::join!(
        policy.run(),
        follow_registry(state, &policy),
        context.with_optional(&INFOS, infos),
        context.with_optional(&ADDONS, addons),
    );
}

fn read_info(info: ManagedClusterInfo) -> Option<(String, Option<Info>)> {
    // Whoever may write in one cluster's namespace must not speak for another cluster.
    let name = info.metadata.name.clone()?;
    (info.metadata.namespace.as_ref() == Some(&name)).then(|| (name, Info::read(&info)))
}

fn read_addon(addon: ManagedClusterAddOn) -> Option<(String, ())> {
    Some((addon.metadata.namespace?, ()))
}

async fn follow_registry(state: &State<'_>, policy: &Follower) {
    let served = state
        .context
        .served(&fleet_tools::ocm::MANAGED_CLUSTERS)
        .map(|crd| crd.is_some());
    let mut events = watch::clusters(policy, served.boxed(), ClusterSecret::read, Cluster::read);
    while let Some(event) = events.next().await {
        match event {
            ClusterEvent::Secret(SecretEvent::NamespaceChangedTo(namespace)) => {
                let mut fleet = lock(&state.fleet);
                fleet.update_secrets(Update::All(Store::default()));
                fleet.registry = namespace;
            }
            ClusterEvent::Secret(SecretEvent::Changed(event)) => {
                observe(state, HubView::update_secrets, event);
            }
            ClusterEvent::Managed(ManagedEvent::Served(is_served)) => {
                record(
                    state,
                    HubView::update_clusters,
                    Update::All(Store::empty(is_served)),
                );
            }
            ClusterEvent::Managed(ManagedEvent::Changed(event)) => {
                observe(state, HubView::update_clusters, event);
            }
        }
    }
}

/// Follows the objects of `resource`, or those of them with `name`. `read` says which cluster an
/// object is about, if any, and what to keep of it.
async fn follow_kind<K: DeserializeOwned + 'static, T: Send + 'static>(
    state: &State<'_>,
    resource: Option<ApiResource>,
    name: Option<&str>,
    read: fn(K) -> Option<(String, T)>,
    apply: Apply<T>,
) {
    // The CRD has come, gone or been replaced, so what was known of its objects is forgotten.
    record(state, apply, Update::All(Store::empty(resource.is_some())));
    let Some(resource) = resource else {
        return pending().await;
    };
    let mut query = Query::of(&state.context.api(&resource, None));
    if let Some(name) = name {
        query = query.named(name);
    }
    let watcher = state.context.watcher(state.context.client.clone());
    let mut events = watcher.objects(query, read);
    while let Some(event) = events.next().await {
        observe(state, apply, event);
    }
}

/// After a failure, the last whole list stands.
fn observe<T>(state: &State<'_>, apply: Apply<T>, event: Event<impl Into<Option<(String, T)>>>) {
    let update = match event {
        Event::Reset(items) => {
            let objects = items.into_iter().filter_map(Into::into);
            Some(Update::All(Store::listed(objects)))
        }
        Event::Apply(item) => item
            .into()
            .map(|(name, kept)| Update::One(name, Some(kept))),
        Event::Delete(item) => item.into().map(|(name, _)| Update::One(name, None)),
        Event::Heartbeat | Event::Failed(_) => None,
    };
    if let Some(update) = update {
        record(state, apply, update);
    }
}

/// Updates the fleet, and queues whatever that may have made wrong.
fn record<T>(state: &State<'_>, apply: Apply<T>, update: Update<T>) {
    let name = match &update {
        Update::One(name, _) => Some(name.clone()),
        Update::All(_) => None,
    };
    let changed = apply(&mut lock(&state.fleet), update);
    match name {
        _ if !changed => {}
        Some(name) => state.writes.add([name], Cause::Change),
        None => state.sweep_wanted.notify_one(),
    }
}
