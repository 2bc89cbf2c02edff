//! The controllers' watches: [`fleet_client::watch`], with their delays and their metric.

use std::fmt::Debug;
use std::future::ready;
use std::time::Duration;

use fleet_client::backoff::Backoff;
use fleet_client::query::Query;
use fleet_client::watch::{Event, Watcher};
use futures::stream::{BoxStream, StreamExt};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::context::Context;
use super::key::Key;

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30))
    .reset_after(Duration::from_secs(120));

/// What may differ from before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// This object was made, edited or deleted.
    One(Key),
    /// Anything: a list has just ended, and lists do not tell what went missing.
    All,
}

impl Context {
    /// Starts watches through `client` whose failures count as this controller's.
    pub(crate) fn watcher(&self, client: Client) -> Watcher {
        let (metrics, name) = (self.metrics.clone(), self.name);
        Watcher::new(client)
            .with_retry(RETRY)
            .resuming()
            .on_failure(move || metrics.record_watch_error(name))
    }

    /// An endless watch that keeps what `read` makes of each object. With a `name`, it is
    /// only of the objects of that name.
    pub(crate) fn objects<K, T>(
        &self,
        api: Api<K>,
        name: Option<&str>,
        read: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> BoxStream<'static, Event<T>>
    where
        K: Resource + DeserializeOwned,
        T: Send + 'static,
    {
        let mut query = Query::of(&api);
        if let Some(name) = name {
            query = query.named(name);
        }
        self.watcher(api.into_client()).objects(query, read)
    }

    /// The names of what changes; no object is kept. Give it an `Api<PartialObjectMeta<K>>`, and no
    /// object's content is even sent.
    pub fn changes<K>(&self, api: Api<K>, name: Option<&str>) -> BoxStream<'static, Change>
    where
        K: Resource + DeserializeOwned,
    {
        let change = |event| match event {
            Event::Apply(key) | Event::Delete(key) => Some(Change::One(key)),
            Event::Reset(_) => Some(Change::All),
            Event::Heartbeat | Event::Failed(_) => None,
        };
        self.objects(api, name, |object| Key::of(&object))
            .filter_map(move |event| ready(change(event)))
            .boxed()
    }
}
