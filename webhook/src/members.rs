//! When the members' credentials end, read from the cluster Secrets' metadata alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fleet_client::watch::Event;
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
pub struct Members(Mutex<Expiries>);

impl Members {
    pub fn start(policy: &Follower) -> Arc<Self> {
        let members = Arc::new(Self::default());
        let (shared, mut events) = (Arc::clone(&members), watch::secrets(policy, expiry));
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                if let SecretEvent::Changed(event) = event {
                    shared.observe(event);
                }
            }
        });
        members
    }

    pub fn expiries(&self) -> Expiries {
        lock(&self.0).clone()
    }

    fn observe(&self, event: Event<(String, Option<Timestamp>)>) {
        let mut expiries = lock(&self.0);
        match event {
            Event::Reset(all) => {
                *expiries = all
                    .into_iter()
                    .filter_map(|(name, at)| Some((name, at?)))
                    .collect();
            }
            Event::Apply((name, Some(at))) => _ = expiries.insert(name, at),
            Event::Apply((name, None)) | Event::Delete((name, _)) => _ = expiries.remove(&name),
            Event::Heartbeat | Event::Failed(_) => {}
        }
    }
}

fn expiry(secret: PartialObjectMeta<Secret>) -> Option<Timestamp> {
    secret
        .annotations()
        .get(annotation::CREDENTIAL_EXPIRES)?
        .parse()
        .ok()
}
