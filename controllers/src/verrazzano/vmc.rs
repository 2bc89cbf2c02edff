//! The VerrazzanoManagedCluster (VMC): the hub's record of a workload cluster.

use fleet_core::foreign::{Conditions, Crd};
use kube::ResourceExt;
use serde::Deserialize;

use super::progress::Readiness;
use crate::runtime::CustomObject;

pub const MANAGED_CLUSTERS: Crd = Crd {
    group: "clusters.verrazzano.io",
    plural: "verrazzanomanagedclusters",
    kind: "VerrazzanoManagedCluster",
    versions: &["v1alpha1"],
};

/// With the value `verrazzano`, makes Verrazzano wait for a cluster id instead of registering the
/// cluster with Rancher, and withhold `Ready` meanwhile. We leave Rancher to it, so never set this.
const CREATED_BY: &str = "app.kubernetes.io/created-by";

pub type Vmc = CustomObject<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    ca_secret: Option<String>,
    managed_cluster_manifest_secret: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Conditions,
}

impl Vmc {
    pub fn ca_secret(&self) -> Option<&str> {
        let name = self.spec.get().ok()?.ca_secret.as_deref();
        name.filter(|name| !name.is_empty())
    }

    /// Whether the hub's Verrazzano has done its part.
    pub fn readiness(&self) -> Readiness {
        let conditions = match self.status.get() {
            Ok(status) => &status.conditions,
            Err(why) => return Readiness::Waiting(format!("its status cannot be read: {why}")),
        };
        let why = match conditions.get("Ready") {
            Some(ready) if ready.is_true() => return Readiness::Ready,
            Some(ready) => ready.message.as_deref().unwrap_or("it is not Ready"),
            None if self.waits_for_rancher() => return Readiness::Ready,
            None => "Verrazzano has not processed it yet",
        };
        Readiness::Waiting(why.to_owned())
    }

    /// A VMC that was handed over to us can have the label, and then `Ready` may never come.
    fn waits_for_rancher(&self) -> bool {
        let has_manifest = |spec: &Spec| spec.managed_cluster_manifest_secret.is_some();
        self.labels()
            .get(CREATED_BY)
            .is_some_and(|creator| creator == "verrazzano")
            && self.spec.get().is_ok_and(has_manifest)
    }
}
