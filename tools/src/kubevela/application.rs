//! KubeVela's Application.

use fleet_core::foreign_resource;
use kube_core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Deserialize)]
pub struct Application {
    metadata: ObjectMeta,
    /// A policy's properties have no schema, so `crate::usage` reads them as JSON.
    #[serde(flatten)]
    pub body: Value,
}

foreign_resource!(
    Application,
    "core.oam.dev",
    "v1beta1",
    "applications",
    NamespaceResourceScope
);
