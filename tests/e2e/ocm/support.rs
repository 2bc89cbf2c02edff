//! The hub that the tests share, and a member for each.

pub mod kubelet;
mod real;
pub mod request;

use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};
use fleet_tests::objects::{items, text};
use fleet_tests::{
    Cmd, ControlPlane, Kind, Kubeconfig, Output, Pod, Shared, base64, crds, eventually, kinds,
    unbase64, unique,
};
use serde_json::{Value, json};

use crate::stand_in;
use kubelet::{Container, Kubelet};

pub const KLUSTERLET: Kind = Kind("operator.open-cluster-management.io/v1", "Klusterlet");
pub const CSR: Kind = Kind("certificates.k8s.io/v1", "CertificateSigningRequest");
pub const KLUSTERLET_CRD: &str = "klusterlets.operator.open-cluster-management.io";
pub const OPERATOR_NAMESPACE: &str = "open-cluster-management";
pub const AGENT_NAMESPACE: &str = "open-cluster-management-agent";
pub const BOOTSTRAP_SECRET: &str = "open-cluster-management-agent/bootstrap-hub-kubeconfig";
pub const HUB_SECRET: &str = "open-cluster-management-agent/hub-kubeconfig-secret";
pub const CLUSTER_LABEL: &str = "open-cluster-management.io/cluster-name";
pub const ADDON_LABEL: &str = "open-cluster-management.io/addon-name";
pub const WORK_FINALIZER: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";
pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";
pub const CLUSTER_ID: &str = "kubectl-fleet.dev/cluster-id";

struct Hub {
    plane: ControlPlane,
    _webhook: Pod,
    _controller: Container,
}

/// A hub with OCM's controller, our webhook and cluster-info.
pub async fn hub() -> Result<&'static ControlPlane> {
    static HUB: Shared<Hub> = Shared::new();
    let hub = HUB.get(async || {
        let plane = ControlPlane::builder("hub")
            .controller_manager()
            .start()
            .await?;
        let controller = match real::Programs::given() {
            Some(programs) => programs.hub(&plane).await?,
            None => {
                plane.install_crds(crds::OCM).await?;
                Container::task(stand_in::hub::run(plane.admin().clone()))?
            }
        };
        plane
            .apply(&cluster_info(plane.server(), plane.ca_pem()))
            .await?;
        plane.install("").await?;
        Ok(Hub {
            _webhook: plane.webhook().start().await?,
            _controller: controller,
            plane,
        })
    });
    Ok(&hub.await?.plane)
}

/// A member of one test's own, since a cluster has only one Klusterlet.
pub struct Member {
    pub hub: &'static ControlPlane,
    pub name: String,
    pub kubelet: Kubelet,
    pub plane: ControlPlane,
}

impl Member {
    pub async fn start() -> Result<Self> {
        let name = unique("edge");
        let builder = ControlPlane::builder(&name).controller_manager();
        let (hub, plane) = tokio::try_join!(hub(), builder.start())?;
        Ok(Self {
            kubelet: Kubelet::start(plane.admin())?,
            hub,
            name,
            plane,
        })
    }

    pub fn join(&self, words: &str) -> Cmd {
        self.hub
            .fleet(format!("join {} --engine ocm {words}", self.plane))
    }

    /// `detach`, with the member's kubeconfig.
    pub fn detach(&self, words: &str) -> Cmd {
        self.hub
            .fleet(format!("detach {} -p {} {words}", self.name, self.plane))
    }

    pub async fn managed_cluster(&self) -> Result<Value> {
        self.hub.get(kinds::MANAGED_CLUSTER, &self.name).await
    }

    /// The hub, as the bearer of the token that the last join gave the agent.
    pub async fn bootstrap(&self) -> Result<Kubeconfig> {
        let secret = self.get(kinds::SECRET, BOOTSTRAP_SECRET).await?;
        stand_in::Bootstrap::read(&secret).map(|bootstrap| bootstrap.hub)
    }

    pub async fn certificate(&self) -> Result<String> {
        unbase64(&self.get(kinds::SECRET, HUB_SECRET).await?["data"]["tls.crt"])
    }

    /// The names of the bootstrap accounts, roles and bindings that the hub has for it.
    pub async fn bootstrap_objects(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for kind in [
            kinds::SERVICE_ACCOUNT,
            kinds::CLUSTER_ROLE,
            kinds::CLUSTER_ROLE_BINDING,
        ] {
            for object in self.hub.list(kind, "").await? {
                names.push(text(&object["metadata"]["name"])?.to_owned());
            }
        }
        names.retain(|name| name.starts_with(&format!("fleet-bootstrap-{}", self.name)));
        Ok(names)
    }

    /// Gives it a ManifestWork, and waits until the agent has taken that up.
    pub async fn deploy(&self, work: &str, labels: Value) -> Result<()> {
        self.hub
            .create(&manifest_work(&self.name, work, labels))
            .await?;
        eventually("the agent to take up the work", || async {
            let work = self
                .hub
                .get(kinds::MANIFEST_WORK, &format!("{}/{work}", self.name))
                .await?;
            ensure!(has_finalizer(&work, WORK_FINALIZER), "it has no finalizer");
            Ok(())
        })
        .await
    }

    pub async fn require_joined(&self) -> Result<()> {
        let cluster = self.managed_cluster().await?;
        ensure!(
            cluster["spec"]["hubAcceptsClient"] == true && holds(&cluster, AVAILABLE),
            "{cluster}"
        );
        self.certificate().await?;
        let left = self.bootstrap_objects().await?;
        ensure!(left.is_empty(), "left on the hub: {left:?}");
        Ok(())
    }

    pub async fn require_detached(&self) -> Result<()> {
        ensure!(
            self.hub
                .find(kinds::MANAGED_CLUSTER, &self.name)
                .await?
                .is_none()
        );
        ensure!(self.bootstrap_objects().await?.is_empty());
        for (kind, name) in [
            (kinds::DEPLOYMENT, "open-cluster-management/klusterlet"),
            (kinds::SERVICE_ACCOUNT, "open-cluster-management/klusterlet"),
            (kinds::CLUSTER_ROLE_BINDING, "klusterlet"),
            (kinds::CLUSTER_ROLE, "klusterlet"),
            (kinds::SECRET, BOOTSTRAP_SECRET),
        ] {
            ensure!(
                self.find(kind, name).await?.is_none(),
                "{kind:?} {name} is left"
            );
        }
        Ok(())
    }
}

impl Deref for Member {
    type Target = Kubeconfig;

    fn deref(&self) -> &Kubeconfig {
        &self.plane
    }
}

/// Runs a command that must get stuck, with ever more time, until it is stuck where `words` says.
pub async fn times_out(command: Cmd, words: &str) -> Result<Output> {
    let mut last = None;
    for seconds in [2, 4, 8, 16, 32, 64, 128] {
        let output = command
            .clone()
            .arg(format!("--timeout={seconds}s"))
            .run()
            .await?
            .exited(1)?;
        if output.stderr.contains(words) {
            return output.stderr_has("gave up after");
        }
        last = Some(output);
    }
    bail!("expected {words:?} from {}", last.context("it never ran")?)
}

pub fn cluster_info(server: &str, ca_pem: &str) -> Value {
    let cluster = json!({"server": server, "certificate-authority-data": base64(ca_pem)});
    let kubeconfig =
        json!({"kind": "Config", "clusters": [{"name": "", "cluster": cluster}], "users": null});
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-public", "name": "cluster-info"},
        "data": {"kubeconfig": kubeconfig.to_string()},
    })
}

pub fn object(kind: Kind<'_>, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = json!(kind.0);
    fields["kind"] = json!(kind.1);
    fields["metadata"]["name"] = json!(name.rsplit('/').next());
    if let Some((namespace, _)) = name.split_once('/') {
        fields["metadata"]["namespace"] = json!(namespace);
    }
    fields
}

pub fn managed_cluster(name: &str, is_accepted: bool) -> Value {
    object(
        kinds::MANAGED_CLUSTER,
        name,
        json!({"spec": {"hubAcceptsClient": is_accepted}}),
    )
}

pub fn manifest_work(cluster: &str, name: &str, labels: Value) -> Value {
    let payload = object(kinds::CONFIG_MAP, &format!("default/{name}"), json!({}));
    let fields =
        json!({"metadata": {"labels": labels}, "spec": {"workload": {"manifests": [payload]}}});
    object(kinds::MANIFEST_WORK, &format!("{cluster}/{name}"), fields)
}

pub fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
}

pub fn holds(object: &Value, kind: &str) -> bool {
    items(&object["status"]["conditions"]).any(|one| one["type"] == kind && one["status"] == "True")
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).any(|finalizer| finalizer == name)
}

pub fn is_going(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}
