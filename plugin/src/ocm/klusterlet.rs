//! The Klusterlet, from which OCM's operator makes a member's agent.

use anyhow::{Context, Result};
use fleet_client::found;
use fleet_core::{
    foreign::{ConditionsStatus, Guarded},
    foreign_resource,
};
use kube::{Api, Client, api::ObjectMeta};
use serde::Deserialize;

use super::names::{AGENT_NAMESPACE, KLUSTERLET};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Klusterlet {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Guarded<ConditionsStatus>,
}

foreign_resource!(
    Klusterlet,
    "operator.open-cluster-management.io",
    "v1",
    "klusterlets",
    ClusterResourceScope
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub cluster_name: Option<String>,
    /// The agent's image in Singleton mode.
    pub image_pull_spec: String,
    pub registration_image_pull_spec: String,
    namespace: String,
    deploy_option: DeployOption,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DeployOption {
    mode: String,
}

impl Klusterlet {
    /// The member's Klusterlet of the usual name.
    pub async fn on(member: &Client) -> Result<Option<Self>> {
        found(Api::all(member.clone()).get(KLUSTERLET).await).context("cannot read the Klusterlet")
    }

    pub fn is_singleton(&self) -> bool {
        self.spec.deploy_option.mode == "Singleton"
    }

    /// Where its agent runs. A hosted one's `spec.namespace` is on another cluster.
    pub fn agent_namespace(&self) -> &str {
        let chosen = match self.spec.deploy_option.mode.as_str() {
            "Hosted" | "SingletonHosted" => self.metadata.name.as_deref().unwrap_or_default(),
            _ => &self.spec.namespace,
        };
        if chosen.is_empty() {
            AGENT_NAMESPACE
        } else {
            chosen
        }
    }
}
