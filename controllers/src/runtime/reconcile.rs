//! Reconciling each object of one kind, whenever it or something that it reads changes.
//!
//! Many objects are reconciled at once, but none twice at once. Their type must
//! decode any object, as `CustomObject` does, or a malformed one fails the list for the rest.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use fleet_client::backoff::Backoff;
use fleet_client::explain;
use fleet_client::watch::Store;
use futures::stream::{BoxStream, FuturesUnordered, StreamExt};
use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::DynamicResourceScope;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::context::Context;
use super::errors::is_conflict;
use super::key::Key;
use super::queue::{Next, Queue};
use super::watch::Change;

/// Reconcilers mostly wait on the network; this leaves room for many that wait on dead clusters.
const CONCURRENCY: usize = 256;
pub(super) const RECONCILE_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1000));

/// Brings about what one object asks for.
pub trait Reconciler<K = DynamicObject>: Sync {
    /// An error is logged, counted and retried with backoff; an ordinary wait is a
    /// [`Next`]. `object` comes from a cache, without its `managedFields`.
    fn reconcile(&self, object: &K) -> impl Future<Output = anyhow::Result<Next>> + Send;

    /// The object is gone: drop whatever is remembered about it.
    fn forget(&self, key: &Key);
}

impl Context {
    /// Reconciles every object of `resource` when it changes or `wakes` names it, without end.
    pub async fn reconcile<K>(
        &self,
        resource: &ApiResource,
        wakes: BoxStream<'static, Change>,
        reconciler: &impl Reconciler<K>,
    ) -> anyhow::Result<()>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
        K: DeserializeOwned + Send + Sync + 'static,
    {
        let read = |mut object: K| {
            object.meta_mut().managed_fields = None;
            (Key::of(&object), Arc::new(object))
        };
        let mut events = self.objects(self.typed_api(resource, None), None, read);
        let (mut objects, mut queue) = (Store::default(), Queue::<Key>::new(CONCURRENCY, RETRY));
        let mut wakes = wakes.fuse();
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                event = events.next() => {
                    let event = event.with_context(|| format!("the watch on {} ended", resource.plural))?;
                    objects.apply(event).into_iter().for_each(|key| queue.add(key));
                }
                Some(change) = wakes.next() => match change {
                    Change::One(key) => queue.add(key),
                    Change::All => objects.keys().for_each(|key| queue.add(key.clone())),
                },
                Some((key, next)) = running.next() => queue.finish(key, next),
                () = queue.ready() => running.extend(queue.take_one().map(|key| {
                    let object = objects.get(&key).cloned();
                    self.reconcile_one(reconciler, key, object)
                })),
            }
        }
    }

    async fn reconcile_one<K>(
        &self,
        reconciler: &impl Reconciler<K>,
        key: Key,
        object: Option<Arc<K>>,
    ) -> (Key, Next) {
        let Some(object) = object else {
            self.events.forget(&key);
            reconciler.forget(&key);
            return (key, Next::OnChange);
        };
        let started = Instant::now();
        let outcome = timeout(RECONCILE_TIMEOUT, reconciler.reconcile(&object))
            .await
            .unwrap_or_else(|_| Err(anyhow!("it did not end within {RECONCILE_TIMEOUT:?}")));
        // A conflict means only that the cache was a moment behind.
        let failure = outcome
            .as_ref()
            .err()
            .filter(|error| !is_conflict(&***error));
        if let Some(error) = failure {
            tracing::warn!(object = %key, error = explain(error.as_ref()), "reconciling failed; will retry");
        }
        self.record_reconcile(failure.is_none(), started.elapsed());
        (key, outcome.unwrap_or(Next::Retry))
    }
}
