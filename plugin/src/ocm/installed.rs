//! What a member already has of OCM, and for whom.

use anyhow::{Context, Result};
use fleet_core::{Endpoint, Server, Trust, client::found, resources, secret::SecretView};
use k8s_openapi::api::{core::v1::Secret, rbac::v1::ClusterRole};
use kube::{Api, Client, ResourceExt, core::DynamicObject};
use serde_json::{Value, json};

use super::address;
use crate::hub::Hub;

/// The name of the Klusterlet, and of each part of the operator.
pub const KLUSTERLET: &str = "klusterlet";
const AGENT_NAMESPACE: &str = "open-cluster-management-agent";
const CLUSTER_ANNOTATION: &str = "kubectl-fleet.dev/cluster-name";
const HUB_ANNOTATION: &str = "kubectl-fleet.dev/hub-id";

#[derive(Default)]
pub struct Installed {
    pub klusterlet: Option<DynamicObject>,
    /// The name under which the member joined, or began to.
    pub cluster: Option<String>,
    /// Where its agent calls the hub.
    pub server: Option<Server>,
    hub_id: Option<String>,
}

pub fn klusterlets(member: &Client) -> Api<DynamicObject> {
    let resource = resources::named(
        "operator.open-cluster-management.io",
        "v1",
        "Klusterlet",
        "klusterlets",
    );
    Api::all_with(member.clone(), &resource)
}

/// The annotations by which [`Installed`] knows whose an installation is.
pub fn marks(cluster: &str, hub_id: Option<&str>) -> Value {
    json!({CLUSTER_ANNOTATION: cluster, HUB_ANNOTATION: hub_id.unwrap_or_default()})
}

impl Installed {
    pub async fn on(member: &Client) -> Result<Self> {
        Self::read(member)
            .await
            .context("cannot see what the member has of OCM")
    }

    async fn read(member: &Client) -> kube::Result<Self> {
        let klusterlet = found(klusterlets(member).get(KLUSTERLET).await)?;
        let marks = match &klusterlet {
            Some(klusterlet) => Some(klusterlet.annotations().clone()),
            None => found(
                Api::<ClusterRole>::all(member.clone())
                    .get(KLUSTERLET)
                    .await,
            )?
            .and_then(|role| role.metadata.annotations),
        };
        let mark = |key| marks.as_ref()?.get(key).filter(|v| !v.is_empty()).cloned();
        let cluster = match &klusterlet {
            Some(found) => found.data["spec"]["clusterName"].as_str().map(Into::into),
            None => mark(CLUSTER_ANNOTATION),
        };
        let mut installed = Self {
            hub_id: mark(HUB_ANNOTATION),
            klusterlet,
            cluster,
            server: None,
        };
        let secrets = Api::<Secret>::namespaced(member.clone(), installed.agent_namespace());
        installed.server =
            found(secrets.get("bootstrap-hub-kubeconfig").await)?.and_then(|secret| {
                let kubeconfig = SecretView::from(&secret).value("kubeconfig")?;
                address::parse(str::from_utf8(kubeconfig).ok()?, &Trust::SystemRoots).ok()
            });
        Ok(installed)
    }

    pub fn agent_namespace(&self) -> &str {
        let klusterlet = self.klusterlet.as_ref();
        let chosen = klusterlet.and_then(|found| found.data["spec"]["namespace"].as_str());
        chosen
            .filter(|name| !name.is_empty())
            .unwrap_or(AGENT_NAMESPACE)
    }

    /// Whether it was installed for this hub, or `None` if nothing shows. Ids decide where both
    /// sides have one; other clients record none, so otherwise the address does. `also` is one
    /// more address that the hub goes by.
    pub async fn is_for(&self, hub: &Hub<'_>, also: Option<&Endpoint>) -> Result<Option<bool>> {
        Ok(match (&self.hub_id, hub.id().await?, &self.server) {
            (Some(recorded), Some(id), _) => Some(recorded == id),
            (_, _, Some(server)) if also == Some(&server.endpoint) => Some(true),
            (_, _, Some(server)) => Some(address::is_hubs(hub, &server.endpoint).await?),
            _ => None,
        })
    }

    pub fn is_named(&self, cluster: &str) -> bool {
        self.cluster.as_deref() == Some(cluster)
    }

    /// `"NAME" of the hub at ADDRESS`.
    pub fn describe(&self) -> String {
        let name = self.cluster.as_deref().unwrap_or_default();
        match &self.server {
            Some(server) => format!("\"{name}\" of the hub at {}", server.endpoint),
            None => format!("\"{name}\""),
        }
    }
}
