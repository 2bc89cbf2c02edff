//! Whether a cluster accepts its kubeconfig, asked no more often than is useful.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fleet_client::{explain, probe};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::resource::StoredCluster;
use super::status;
use crate::kubeconfig_secret;
use crate::runtime::{Condition, Key, lock};

pub struct Connectivity {
    interval: Duration,
    timeout: Duration,
    last: Mutex<HashMap<Key, Check>>,
}

struct Check {
    cache_key: CacheKey,
    ended: Instant,
    outcome: Condition,
}

/// What was checked. A result is reused only for the same GitopsCluster and the same version of
/// its Secret.
#[derive(PartialEq)]
struct CacheKey {
    object_uid: Option<String>,
    secret_uid: Option<String>,
    secret_version: Option<String>,
}

impl Connectivity {
    pub fn new(interval: Duration, timeout: Duration) -> Self {
        Self {
            interval,
            timeout,
            last: Mutex::default(),
        }
    }

    pub async fn check(&self, object: &StoredCluster, secret: &Secret) -> Condition {
        let key = Key::of(object);
        let cache_key = CacheKey {
            object_uid: object.uid(),
            secret_uid: secret.uid(),
            secret_version: secret.resource_version(),
        };
        if let Some(last) = lock(&self.last).get(&key)
            && last.cache_key == cache_key
            && last.ended.elapsed() < self.interval
        {
            return last.outcome.clone();
        }
        let outcome = match self.call(secret).await {
            Ok(()) => status::reachable(),
            Err(error) => status::unreachable(explain(error.as_ref())),
        };
        let check = Check {
            cache_key,
            ended: Instant::now(),
            outcome: outcome.clone(),
        };
        lock(&self.last).insert(key, check);
        outcome
    }

    pub fn forget(&self, key: &Key) {
        lock(&self.last).remove(key);
    }

    async fn call(&self, secret: &Secret) -> anyhow::Result<()> {
        let client = kubeconfig_secret::connect(secret)?;
        Ok(probe::within(self.timeout, probe::authenticate(&client)).await?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn forgetting_an_object_leaves_nothing_of_it() {
        let connectivity = Connectivity::new(Duration::MAX, Duration::MAX);
        let object: StoredCluster =
            serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
        assert!(!connectivity.check(&object, &Secret::default()).await.holds);
        assert_eq!(lock(&connectivity.last).len(), 1);
        connectivity.forget(&Key::of(&object));
        assert!(lock(&connectivity.last).is_empty());
    }
}
