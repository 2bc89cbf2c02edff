//! Beside Argo CD's and Flux's own controllers.

mod argocd;
mod flux;
mod selector;

use anyhow::{Result, ensure};
use fleet_tests::{ControlPlane, Kubeconfig, eventually, kinds};
use serde_json::Value;

/// A member that has joined under `name`, with the label `env=prod`.
async fn join(hub: &Kubeconfig, name: &str) -> Result<ControlPlane> {
    let member = ControlPlane::builder(name)
        .controller_manager()
        .start()
        .await?;
    let join = format!("join {member} --name {name} --service-account --labels env=prod");
    hub.fleet(join).ok().await?;
    Ok(member)
}

/// Waits for the ConfigMap that stands for a workload.
async fn workload(member: &Kubeconfig, name: &str) -> Result<Value> {
    let name = format!("default/{name}");
    eventually("the workload", || member.get(kinds::CONFIG_MAP, &name)).await
}

async fn require_untouched(member: &Kubeconfig, name: &str, before: &Value) -> Result<()> {
    let now = member
        .get(kinds::CONFIG_MAP, &format!("default/{name}"))
        .await?;
    ensure!(now == *before, "it has become {now}");
    Ok(())
}

async fn require_gone(member: &Kubeconfig, name: &str) -> Result<()> {
    ensure!(
        member
            .find(kinds::CONFIG_MAP, &format!("default/{name}"))
            .await?
            .is_none()
    );
    Ok(())
}
