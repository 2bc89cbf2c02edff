//! Reconciling each object of one kind, whenever it or something that it reads changes.
//!
//! Many objects are reconciled at once, but none twice at once. Their type must
//! decode any object, as `CustomObject` does, or a malformed one fails the list for the rest.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use fleet_client::backoff::Backoff;
use futures::stream::{self, BoxStream, StreamExt};
use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::DynamicResourceScope;
use kube::runtime::controller::{self, Action, applier};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::context::Context;
use super::errors::{describe, is_conflict};
use super::key::Key;
use super::mutex::lock;
use super::watch::Change;

/// Reconcilers mostly wait on the network; this leaves room for many that wait on dead clusters.
const CONCURRENCY: u16 = 256;
pub(super) const RECONCILE_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1000));

/// Brings about what one object asks for.
pub trait Reconciler<K = DynamicObject>: Sync {
    /// An error is logged, counted and retried with backoff; an ordinary wait is an
    /// [`Action`]. `object` comes from a cache, without its `managedFields`.
    fn reconcile(&self, object: &K) -> impl Future<Output = anyhow::Result<Action>> + Send;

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
        K: Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    {
        let mut cache = Writer::new(resource.clone());
        let store = cache.as_reader();
        let own = self
            .watch(self.typed_api(resource, None), watcher::Config::default())
            .filter_map(|event| ready(event.ok()))
            .flat_map(move |event| stream::iter(apply_event(&mut cache, event)));
        let known = store.clone();
        let woken = wakes.flat_map(move |change| {
            stream::iter(match change {
                Change::One(key) => vec![key],
                Change::All => keys(known.state()),
            })
        });
        let kind = resource.clone();
        let requests = stream::select(own, woken).map(move |key| {
            let mut request = ObjectRef::<K>::new_with(&key.name, kind.clone());
            request.namespace = key.namespace;
            Ok::<_, Infallible>(request)
        });

        let retries = Mutex::default();
        let mut outcomes = applier(
            |object, _| Box::pin(self.reconcile_one(reconciler, object, &retries)),
            |_, never: &Infallible, _| match *never {},
            Arc::new(()),
            store,
            requests.boxed(),
            controller::Config::default().concurrency(CONCURRENCY),
        )
        .boxed();
        while let Some(outcome) = outcomes.next().await {
            if let Err(controller::Error::ObjectNotFound(gone)) = outcome {
                let key = Key {
                    namespace: gone.namespace,
                    name: gone.name,
                };
                lock(&retries).remove(&key);
                self.events.forget(&key);
                reconciler.forget(&key);
            }
        }
        Err(anyhow!("the watch on {} ended", resource.plural))
    }

    async fn reconcile_one<K: Resource>(
        &self,
        reconciler: &impl Reconciler<K>,
        object: Arc<K>,
        retries: &Mutex<HashMap<Key, Backoff>>,
    ) -> Result<Action, Infallible> {
        let (key, started) = (Key::of(&*object), Instant::now());
        let outcome = timeout(RECONCILE_TIMEOUT, reconciler.reconcile(&object))
            .await
            .unwrap_or_else(|_| Err(anyhow!("the pass did not end within {RECONCILE_TIMEOUT:?}")));
        // A conflict means only that the cache was a moment behind.
        let failure = outcome
            .as_ref()
            .err()
            .filter(|error| !is_conflict(&***error));
        if let Some(error) = failure {
            tracing::warn!(object = %key, error = describe(error.as_ref()), "the pass failed; will retry");
        }
        self.record_reconcile(failure.is_none(), started.elapsed());

        let mut retries = lock(retries);
        Ok(match outcome {
            Ok(action) => {
                retries.remove(&key);
                action
            }
            Err(_) => error_policy(&mut retries, key),
        })
    }
}

/// Retries the object, later after each failure in a row.
fn error_policy(retries: &mut HashMap<Key, Backoff>, key: Key) -> Action {
    Action::requeue(retries.entry(key).or_insert(RETRY).next_delay())
}

/// Applies `event` to the cache, and names the objects that it concerns.
fn apply_event<K>(cache: &mut Writer<K>, event: Event<K>) -> Vec<Key>
where
    K: Resource<DynamicType = ApiResource> + Clone,
{
    let event = event.modify(|object| object.meta_mut().managed_fields = None);
    let mut concerned = match &event {
        Event::Apply(object) | Event::Delete(object) => vec![Key::of(object)],
        // Those that the new list lacks must be forgotten.
        Event::InitDone => keys(cache.as_reader().state()),
        Event::Init | Event::InitApply(_) => Vec::new(),
    };
    cache.apply_watcher_event(&event);
    if matches!(event, Event::InitDone) {
        concerned.extend(keys(cache.as_reader().state()));
        concerned.sort();
        concerned.dedup();
    }
    concerned
}

fn keys<K: Resource>(objects: Vec<Arc<K>>) -> Vec<Key> {
    objects.iter().map(|object| Key::of(&**object)).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Namespace;

    use super::*;

    #[test]
    fn a_new_list_also_names_the_objects_that_it_lacks() {
        let resource = ApiResource::erase::<Namespace>(&());
        let mut cache = Writer::new(resource.clone());
        let mut list = |name| {
            apply_event(&mut cache, Event::Init);
            assert_eq!(
                apply_event(
                    &mut cache,
                    Event::InitApply(DynamicObject::new(name, &resource))
                ),
                []
            );
            apply_event(&mut cache, Event::InitDone)
        };
        assert_eq!(list("gone"), [Key::cluster_scoped("gone")]);
        assert_eq!(
            list("new"),
            [Key::cluster_scoped("gone"), Key::cluster_scoped("new")]
        );
    }
}
