//! What the cluster Secrets' metadata says: when each credential ends, and each member's marks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fleet_client::watch::Store;
use fleet_core::keys::annotation;
use fleet_registry::policy::Follower;
use fleet_registry::watch::{self, SecretEvent};
use fleet_tools::workloads::Marks;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use crate::util::lock;

type Expiries = BTreeMap<String, Timestamp>;

#[derive(Default)]
pub struct Members(Mutex<Store<Member>>);

struct Member {
    expires: Option<Timestamp>,
    marks: Marks,
}

impl Members {
    pub fn start(policy: &Follower) -> Arc<Self> {
        let members = Arc::new(Self::default());
        let (shared, mut events) = (Arc::clone(&members), watch::secrets(policy, read));
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                if let SecretEvent::Changed(event) = event {
                    lock(&shared.0).apply(event);
                }
            }
        });
        members
    }

    pub fn expiries(&self) -> Expiries {
        let members = lock(&self.0);
        let ending = members
            .keys()
            .filter_map(|name| Some((name.clone(), members.get(name)?.expires?)));
        ending.collect()
    }

    /// Nothing while the watch is down, so that a protection that was lifted meanwhile holds nothing.
    pub fn marks(&self, name: &str) -> Option<Marks> {
        let members = lock(&self.0);
        Some(
            members
                .get(name)
                .filter(|_| members.is_current())?
                .marks
                .clone(),
        )
    }
}

fn read(secret: PartialObjectMeta<Secret>) -> Member {
    let expires = secret.annotations().get(annotation::CREDENTIAL_EXPIRES);
    Member {
        expires: expires.and_then(|it| it.parse().ok()),
        marks: Marks::of(secret.annotations()),
    }
}
