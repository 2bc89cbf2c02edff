//! Argo CD's clusters, and the names that each goes by.

use fleet_core::{ClusterName, keys, labels::Labels, secret::SecretView};
use fleet_tools::{argocd::secret, copies::cluster_of};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};

use crate::{
    error::{Context, Error},
    registry::Registry,
    rotate::other_writers,
};

/// Field managers that write a Secret once, for a person, and keep no source of it.
const WRITE_ONCE: [&str; 7] = [
    "argocd",
    "argocd-server",
    "argocd-application-controller",
    "kubectl-create",
    "kubectl-edit",
    "kubectl-patch",
    "kubectl-replace",
];
/// Kyverno's field manager does not bear its name.
const KYVERNOS_LABEL: &str = "generate.kyverno.io/policy-name";

/// One of Argo CD's cluster Secrets.
#[derive(Clone)]
pub struct ArgoSecret(pub(crate) Secret);

impl ArgoSecret {
    /// All of those in `namespace`, by name.
    pub async fn list(registry: &Registry, namespace: &str) -> Result<Vec<Self>, Error> {
        let which = ListParams::default().labels(secret::SELECTOR);
        let secrets = Api::<Secret>::namespaced(registry.client.clone(), namespace);
        let list = async { Ok::<_, Error>(secrets.list(&which).await?) };
        let listed = registry.deadline().run(list).await;
        let listed = listed.context(format!("cannot list Argo CD's clusters in {namespace}"))?;
        let mut clusters: Vec<_> = listed.into_iter().map(Self).collect();
        clusters.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(clusters)
    }

    /// Argo CD's name for it, or else its Secret's.
    pub fn name(&self) -> &str {
        secret::text(&self.0, secret::NAME).unwrap_or(SecretView::from(&self.0).name)
    }

    pub fn labels(&self) -> &Labels {
        self.0.labels()
    }

    /// The tool that holds the Secret's credential elsewhere, and would undo each renewal.
    pub fn other_writer(&self) -> Option<String> {
        if self.labels().contains_key(KYVERNOS_LABEL) {
            return Some("Kyverno".into());
        }
        let mut writers = other_writers(&self.0, &[secret::CONFIG]);
        writers.find(|it| it != keys::CONTROLLERS && !WRITE_ONCE.contains(&it.as_str()))
    }

    /// By Argo CD's name for it, its Secret's, or the fleet's.
    pub fn is_called(&self, name: &str) -> bool {
        self.name() == name
            || self.0.name_any() == name
            || self.fleet_name().is_some_and(|own| own.as_str() == name)
    }

    pub(super) fn fleet_name(&self) -> Option<ClusterName> {
        ClusterName::derive(cluster_of(&self.0).unwrap_or(self.name()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_publish_controller_is_not_another_writer() {
        let writer = |manager: &str| {
            let entry = json!({"manager": manager, "fieldsV1": {"f:data": {"f:config": {}}}});
            let secret = json!({"metadata": {"managedFields": [entry]}});
            ArgoSecret(serde_json::from_value(secret).unwrap()).other_writer()
        };
        assert_eq!(writer("Terraform").as_deref(), Some("Terraform"));
        assert_eq!(writer("fleet-controllers"), None);
    }
}
