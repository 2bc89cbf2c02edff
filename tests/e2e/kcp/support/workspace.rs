//! A workspace as its administrator sees it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fleet_tests::objects::{items, text};
use fleet_tests::{Kind, Kubeconfig, eventually, kinds};
use serde_json::{Value, json};

pub const WORKSPACE: Kind = Kind("tenancy.kcp.io/v1alpha1", "Workspace");
pub const OLD_WORKSPACE: Kind = Kind("tenancy.kcp.dev/v1alpha1", "ClusterWorkspace");

pub const BINDING_VALIDATOR: &str =
    "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io";
pub const CLUSTER_MUTATOR: &str =
    "managedclustermutators.admission.cluster.open-cluster-management.io";
pub const CLUSTER_VALIDATOR: &str =
    "managedclustervalidators.admission.cluster.open-cluster-management.io";
pub const WORK_VALIDATOR: &str = "manifestworkvalidators.admission.work.open-cluster-management.io";

/// What the manual says the controller needs in kcp, and so all that it gets here.
pub fn rights() -> Value {
    json!([
        {
            "apiGroups": ["admissionregistration.k8s.io"],
            "resources": ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"],
            "verbs": ["get", "list", "watch", "create", "update", "delete"],
        },
        {"apiGroups": ["tenancy.kcp.io", "tenancy.kcp.dev"], "resources": ["workspaces", "clusterworkspaces"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": ["tenancy.kcp.io", "tenancy.kcp.dev"], "resources": ["workspaces/status", "clusterworkspaces/status"], "verbs": ["patch"]},
        {"nonResourceURLs": ["/"], "verbs": ["access"]},
    ])
}

/// It dereferences to a kubeconfig that points into it.
pub struct Workspace {
    pub path: String,
    pub name: String,
    pub kind: Kind<'static>,
    pub parent: Kubeconfig,
    pub admin: Kubeconfig,
}

impl std::ops::Deref for Workspace {
    type Target = Kubeconfig;

    fn deref(&self) -> &Kubeconfig {
        &self.admin
    }
}

impl Workspace {
    /// As the annotation names it.
    pub fn relative(&self) -> &str {
        self.path.trim_start_matches("root:")
    }

    pub async fn object(&self) -> Result<Value> {
        self.parent.get(self.kind, &self.name).await
    }

    /// Our condition on its object, or null.
    pub async fn condition(&self) -> Result<Value> {
        let object = self.object().await?;
        let ours = items(&object["status"]["conditions"])
            .find(|found| found["type"] == "ClusterManagerApplied");
        Ok(ours.cloned().unwrap_or_default())
    }

    /// Waits for the condition to be True, and returns it.
    pub async fn applied(&self) -> Result<Value> {
        self.reports("True", "ClusterManagerApplied", "").await
    }

    /// Waits for the condition to be False with this reason and `words` in its message.
    pub async fn blocked(&self, reason: &str, words: &str) -> Result<Value> {
        self.reports("False", reason, words).await
    }

    async fn reports(&self, status: &str, reason: &str, words: &str) -> Result<Value> {
        eventually(
            &format!("{reason} and {words:?} on {}", self.path),
            || async {
                let found = self.condition().await?;
                ensure!(
                    found["status"] == status
                        && found["reason"] == reason
                        && text(&found["message"])?.contains(words),
                    found
                );
                Ok(found)
            },
        )
        .await
    }

    /// Every webhook configuration in it, by name.
    pub async fn configurations(&self) -> Result<BTreeMap<String, Value>> {
        let mut all = BTreeMap::new();
        for kind in [kinds::VALIDATING, kinds::MUTATING] {
            for configuration in self.list(kind, "").await? {
                all.insert(
                    text(&configuration["metadata"]["name"])?.to_owned(),
                    configuration,
                );
            }
        }
        Ok(all)
    }

    /// Waits until it has four configurations whose webhooks all satisfy `wanted`.
    pub async fn has_webhooks(&self, wanted: impl Fn(&Value) -> bool) -> Result<()> {
        eventually("the webhooks", || async {
            let all = self.configurations().await?;
            ensure!(
                all.len() == 4 && all.values().all(|found| wanted(&found["webhooks"][0])),
                json!(all)
            );
            Ok(())
        })
        .await
    }

    /// Waits until the condition is gone and the only configurations are `others`.
    pub async fn is_left_with(&self, others: &[&str]) -> Result<()> {
        eventually("the clean-up", || async {
            let names: Vec<_> = self.configurations().await?.into_keys().collect();
            ensure!(names == others, "it has {names:?}");
            self.condition()
                .await?
                .is_null()
                .then_some(())
                .context("the condition is there")
        })
        .await
    }

    /// Creates a configuration of someone else's, which selects nothing.
    pub async fn add_foreign(&self, name: &str) -> Result<Value> {
        self.create(&json!({"apiVersion": kinds::VALIDATING.0, "kind": kinds::VALIDATING.1, "metadata": {"name": name}})).await
    }
}
