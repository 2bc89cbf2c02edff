//! A hub that publishes to Argo CD and Flux, with its controller behind a proxy.

use std::ops::Deref;

use anyhow::{Result, ensure};
pub use fleet_tests::fixtures::token_in_copy;
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{
    ControlPlane, Kubeconfig, Pod, Proxy, Shared, base64, crds, eventually, kinds, unbase64,
};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::objects::clear;

pub const ARGOCD: &str = "argocd";
pub const FLUX: &str = "flux-system";
pub const POLICY: &str = "kubectl-fleet-system/fleet-policy";
pub const COPY_OF: &str = "kubectl-fleet.dev/copy-of";
pub const BOTH: &str =
    "publish: [{kind: argocd, namespace: argocd}, {kind: flux, namespace: flux-system}]";

pub struct Rig {
    pub pod: Pod,
    pub proxy: Proxy,
    /// Dropped last, so that the controller has ended before the next test has its turn.
    hub: MutexGuard<'static, ControlPlane>,
}

/// A member that makes tokens.
pub async fn member() -> Result<&'static ControlPlane> {
    static MEMBER: Shared<ControlPlane> = Shared::new();
    let start = async || {
        let builder = ControlPlane::builder("minting");
        builder.controller_manager().start().await
    };
    MEMBER.get(start).await
}

/// An empty fleet with these integrations.
pub async fn rig(integrations: &str) -> Result<Rig> {
    static HUB: Shared<Mutex<ControlPlane>> = Shared::new();
    let hub = HUB.get(async || {
        let hub = ControlPlane::start("publisher").await?;
        hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
        for namespace in [ARGOCD, FLUX] {
            hub.ensure_namespace(namespace).await?;
        }
        install(&hub).await?;
        Ok(Mutex::new(hub))
    });
    let hub = hub.await?.lock().await;
    for namespace in [REGISTRY, ARGOCD, FLUX] {
        clear(&hub, kinds::SECRET, namespace).await?;
    }
    clear(&hub, kinds::LEASE, SYSTEM_NAMESPACE).await?;
    let data = json!({"data": {"policy.yaml": "", "integrations.yaml": integrations}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &data).await?;
    let proxy = Proxy::start(&hub)?;
    // So that a loaded machine does not end a term in the middle of a test.
    let pod = (hub.controllers().through(&proxy))
        .env("FLEET_LEASE_DURATION", "10m")
        .env("FLEET_LEASE_RENEW_DEADLINE", "5m");
    let pod = pod.start().await?;
    Ok(Rig { pod, proxy, hub })
}

pub async fn install(hub: &Kubeconfig) -> Result<()> {
    install_with(hub, "").await
}

/// With `more` flags.
pub async fn install_with(hub: &Kubeconfig, more: &str) -> Result<()> {
    hub.install(&format!("--publish argocd --publish flux {more}"))
        .await?;
    for kind in [kinds::VALIDATING, kinds::MUTATING] {
        hub.delete(kind, "fleet-webhook").await?;
    }
    // They have no server, so they fail each write until the API server has forgotten them.
    let path = format!("/api/v1/namespaces/{REGISTRY}/secrets?dryRun=All");
    let cluster = fixtures::cluster_secret("unhooked", hub)?;
    eventually("the hooks to go", || async {
        hub.request(Method::POST, &path, &cluster).await?.success()
    })
    .await
    .map(drop)
}

pub fn source(cluster: &str) -> String {
    format!("{REGISTRY}/{cluster}")
}

pub fn for_argocd(cluster: &str) -> String {
    format!("{ARGOCD}/fleet-cluster-{cluster}")
}

pub fn for_flux(cluster: &str) -> String {
    format!("{FLUX}/fleet-kubeconfig-{cluster}")
}

pub fn copies(cluster: &str) -> [String; 2] {
    [for_argocd(cluster), for_flux(cluster)]
}

/// One of Argo CD's own cluster Secrets.
pub fn argocds_own(secret: &str, name: &str, server: &str, config: &Value) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret, "namespace": ARGOCD, "labels": labels},
        "stringData": {"name": name, "server": server, "config": config.to_string()},
    })
}

impl Rig {
    /// Stores a cluster at `https://NAME.invalid`, which nothing dials. Its token is `token-NAME`.
    pub async fn store(&self, name: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
        let mut secret = fixtures::cluster_secret(name, self)?;
        secret["data"]["endpoint"] = json!(base64(format!("https://{name}.invalid")));
        secret["data"]["token"] = json!(base64(format!("token-{name}")));
        edit(&mut secret);
        self.create(&secret).await.map(drop)
    }

    pub async fn edit(&self, secret: &str, patch: Value) -> Result<()> {
        self.patch(kinds::SECRET, secret, &patch).await.map(drop)
    }

    pub async fn configure(&self, file: &str, text: &str) -> Result<()> {
        let patch = json!({"data": {file: text}});
        self.patch(kinds::CONFIG_MAP, POLICY, &patch).await?;
        Ok(())
    }

    /// Waits until the Secret is there and `holds`.
    pub async fn until(&self, secret: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let attempt = || async {
            let found = self.get(kinds::SECRET, secret).await?;
            ensure!(holds(&found), "it is {found:#}");
            Ok(found)
        };
        self.pod.until(secret, attempt).await
    }

    pub async fn present(&self, secret: &str) -> Result<Value> {
        self.until(secret, |_| true).await
    }

    pub async fn holding(&self, copy: &str, token: &str) -> Result<Value> {
        let holds = |found: &Value| token_in_copy(found).is_ok_and(|held| held == token);
        self.until(copy, holds).await
    }

    pub async fn stored_token(&self, cluster: &str) -> Result<String> {
        unbase64(&self.get(kinds::SECRET, &source(cluster)).await?["data"]["token"])
    }

    /// Waits for the sum of the series of `fleet_publish_NAME` that have these labels.
    pub async fn gauge(&self, name: &str, labels: &[&str], wanted: u32) -> Result<()> {
        let name = format!("fleet_publish_{name}");
        let attempt = || async {
            let value = self.pod.metric(&name, labels).await?;
            ensure!(value == f64::from(wanted), "it is {value}");
            Ok(())
        };
        let what = format!("{name}{labels:?} to be {wanted}");
        self.pod.until(&what, attempt).await
    }

    /// Waits until the controller has seen so many copies, and has nothing left to do.
    pub async fn at_rest(&self, copies: u32) -> Result<()> {
        self.gauge("copies", &[], copies).await?;
        self.gauge("pending", &[], 0).await
    }

    /// The controller's writes of Secrets since the proxy last forgot.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.proxy.writes().into_iter();
        let writes = writes.filter(|write| write.path.contains("/secrets"));
        writes
            .map(|it| format!("{} {}", it.method, it.path))
            .collect()
    }

    pub async fn restart_controller(&self) -> Result<()> {
        self.pod.stop().await?;
        self.pod.restart().await
    }
}

impl Deref for Rig {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.hub
    }
}
