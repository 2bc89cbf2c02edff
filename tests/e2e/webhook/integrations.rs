//! Argo CD's and Flux's Secrets and objects, under the rights that `install` derives.

mod argocd;
mod copies;
mod real_argocd;
mod removal;
mod selector;

use anyhow::Result;
use fleet_tests::fixtures::argocd::{application_set, cluster_secret, generated};
use fleet_tests::web::Reply;
use fleet_tests::{
    ControlPlane, Kubeconfig, Pod, Shared, base64, crds, eventually, fixtures, kinds, scratch,
    unique,
};
use http::Method;
use serde_json::{Value, json};

const GUARDED: &str = "argocd";
/// Guarded too, until one test deletes it.
const DOOMED: &str = "doomed";
const PUBLISHED: &str = "published";
const FLUX: &str = "flux-system";
const LEAVE: &str = "kubectl-fleet.dev/leave";

const INTEGRATIONS: &str = "
guard:
  - {kind: argocd, namespace: argocd}
  - {kind: argocd, namespace: doomed}
publish:
  - {kind: argocd, namespace: published, selector: argocd=yes}
  - {kind: flux, namespace: flux-system, selector: flux=yes}
";

struct Integrated {
    hub: ControlPlane,
    webhook: Pod,
    _controllers: Pod,
}

/// No Argo CD runs here, so each test makes the Applications that it would generate.
async fn integrated() -> Result<&'static Integrated> {
    static HUB: Shared<Integrated> = Shared::new();
    HUB.get(async || {
        let hub = ControlPlane::start("integrated").await?;
        hub.install_crds(&[crds::ARGOCD, crds::FLUX, &[crds::APPLICATIONS]].concat())
            .await?;
        for namespace in [GUARDED, DOOMED, PUBLISHED, FLUX] {
            hub.ensure_namespace(namespace).await?;
        }
        let file = scratch::file("integrations.yaml", INTEGRATIONS)?;
        hub.install(&format!("--integrations {}", file.display()))
            .await?;
        let (webhook, _controllers) =
            tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
        Ok(Integrated {
            hub,
            webhook,
            _controllers,
        })
    })
    .await
}

/// A cluster as Argo CD knows it. Nothing dials its server.
struct Known {
    name: String,
    server: String,
    namespace: &'static str,
    /// `NAMESPACE/NAME`
    secret: String,
}

impl Known {
    fn new(namespace: &'static str, prefix: &str) -> Self {
        let name = unique("cluster");
        Self {
            server: format!("https://{name}.invalid:443"),
            secret: format!("{namespace}/{prefix}{name}"),
            name,
            namespace,
        }
    }

    /// One of Argo CD's own, with the label `env=NAME`.
    async fn own(hub: &Kubeconfig, namespace: &'static str) -> Result<Self> {
        let known = Self::new(namespace, "cluster-");
        hub.create(&known.manifest(hub)?).await?;
        Ok(known)
    }

    fn manifest(&self, hub: &Kubeconfig) -> Result<Value> {
        let mut secret = cluster_secret(self.namespace, &self.name, hub)?;
        secret["data"]["server"] = json!(base64(&self.server));
        secret["metadata"]["labels"]["env"] = json!(self.name);
        Ok(secret)
    }

    /// One of ours with the label `env=NAME`, once it is published to both tools.
    async fn published(hub: &Kubeconfig) -> Result<Self> {
        let known = Self::new(PUBLISHED, "fleet-cluster-");
        let mut secret = fixtures::cluster_secret(&known.name, hub)?;
        secret["data"]["endpoint"] = json!(base64(&known.server));
        for (key, value) in [("argocd", "yes"), ("flux", "yes"), ("env", &known.name)] {
            secret["metadata"]["labels"][key] = json!(value);
        }
        hub.create(&secret).await?;
        for copy in [&known.secret, &known.flux_copy()] {
            eventually("the copy", || hub.get(kinds::SECRET, copy)).await?;
        }
        Ok(known)
    }

    fn flux_copy(&self) -> String {
        format!("{FLUX}/fleet-kubeconfig-{}", self.name)
    }

    /// An ApplicationSet that selects it by `env`, and its Application. Gives `NAMESPACE/NAME`.
    async fn select(&self, hub: &Kubeconfig) -> Result<String> {
        let set = application_set(self.namespace, &self.name, json!({"env": self.name}));
        hub.create(&generated(
            &hub.create(&set).await?,
            &self.name,
            &self.server,
        ))
        .await?;
        Ok(format!("{}/{}", self.namespace, self.name))
    }
}

/// Asks to patch the Secret, or with `null` to delete it, as a dry run.
async fn attempt(hub: &Kubeconfig, secret: &str, patch: Value) -> Result<Reply> {
    let path = format!("{}?dryRun=All", hub.locate(kinds::SECRET, secret).await?);
    let method = if patch.is_null() {
        Method::DELETE
    } else {
        Method::PATCH
    };
    hub.request(method, &path, &patch).await
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn data(key: &str, value: &str) -> Value {
    json!({"data": {key: base64(value)}})
}
