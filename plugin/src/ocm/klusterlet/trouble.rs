//! Why the operator or the agent is not doing its part, in the member's own words.

use anyhow::Result;
use fleet_core::resources;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::{AGENTS, KLUSTERLET, Klusterlet, NAMESPACE};
use crate::condition;

impl Klusterlet {
    pub(super) async fn operator_trouble(&self) -> Option<String> {
        self.deployment_trouble(NAMESPACE, KLUSTERLET).await
    }

    pub async fn agent_trouble(&self) -> Result<Vec<String>> {
        let klusterlet = self.get().await?.map(|found| found.data);
        let klusterlet = klusterlet.unwrap_or_default();
        let telling = [("Applied", "False"), ("HubConnectionDegraded", "True")];
        let mut reasons: Vec<_> = telling
            .into_iter()
            .filter_map(|(kind, bad)| {
                resources::condition(&klusterlet, kind).filter(|found| found["status"] == bad)
            })
            .map(|found| format!("the Klusterlet has {}", condition::describe(found)))
            .collect();
        for name in AGENTS {
            reasons.extend(self.deployment_trouble(&self.agent_namespace, name).await);
        }
        reasons.extend(self.operator_trouble().await);
        Ok(reasons)
    }

    /// Only ever part of an explanation, so what cannot be read is left out.
    async fn deployment_trouble(&self, namespace: &str, name: &str) -> Option<String> {
        let deployment = json!(self.deployments(namespace).get(name).await.ok()?);
        let available = deployment["status"]["availableReplicas"].as_u64();
        if deployment["spec"]["replicas"] == 0 || available.is_some_and(|count| count > 0) {
            return None;
        }
        let app = deployment["spec"]["selector"]["matchLabels"]["app"].as_str();
        let from_pod = self.pod_trouble(namespace, app.unwrap_or(name)).await;
        let why = from_pod.or_else(|| {
            let kinds = ["ReplicaFailure", "Available"].into_iter();
            let mut conditions = kinds.filter_map(|kind| resources::condition(&deployment, kind));
            conditions.next().map(condition::describe)
        });
        let why = why.map(|why| format!(": {why}")).unwrap_or_default();
        Some(format!(
            "deployment/{name} in {namespace} has no available Pod{why}"
        ))
    }

    async fn pod_trouble(&self, namespace: &str, app: &str) -> Option<String> {
        let of_app = ListParams::default().labels(&format!("app={app}"));
        let pods = Api::<Pod>::namespaced(self.member.clone(), namespace);
        pods.list(&of_app).await.ok()?.iter().find_map(|pod| {
            let state = json!(pod);
            let waiting = &state["status"]["containerStatuses"][0]["state"]["waiting"];
            let why = match waiting["reason"].as_str() {
                Some(reason) => {
                    let message = waiting["message"].as_str().unwrap_or("no details");
                    format!("{reason} ({message})")
                }
                None => condition::require(&state, "PodScheduled").err()?,
            };
            Some(format!("pod/{}: {why}", pod.name_any()))
        })
    }
}
