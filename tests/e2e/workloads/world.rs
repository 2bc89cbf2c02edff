//! A hub with every tool's CRDs. No tool runs, so a test takes their finalizers off by itself.

use anyhow::{Context, Result, bail, ensure};
use fleet_tests::fixtures::{self, argocd, flux};
use fleet_tests::objects::text;
use fleet_tests::web::Reply;
use fleet_tests::{
    ControlPlane, Kind, Kubeconfig, Pod, Shared, base64, crds, eventually, kinds, scratch, unique,
};
use http::Method;
use serde_json::{Value, json};

pub const GUARDED: &str = "guarded";
pub const ARGOCD: &str = "argocd";
pub const FLUX: &str = "flux-system";
pub const ALLOW_DELETE: &str = "kubectl-fleet.dev/allow-delete";
pub const FLUX_FINALIZER: &str = "finalizers.fluxcd.io";
pub const CAPI_CLUSTER: Kind = Kind("cluster.x-k8s.io/v1beta2", "Cluster");
pub const HELD: &str = "would remove workloads";

const INTEGRATIONS: &str = "
guard:
  - {kind: workloads}
  - {kind: argocd, namespace: guarded}
publish:
  - {kind: argocd, namespace: argocd}
  - {kind: flux, namespace: flux-system}
";

pub struct World {
    pub hub: ControlPlane,
    pub webhook: Pod,
    _controllers: Pod,
}

pub async fn bare_hub() -> Result<ControlPlane> {
    let hub = ControlPlane::builder("hub")
        .controller_manager()
        .start()
        .await?;
    let all = [
        crds::ARGOCD,
        crds::FLUX,
        crds::KUBEVELA,
        crds::OCM,
        &["clusters.cluster.x-k8s.io"],
    ];
    hub.install_crds(&all.concat()).await?;
    hub.restart_controller_manager()?;
    for namespace in [GUARDED, ARGOCD, FLUX] {
        hub.ensure_namespace(namespace).await?;
    }
    Ok(hub)
}

pub async fn install(hub: &Kubeconfig) -> Result<()> {
    let file = scratch::file("integrations.yaml", INTEGRATIONS)?;
    hub.install(&format!("--integrations {}", file.display()))
        .await
}

impl World {
    pub async fn on(hub: ControlPlane) -> Result<Self> {
        install(&hub).await?;
        let (webhook, _controllers) =
            tokio::try_join!(hub.webhook().start(), hub.controllers().start())?;
        Ok(Self {
            hub,
            webhook,
            _controllers,
        })
    }
}

pub async fn world() -> Result<&'static World> {
    static WORLD: Shared<World> = Shared::new();
    WORLD.get(async || World::on(bare_hub().await?).await).await
}

pub fn server_of(cluster: &str) -> String {
    format!("https://{cluster}.invalid:443")
}

/// A cluster with the label `env=NAME`, once both tools have their copy. Nothing dials it.
pub async fn add_cluster(hub: &Kubeconfig) -> Result<String> {
    let name = unique("cluster");
    let mut secret = fixtures::cluster_secret(&name, hub)?;
    secret["data"]["endpoint"] = json!(base64(server_of(&name)));
    secret["metadata"]["labels"]["env"] = json!(name);
    secret["metadata"]["annotations"] =
        json!({"kubectl-fleet.dev/joined-from": format!("capi/default/{name}")});
    hub.create(&secret).await?;
    for copy in [
        format!("{ARGOCD}/fleet-cluster-{name}"),
        format!("{FLUX}/fleet-kubeconfig-{name}"),
    ] {
        eventually("the copy", || hub.get(kinds::SECRET, &copy)).await?;
    }
    Ok(name)
}

/// One of Argo CD's own, which commands call `guarded/cluster-NAME`.
pub async fn add_guarded(hub: &Kubeconfig) -> Result<String> {
    let name = unique("own");
    let mut secret = argocd::cluster_secret(GUARDED, &name, hub)?;
    secret["data"]["server"] = json!(base64(server_of(&name)));
    secret["metadata"]["labels"]["env"] = json!(name);
    hub.create(&secret).await?;
    Ok(name)
}

pub fn application(namespace: &str, cluster: &str) -> Value {
    let application = argocd::application(namespace, &unique("app"), json!({"name": cluster}));
    with_finalizer(application, argocd::RESOURCES_FINALIZER)
}

pub fn kustomization(name: &str, cluster: &str) -> Value {
    flux::kustomization(FLUX, name, &format!("fleet-kubeconfig-{cluster}"))
}

pub fn manifest_work(cluster: &str) -> Value {
    let Kind(version, kind) = kinds::MANIFEST_WORK;
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web", "namespace": cluster}, "spec": {}})
}

/// It records a resource on `cluster` for the KubeVela Application `default/APPLICATION`.
pub fn tracker(application: &str, cluster: &str) -> Value {
    let Kind(version, kind) = kinds::RESOURCE_TRACKER;
    let labels = json!({"app.oam.dev/namespace": "default", "app.oam.dev/name": application});
    json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": unique("tracker"), "labels": labels},
        "spec": {"applicationGeneration": 1, "managedResources": [{"cluster": cluster, "name": "web"}]},
    })
}

pub fn with_finalizer(mut object: Value, finalizer: &str) -> Value {
    object["metadata"]["finalizers"] = json!([finalizer]);
    object
}

/// A stored ApplicationSet that selects the cluster, and its Application.
pub async fn add_set(hub: &Kubeconfig, namespace: &str, cluster: &str) -> Result<(Stored, Stored)> {
    let set = argocd::application_set(namespace, &unique("set"), json!({"env": cluster}));
    let set = Stored::create(hub, &set).await?;
    let application = argocd::generated(&set.0, cluster, &server_of(cluster));
    Ok((set, Stored::create(hub, &application).await?))
}

/// An object as it was created.
pub struct Stored(pub Value);

impl Stored {
    pub async fn create(hub: &Kubeconfig, object: &Value) -> Result<Self> {
        Ok(Self(hub.create(object).await?))
    }

    fn place(&self) -> Result<(Kind<'_>, String)> {
        let (kind, metadata) = (
            Kind(text(&self.0["apiVersion"])?, text(&self.0["kind"])?),
            &self.0["metadata"],
        );
        let name = text(&metadata["name"])?;
        Ok((
            kind,
            text(&metadata["namespace"]).map_or(name.into(), |it| format!("{it}/{name}")),
        ))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub async fn find(&self, hub: &Kubeconfig) -> Result<Option<Value>> {
        let (kind, name) = self.place()?;
        hub.find(kind, &name).await
    }

    pub async fn patch(&self, hub: &Kubeconfig, patch: &Value) -> Result<()> {
        let (kind, name) = self.place()?;
        hub.patch(kind, &name, patch).await.map(drop)
    }

    pub async fn delete(&self, hub: &Kubeconfig) -> Result<()> {
        let (kind, name) = self.place()?;
        hub.delete(kind, &name).await
    }

    /// A dry run of its deletion, with more parameters in `query`.
    pub async fn try_delete(&self, hub: &Kubeconfig, query: &str) -> Result<Reply> {
        let (kind, name) = self.place()?;
        let path = format!("{}?dryRun=All&{query}", hub.locate(kind, &name).await?);
        hub.request(Method::DELETE, &path, &Value::Null).await
    }

    /// The words of the refusal.
    pub async fn is_held(&self, hub: &Kubeconfig) -> Result<String> {
        let reply = self.try_delete(hub, "").await?;
        ensure!(
            reply.status == 403 && reply.message().contains(HELD),
            "{}: {reply}",
            self.name()
        );
        Ok(reply.message())
    }

    /// Waits, since a watch that lags may still refuse.
    pub async fn may_go(&self, hub: &Kubeconfig) -> Result<()> {
        eventually("the deletion to pass", || async {
            self.try_delete(hub, "").await?.success().map(drop)
        })
        .await
    }

    pub async fn is_untouched(&self, hub: &Kubeconfig) -> Result<()> {
        let now = self.find(hub).await?.context("it is gone")?;
        ensure!(now == self.0, "it has become {now}");
        Ok(())
    }

    /// Waits until it is being deleted, and gives it as it is then.
    pub async fn terminating(&self, hub: &Kubeconfig) -> Result<Value> {
        let look = || async {
            let now = self.find(hub).await?.context("it is gone")?;
            ensure!(
                now["metadata"]["deletionTimestamp"].is_string(),
                "{} is not being deleted",
                self.name()
            );
            Ok(now)
        };
        eventually("its deletion", look).await
    }

    /// Does what its tool would once it is being deleted, and gives it as that tool saw it.
    pub async fn finalize(&self, hub: &Kubeconfig) -> Result<Value> {
        let seen = self.terminating(hub).await?;
        self.patch(hub, &json!({"metadata": {"finalizers": null}}))
            .await?;
        Ok(seen)
    }
}

/// Runs the kubectl command on the line of `refusal` that begins with `way_out`, as a shell would.
pub async fn follow(hub: &Kubeconfig, refusal: &str, way_out: &str) -> Result<()> {
    let line = refusal
        .lines()
        .find(|it| it.trim_start().starts_with(way_out));
    let Some((_, command)) = line.and_then(|it| it.split_once("run: kubectl ")) else {
        bail!("no command follows {way_out:?} in {refusal}");
    };
    let (words, quoted) = command.split_once('\'').unzip();
    let kubectl = hub.kubectl(words.unwrap_or(command));
    kubectl
        .args(quoted.map(|it| it.trim_end_matches('\'')))
        .ok()
        .await
        .map(drop)
}
