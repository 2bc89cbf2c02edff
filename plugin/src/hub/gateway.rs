//! KubeVela's cluster gateway, which proxies the hub's users to members with the stored credentials.

use fleet_core::{client, resources};
use kube::{Api, Client, core::DynamicObject};

const API_SERVICE: &str = "v1alpha1.cluster.core.oam.dev";

pub struct Gateway {
    /// Where it runs, and so where it reads cluster Secrets.
    pub namespace: Option<String>,
    hub: Client,
}

impl Gateway {
    pub(super) async fn find(hub: &Client) -> kube::Result<Option<Self>> {
        let resource =
            resources::named("apiregistration.k8s.io", "v1", "APIService", "apiservices");
        let service = super::visible(
            Api::<DynamicObject>::all_with(hub.clone(), &resource)
                .get(API_SERVICE)
                .await,
        )?;
        Ok(service.map(|service| Self {
            namespace: service.data["spec"]["service"]["namespace"]
                .as_str()
                .map(str::to_owned),
            hub: hub.clone(),
        }))
    }

    /// The path on the hub under which `cluster`'s API appears.
    pub fn path(cluster: &str) -> String {
        format!("/apis/cluster.core.oam.dev/v1alpha1/clustergateways/{cluster}/proxy")
    }

    pub fn client(&self, cluster: &str) -> Client {
        client::under_path(&self.hub, Self::path(cluster))
    }
}
