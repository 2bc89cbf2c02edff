//! KubeVela's cluster gateway, which proxies the hub's users to members with the stored credentials.

use fleet_core::{Credential, foreign_resource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Client};
use serde::Deserialize;

use crate::api::optional;

const API_SERVICE: &str = "v1alpha1.cluster.core.oam.dev";

pub struct Gateway {
    /// Where it runs, and so where it reads cluster Secrets.
    pub namespace: Option<String>,
    hub: Client,
}

#[derive(Clone, Debug, Deserialize)]
struct APIService {
    metadata: ObjectMeta,
    spec: Spec,
}

foreign_resource!(
    APIService,
    "apiregistration.k8s.io",
    "v1",
    "apiservices",
    ClusterResourceScope
);

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    service: Option<ServiceReference>,
}

#[derive(Clone, Debug, Deserialize)]
struct ServiceReference {
    namespace: Option<String>,
}

impl Gateway {
    pub(crate) async fn find(hub: &Client) -> kube::Result<Option<Self>> {
        let found = optional(Api::<APIService>::all(hub.clone()).get(API_SERVICE).await)?;
        Ok(found.map(|found| Self {
            namespace: found.spec.service.and_then(|service| service.namespace),
            hub: hub.clone(),
        }))
    }

    /// The path on the hub under which `cluster`'s API appears.
    pub fn path(cluster: &str) -> String {
        format!("/apis/cluster.core.oam.dev/v1alpha1/clustergateways/{cluster}/proxy")
    }

    /// `stored` is the cluster's credential, which is kept out of the answers.
    pub fn client(&self, cluster: &str, stored: Option<&Credential>) -> Client {
        fleet_client::untrusted(
            &fleet_client::under_path(&self.hub, Self::path(cluster)),
            stored,
        )
    }
}
