//! What a member already has of OCM, and for whom.

use anyhow::{Context, Result};
use fleet_client::found;
use fleet_core::{Endpoint, Server, Trust, secret::SecretView};
use k8s_openapi::api::{core::v1::Secret, rbac::v1::ClusterRole};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::{Value, json};

use super::{
    address, bootstrap,
    klusterlet::Klusterlet,
    names::{AGENT_NAMESPACE, KLUSTERLET},
};
use crate::hub::Hub;

const CLUSTER_ANNOTATION: &str = "kubectl-fleet.dev/cluster-name";
const HUB_ANNOTATION: &str = "kubectl-fleet.dev/hub-id";

#[derive(Default)]
pub struct Installed {
    pub klusterlet: Option<Klusterlet>,
    /// The name under which the member joined, or began to.
    pub cluster: Option<String>,
    /// Where its agent calls the hub.
    pub server: Option<Server>,
    /// Another Klusterlet whose agent has the same namespace, and so the same Secrets.
    pub rival: Option<String>,
    hub_id: Option<String>,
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
        let all = found(
            Api::<Klusterlet>::all(member.clone())
                .list(&ListParams::default())
                .await,
        )?;
        let (mut named, others): (Vec<_>, Vec<_>) =
            (all.into_iter().flatten()).partition(|one| one.name_any() == KLUSTERLET);
        let klusterlet = named.pop();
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
            Some(found) => found.spec.cluster_name.clone(),
            None => mark(CLUSTER_ANNOTATION),
        };
        let mut installed = Self {
            hub_id: mark(HUB_ANNOTATION),
            klusterlet,
            cluster,
            ..Self::default()
        };
        installed.rival = (others.iter())
            .find(|other| other.agent_namespace() == installed.agent_namespace())
            .map(ResourceExt::name_any);

        let secrets = Api::<Secret>::namespaced(member.clone(), installed.agent_namespace());
        let secret = found(secrets.get("bootstrap-hub-kubeconfig").await)?;
        let kubeconfig = (secret.as_ref())
            .and_then(|secret| str::from_utf8(SecretView::from(secret).value("kubeconfig")?).ok());
        if let Some(kubeconfig) = kubeconfig {
            installed.server = address::parse(kubeconfig, &Trust::SystemRoots).ok();
            // Replacing that Secret moves an agent to another hub, and leaves our annotations.
            if installed.klusterlet.is_some() && !bootstrap::is_from_a_join(kubeconfig) {
                installed.hub_id = None;
            }
        }
        Ok(installed)
    }

    pub fn agent_namespace(&self) -> &str {
        self.klusterlet
            .as_ref()
            .map_or(AGENT_NAMESPACE, Klusterlet::agent_namespace)
    }

    /// Whether there is a Klusterlet that is not being deleted.
    pub fn is_live(&self) -> bool {
        (self.klusterlet.iter()).any(|found| found.metadata.deletion_timestamp.is_none())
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
