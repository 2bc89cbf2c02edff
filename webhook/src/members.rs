//! When the members' credentials end, read from the cluster Secrets' metadata alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fleet_client::watch::Store;
use fleet_core::keys::annotation;
use fleet_registry::policy::Follower;
use fleet_registry::watch::{self, SecretEvent};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use crate::util::lock;

type Expiries = BTreeMap<String, Timestamp>;

/// When each member's credential ends, for those that do.
#[derive(Default)]
pub struct Members(Mutex<Store<Option<Timestamp>>>);

impl Members {
    pub fn start(policy: &Follower) -> Arc<Self> {
        let members = Arc::new(Self::default());
        let (shared, mut events) = (Arc::clone(&members), watch::secrets(policy, expiry));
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
            .filter_map(|name| Some((name.clone(), (*members.get(name)?)?)));
        ending.collect()
    }
}

fn expiry(secret: PartialObjectMeta<Secret>) -> Option<Timestamp> {
    secret
        .annotations()
        .get(annotation::CREDENTIAL_EXPIRES)?
        .parse()
        .ok()
}
