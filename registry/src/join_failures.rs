//! The Clusters that the `capi` controller cannot join. Nothing is written to a Cluster and its
//! Events expire, so the leader lists them on the Lease that it renews anyway.

use std::collections::BTreeMap;

use fleet_core::keys::annotation::JOIN_FAILURES;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

/// The Lease is written every few seconds, so it has to stay small.
const MOST_LISTED: usize = 50;

/// The reason of each one's Event, by `NAMESPACE/NAME`.
#[derive(Default)]
pub struct JoinFailures(pub BTreeMap<String, String>);

impl JoinFailures {
    pub fn of(lease: &Lease) -> Self {
        let listed = lease.annotations().get(JOIN_FAILURES);
        Self((listed.and_then(|text| serde_json::from_str(text).ok())).unwrap_or_default())
    }

    pub fn store(&self, lease: &mut Lease) {
        let listed = BTreeMap::from_iter(self.0.iter().take(MOST_LISTED));
        let annotations = lease.annotations_mut();
        annotations.remove(JOIN_FAILURES);
        if !listed.is_empty() {
            annotations.insert(JOIN_FAILURES.into(), serde_json::json!(listed).to_string());
        }
    }
}
