//! An imported Secret keeps its name through a rename, and only its label follows.

use fleet_client::has_code;
use fleet_tools::{
    Cluster,
    argocd::origin::{Origin, belongs_to, was_imported_as},
    copies::cluster_of,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::{
    api::optional,
    error::{Error, Result},
    registry::Registry,
};

/// Fails if an imported Secret of `cluster` still has a former name in its label, since its users do
/// not count as the cluster's until it has followed the rename. A user who may not look is stopped
/// only if the detach `revokes` a token, as that alone would cut them off.
pub async fn require_followed(registry: &Registry, cluster: &Cluster, revokes: bool) -> Result<()> {
    for (namespace, Origin { secret, .. }) in Origin::all(cluster) {
        let secrets = Api::<Secret>::namespaced(registry.client.clone(), &namespace);
        let (read, secret) = (secrets.get(&secret).await, format!("{namespace}/{secret}"));
        let is_forbidden = read.as_ref().is_err_and(|error| has_code(error, 403));
        if is_forbidden && revokes && cluster.former_name().is_some() {
            return Err(Error::ImportUnseen(secret));
        }
        let Some(copy) = optional(read)?.filter(|copy| was_imported_as(copy, cluster)) else {
            continue;
        };
        let Some(other) = cluster_of(&copy).filter(|&name| name != cluster.name()) else {
            continue;
        };
        match registry.cluster(other).await {
            Ok(other) if belongs_to(&copy, &other) => {}
            Ok(_) | Err(Error::NoSuchCluster { .. }) => return Err(Error::ImportBehind(secret)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
