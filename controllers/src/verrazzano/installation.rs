//! The `Verrazzano` resource, which describes the installation on a workload cluster.

use fleet_core::foreign;
use kube::api::ApiResource;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::progress::Readiness;
use crate::runtime::CustomObject;

pub type Installation = CustomObject<IgnoredAny, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Status {
    state: Option<String>,
}

impl Installation {
    /// The versions in which it may be served, best first.
    pub fn resources() -> [ApiResource; 2] {
        ["v1beta1", "v1alpha1"].map(|version| {
            foreign::named(
                "install.verrazzano.io",
                version,
                "Verrazzano",
                "verrazzanos",
            )
        })
    }

    pub fn readiness(&self) -> Readiness {
        match self
            .status
            .get()
            .ok()
            .and_then(|status| status.state.as_deref())
        {
            Some("Ready") => Readiness::Ready,
            state => Readiness::Waiting(format!(
                "its state is {}",
                fleet_core::text::shortened(state.unwrap_or("not set"), 100)
            )),
        }
    }
}
