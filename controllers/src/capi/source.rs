//! The Cluster that a member is joined for.

use std::fmt;

use anyhow::{Context as _, Result};
use fleet_client::{found, within};
use fleet_core::labels::Labels;
use fleet_core::login::Access;
use fleet_core::name::is_dns_subdomain;
use fleet_tools::capi;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use crate::hub::{Hub, TIMEOUT};
use crate::kubeconfig_secret;

/// It is written as the value of `joined-from`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub namespace: String,
    pub name: String,
}

impl Source {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, name) = text.strip_prefix("capi/")?.split_once('/')?;
        is_dns_subdomain(name).then(|| Self::new(namespace, name))
    }

    /// Cluster API's administrator, if the kubeconfig's Secret exists.
    pub async fn kubeconfig(&self, hub: &Hub) -> Result<Option<Access>> {
        let secrets = Api::<Secret>::namespaced(hub.context.client.clone(), &self.namespace);
        let name = capi::kubeconfig_secret(&self.name);
        let read = async { anyhow::Ok(found(within(TIMEOUT, secrets.get(&name)).await?)?) };
        let secret = read
            .await
            .with_context(|| format!("cannot read Secret {name}"))?;
        secret.as_ref().map(kubeconfig_secret::access).transpose()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "capi/{}/{}", self.namespace, self.name)
    }
}

/// What matters of a Cluster, whose status changes all the time.
#[derive(Clone, PartialEq)]
pub struct Facts {
    pub uid: String,
    pub labels: Labels,
    /// Its control plane has come up, and it is neither paused, as for a move, nor being deleted.
    pub is_in_service: bool,
    /// Cluster API deletes no paused Cluster, so one that goes while paused has been moved.
    pub is_paused: bool,
}

impl Facts {
    pub fn of(cluster: &crate::runtime::CapiCluster) -> Self {
        Self {
            uid: cluster.uid().unwrap_or_default(),
            labels: cluster.labels().clone(),
            is_in_service: capi::has_api_server(&cluster.status)
                && !capi::is_paused(&cluster.spec, &cluster.metadata)
                && cluster.metadata.deletion_timestamp.is_none(),
            is_paused: capi::is_paused(&cluster.spec, &cluster.metadata),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cluster_is_in_service_once_its_api_server_has_come_up() {
        let condition = |status| json!([{"type": "ControlPlaneInitialized", "status": status}]);
        for (status, is_in_service) in [
            (
                json!({"controlPlaneReady": false, "conditions": condition("True")}),
                true,
            ),
            (
                json!({"initialization": {}, "conditions": condition("True")}),
                true,
            ),
            (
                json!({"controlPlaneReady": true, "conditions": "garbled"}),
                true,
            ),
            (json!({"conditions": condition("False")}), false),
        ] {
            let cluster = from_value(json!({"metadata": {}, "status": status})).unwrap();
            assert_eq!(Facts::of(&cluster).is_in_service, is_in_service, "{status}");
        }
    }
}
