//! A ClusterManager, with all that OCM's operator would make for it.

use anyhow::{Context, Result};
use fleet_tests::objects::text;
use fleet_tests::pki::Authority;
use fleet_tests::{Kind, Kubeconfig, eventually, kinds, unique};
use serde_json::{Value, json};

use super::server::Server;

pub const MANAGER: Kind = Kind("operator.open-cluster-management.io/v1", "ClusterManager");
pub const ANNOTATION: &str = "kcp-integration.open-cluster-management.io/workspace";

pub struct Manager {
    pub name: String,
    pub namespace: String,
    pub ca: Authority,
    pub registration: Server,
    pub work: Server,
    hub: Kubeconfig,
}

impl Manager {
    /// A healthy, hosted one that names `workspace`.
    pub async fn start(hub: &Kubeconfig, workspace: &str) -> Result<Self> {
        let manager = Self::prepare(hub, &unique("kcp"), "Hosted").await?;
        manager.report(&[("Applied", "True")]).await?;
        manager.annotate(Some(workspace)).await?;
        Ok(manager)
    }

    /// One with its CA, Services and servers, but no annotation and no status.
    pub async fn prepare(hub: &Kubeconfig, name: &str, mode: &str) -> Result<Self> {
        let ca = Authority::new(name)?;
        let pair = ca.server(&["127.0.0.1"])?;
        let manager = Self {
            name: name.into(),
            namespace: if mode == "Hosted" {
                name
            } else {
                "open-cluster-management-hub"
            }
            .into(),
            registration: Server::start(&pair)?,
            work: Server::start(&pair)?,
            ca,
            hub: hub.clone(),
        };
        hub.ensure_namespace(&manager.namespace).await?;
        manager.set_ca(&manager.ca.pem()).await?;
        manager
            .set_node_port("registration", manager.registration.port)
            .await?;
        manager.set_node_port("work", manager.work.port).await?;
        let spec = json!({"deployOption": {"mode": mode}});
        hub.create(&json!({"apiVersion": MANAGER.0, "kind": MANAGER.1, "metadata": {"name": name}, "spec": spec})).await?;
        Ok(manager)
    }

    pub async fn object(&self) -> Result<Value> {
        self.hub.get(MANAGER, &self.name).await
    }

    pub async fn annotate(&self, workspace: Option<&str>) -> Result<Value> {
        let patch = json!({"metadata": {"annotations": {ANNOTATION: workspace}}});
        self.hub.patch(MANAGER, &self.name, &patch).await
    }

    /// Replaces its conditions. Each one's message is `about TYPE`.
    pub async fn report(&self, conditions: &[(&str, &str)]) -> Result<Value> {
        let whole = |(kind, status): &(&str, &str)| json!({"type": kind, "status": status, "reason": "Test", "message": format!("about {kind}"), "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let conditions: Vec<_> = conditions.iter().map(whole).collect();
        self.hub
            .patch_status(MANAGER, &self.name, &json!({"conditions": conditions}))
            .await
    }

    /// Deletes it, and waits until it is gone.
    pub async fn delete(&self) -> Result<()> {
        self.hub.delete(MANAGER, &self.name).await?;
        self.hub.gone(MANAGER, &self.name).await
    }

    pub async fn set_ca(&self, pem: &str) -> Result<Value> {
        let metadata = json!({"name": "ca-bundle-configmap", "namespace": self.namespace});
        let data = json!({"ca-bundle.crt": pem});
        self.hub.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})).await
    }

    pub async fn set_node_port(&self, role: &str, port: u16) -> Result<Value> {
        self.set_service(
            role,
            json!({"type": "NodePort", "ports": [{"port": 443, "nodePort": port}]}),
        )
        .await
    }

    /// Makes the Service anew, or with a null `spec` only deletes it.
    pub async fn set_service(&self, role: &str, spec: Value) -> Result<Value> {
        let name = format!("cluster-manager-{role}-webhook");
        let place = format!("{}/{name}", self.namespace);
        if self.hub.find(kinds::SERVICE, &place).await?.is_some() {
            self.hub.delete(kinds::SERVICE, &place).await?;
        }
        if spec.is_null() {
            return Ok(spec);
        }
        let metadata = json!({"name": name, "namespace": self.namespace});
        self.hub
            .create(
                &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
            )
            .await
    }

    pub async fn events(&self) -> Result<Vec<Value>> {
        let mut events = self.hub.list(kinds::EVENT, "default").await?;
        events.retain(|event| event["involvedObject"]["name"] == self.name);
        Ok(events)
    }

    /// Waits for an event with this reason and `words` in its message.
    pub async fn told(&self, reason: &str, words: &str) -> Result<Value> {
        eventually(&format!("the event {reason} with {words:?}"), || async {
            let events = self.events().await?;
            let fits = |event: &&Value| {
                event["reason"] == reason
                    && text(&event["message"]).is_ok_and(|note| note.contains(words))
            };
            let notes = || {
                events
                    .iter()
                    .map(|event| format!("{} {}\n", event["reason"], event["message"]))
                    .collect::<String>()
            };
            events.iter().find(fits).cloned().with_context(notes)
        })
        .await
    }
}
