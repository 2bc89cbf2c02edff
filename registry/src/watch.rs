//! Watching the registry: the cluster Secrets in the namespace that the policy names, and the
//! ManagedClusters.
//!
//! Each object comes as its name and what the caller's `read` keeps of it. For a name that both
//! kinds have, see [`fleet_tools::Cluster::from_objects`].

use std::collections::BTreeSet;
use std::future::ready;
use std::task::Poll;

use fleet_client::query::Query;
use fleet_client::watch::{Event, Store};
use fleet_core::keys::label;
use fleet_tools::ocm::ManagedCluster;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::policy::Follower;

pub enum SecretEvent<T> {
    /// The registry is now in this namespace. This is also the first event of a watch. Nothing is known
    /// of the namespace's Secrets until the next reset.
    NamespaceChangedTo(String),
    Changed(Event<(String, T)>),
}

pub enum ManagedEvent<T> {
    /// Whether the hub serves ManagedClusters. If so, nothing is known of them until the next reset.
    Served(bool),
    Changed(Event<(String, T)>),
}

pub enum ClusterEvent<S, M> {
    Secret(SecretEvent<S>),
    Managed(ManagedEvent<M>),
}

/// The registry as the watches last showed it, with what each object's `read` kept.
pub struct FleetCache<S, M> {
    pub namespace: String,
    pub secrets: Store<S>,
    /// Also those that a Secret hides.
    pub managed: Store<M>,
}

impl<S, M> Default for FleetCache<S, M> {
    fn default() -> Self {
        Self {
            namespace: String::new(),
            secrets: Store::default(),
            managed: Store::default(),
        }
    }
}

impl<S, M> FleetCache<S, M> {
    /// Gives the names of the clusters that `event` concerns.
    pub fn apply(&mut self, event: ClusterEvent<S, M>) -> BTreeSet<String> {
        match event {
            ClusterEvent::Secret(SecretEvent::Changed(event)) => self.secrets.apply(event),
            ClusterEvent::Managed(ManagedEvent::Changed(event)) => self.managed.apply(event),
            ClusterEvent::Secret(SecretEvent::NamespaceChangedTo(namespace)) => {
                self.namespace = namespace;
                self.secrets.reset_to(Store::default())
            }
            ClusterEvent::Managed(ManagedEvent::Served(is_served)) => {
                self.managed.reset_to(Store::empty(is_served))
            }
        }
    }
}

/// The cluster Secrets, from when there is a good policy. `K` is `Secret`, or
/// `PartialObjectMeta<Secret>` for a watch that is never sent their data.
pub fn secrets<K, T>(policy: &Follower, read: fn(K) -> T) -> BoxStream<'static, SecretEvent<T>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned + 'static,
    T: Send + 'static,
{
    let mut last = None;
    let namespaces = policy.updates().filter_map(move |policy| {
        let namespace = policy.namespace().to_owned();
        let has_moved = last.replace(namespace.clone()).as_ref() != Some(&namespace);
        ready(has_moved.then_some(namespace))
    });
    let watcher = policy.watcher().clone();
    switch(namespaces.boxed(), move |namespace| {
        let api = Api::<K>::namespaced(watcher.client().clone(), &namespace);
        let query = Query::of(&api).labelled(label::CREDENTIAL_TYPE);
        let events = watcher.objects(query, move |secret: K| (secret.name_any(), read(secret)));
        stream::iter([SecretEvent::NamespaceChangedTo(namespace)])
            .chain(events.map(SecretEvent::Changed))
            .boxed()
    })
    .boxed()
}

/// The [`secrets`], and the ManagedClusters while `ocm_served` says that their CRD is there.
pub fn clusters<K, S, M>(
    policy: &Follower,
    ocm_served: BoxStream<'static, bool>,
    read_secret: fn(K) -> S,
    read_managed: fn(ManagedCluster) -> M,
) -> BoxStream<'static, ClusterEvent<S, M>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned + 'static,
    S: Send + 'static,
    M: Send + 'static,
{
    let watcher = policy.watcher().clone();
    let managed = switch(ocm_served, move |is_served| {
        let served = stream::iter([ManagedEvent::Served(is_served)]);
        if !is_served {
            return served.boxed();
        }
        let query = Query::of(&Api::<ManagedCluster>::all(watcher.client().clone()));
        let read = move |cluster: ManagedCluster| (cluster.name_any(), read_managed(cluster));
        let events = watcher.objects(query, read);
        served.chain(events.map(ManagedEvent::Changed)).boxed()
    });
    let secrets = secrets(policy, read_secret).map(ClusterEvent::Secret);
    stream::select(secrets, managed.map(ClusterEvent::Managed)).boxed()
}

/// The items of the stream that `start` made for the latest of `keys`. It never ends.
pub(crate) fn switch<K, T: Send + 'static>(
    keys: BoxStream<'static, K>,
    start: impl Fn(K) -> BoxStream<'static, T>,
) -> impl Stream<Item = T> {
    let (mut keys, mut current) = (keys.fuse(), stream::pending().boxed());
    stream::poll_fn(move |context| {
        while let Poll::Ready(Some(key)) = keys.poll_next_unpin(context) {
            current = start(key).chain(stream::pending()).boxed();
        }
        current.poll_next_unpin(context)
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::mpsc;

    use super::*;

    #[test]
    fn a_new_key_drops_what_is_left_of_the_last() {
        let (sender, keys) = mpsc::unbounded();
        let mut items = switch(keys.boxed(), |key: u8| stream::iter([key, key + 1]).boxed());
        let mut next = || items.next().now_or_never().flatten();
        assert_eq!(next(), None);
        sender.unbounded_send(10).unwrap();
        assert_eq!(next(), Some(10));
        sender.unbounded_send(20).unwrap();
        assert_eq!([next(), next(), next()], [Some(20), Some(21), None]);
    }
}
