//! What the hub's validating configuration sends to the webhook.

use fleet_core::keys;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingWebhook, ValidatingWebhookConfiguration,
};
use kube::{Api, Client};

use crate::{
    api::optional,
    error::{Context, Result},
};

/// Empty where the webhook is not installed.
pub struct Hooks(Vec<ValidatingWebhook>);

impl Hooks {
    /// The hook that selects every cluster Secret.
    pub const CLUSTERS: &str = "clusters.kubectl-fleet.dev";
    /// The hook that selects the deletions which can remove workloads.
    pub const WORKLOADS: &str = "workloads.kubectl-fleet.dev";
    /// The hook that keeps new Argo CD Applications off a cluster while it is drained.
    pub const DRAINING: &str = "draining.kubectl-fleet.dev";

    pub async fn read(hub: &Client) -> Result<Self> {
        let configurations = Api::<ValidatingWebhookConfiguration>::all(hub.clone());
        let found = optional(configurations.get(keys::WEBHOOK).await)
            .context("cannot read the webhook's configuration")?;
        Ok(Self(
            found.and_then(|found| found.webhooks).unwrap_or_default(),
        ))
    }

    pub fn are_installed(&self) -> bool {
        !self.0.is_empty()
    }

    /// The namespace whose Secrets are sent to the webhook.
    pub fn namespace(&self) -> Option<&str> {
        self.0.iter().find_map(selected_namespace)
    }

    /// Whether no cluster in `namespace` can be deleted without the webhook's answer.
    pub fn fail_closed_in(&self, namespace: &str) -> bool {
        self.get(Self::CLUSTERS).is_some_and(|hook| {
            let rules = hook.rules.iter().flatten();
            let mut operations = rules.flat_map(|rule| rule.operations.iter().flatten());
            let labels = hook
                .object_selector
                .as_ref()
                .and_then(|selector| selector.match_labels.as_ref());
            selected_namespace(hook) == Some(namespace)
                && hook.failure_policy.as_deref() != Some("Ignore")
                && operations.any(|operation| operation == "DELETE" || operation == "*")
                && labels.is_none_or(|required| required.is_empty())
        })
    }

    pub fn get(&self, name: &str) -> Option<&ValidatingWebhook> {
        self.0.iter().find(|hook| hook.name == name)
    }
}

fn selected_namespace(hook: &ValidatingWebhook) -> Option<&str> {
    let rules = hook.rules.iter().flatten();
    let guards_secrets = rules
        .flat_map(|rule| rule.resources.iter().flatten())
        .any(|resource| resource == "secrets");
    let selector = hook
        .namespace_selector
        .as_ref()
        .filter(|_| guards_secrets)?;
    let name = selector
        .match_labels
        .as_ref()?
        .get("kubernetes.io/metadata.name")?;
    Some(name)
}
