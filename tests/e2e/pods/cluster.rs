//! The disposable cluster, which the tests take in turns.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{REGISTRY, cluster_secret};
use fleet_tests::objects::{items, text};
use fleet_tests::pki::Authority;
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{Cmd, Kind, Kubeconfig, Shared, eventually, kinds, programs, unbase64};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

/// Its tag `new` is today's image, and `old` the earlier release's.
pub const REPOSITORY: &str = "localhost/fleet-webhook";
/// Nothing listens there.
pub const UNPULLABLE: &str = "127.0.0.1:5000/fleet-webhook";
pub const RELEASE: &str = "fleet";
/// One from the range that OpenShift assigns.
pub const ARBITRARY_USER: u32 = 1_000_680_000;
/// Why the inventory controller stops at once when it has no settings.
pub const CRASH: &str = "it needs DATABASE_URL";

pub struct Cluster(MutexGuard<'static, Kubeconfig>);

impl Deref for Cluster {
    type Target = Kubeconfig;

    fn deref(&self) -> &Kubeconfig {
        &self.0
    }
}

async fn administrator() -> Result<Kubeconfig> {
    let path = programs::setting("FLEET_TEST_CLUSTER").context("set FLEET_TEST_CLUSTER")?;
    let kubectl = |words: &str| Cmd::kubectl(words).env("KUBECONFIG", &path).ok();
    let name = format!("pods-suite-{}", std::process::id());
    kubectl(&format!("create serviceaccount {name} -n default")).await?;
    kubectl(&format!(
        "create clusterrolebinding {name} --clusterrole cluster-admin --serviceaccount default:{name}"
    ))
    .await?;
    let token = kubectl(&format!("create token {name} -n default")).await?;
    let view = kubectl("config view --minify --flatten -o json")
        .await?
        .json()?;
    let cluster = &view["clusters"][0]["cluster"];
    let ca = unbase64(&cluster["certificate-authority-data"])?;
    Kubeconfig::new("pods", text(&cluster["server"])?, &ca, token.stdout.trim())
}

impl Cluster {
    /// With nothing installed, and one member that must outlast every test.
    pub async fn take() -> Result<Self> {
        static CLUSTER: Shared<Mutex<Kubeconfig>> = Shared::new();
        let shared = CLUSTER.get(async || Ok(Mutex::new(administrator().await?)));
        let hub = Self(shared.await?.lock().await);
        let release = format!("uninstall {RELEASE} --ignore-not-found");
        hub.helm(release)?.ok().await?;
        hub.fleet("uninstall").ok().await?;
        hub.kubectl(format!(
            "delete namespace {SYSTEM_NAMESPACE} --ignore-not-found"
        ))
        .ok()
        .await?;
        hub.ensure_namespace(REGISTRY).await?;
        hub.apply(&hub.member("resident")?).await?;
        Ok(hub)
    }

    /// The Secret of a member that does not exist.
    pub fn member(&self, name: &str) -> Result<Value> {
        let member = self.with_server(&format!("https://{name}.invalid"))?;
        // The cluster's own CA may end so soon that `doctor` would report it.
        let member = member.with_ca(&Authority::new(name)?.pem())?;
        cluster_secret(name, &member.with_token("unused")?)
    }

    pub fn helm(&self, words: impl AsRef<str>) -> Result<Cmd> {
        let helm = Cmd::new(programs::helm()?);
        Ok(helm.words(words).env("KUBECONFIG", self.path()))
    }

    /// `kubectl WORDS…` in the webhook's namespace.
    pub async fn system(&self, words: impl AsRef<str>) -> Result<()> {
        let kubectl = self.kubectl(words).args(["-n", SYSTEM_NAMESPACE]);
        kubectl.ok().await.map(drop)
    }

    pub async fn webhook_pods(&self) -> Result<Vec<Value>> {
        let mut pods = self.list(Kind("v1", "Pod"), SYSTEM_NAMESPACE).await?;
        pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == "fleet-webhook");
        Ok(pods)
    }

    pub async fn kubelets_port(&self) -> Result<u16> {
        let nodes = self.list(Kind("v1", "Node"), "").await?;
        let status = &nodes.first().context("there is no node")?["status"];
        let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].clone();
        Ok(serde_json::from_value(port)?)
    }

    /// A port for the host network: 10250, unless the kubelet has it, as on kind.
    pub async fn host_port(&self) -> Result<u16> {
        let port = if self.kubelets_port().await? == 10250 {
            9443
        } else {
            10250
        };
        println!("the port on the host network is {port}");
        Ok(port)
    }

    /// Waits until the rollout is over and the replaced Pods are gone, so that the new ones answer.
    pub async fn settled(&self) -> Result<()> {
        self.system("rollout status deployment/fleet-webhook")
            .await?;
        eventually("the new Pods alone to enforce", || async {
            let pods = self.webhook_pods().await?;
            ensure!(
                pods.iter()
                    .all(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            );
            self.admission_is_enforced().await
        })
        .await
    }

    pub async fn restart(&self) -> Result<()> {
        self.system("rollout restart deployment/fleet-webhook")
            .await?;
        self.settled().await
    }

    /// Requires that the hub enforces, and that every Pod of the webhook has these values in its spec.
    pub async fn is_served_by(&self, fields: &[(&str, Value)]) -> Result<()> {
        let pods = self.webhook_pods().await?;
        ensure!(!pods.is_empty());
        for pod in pods {
            for (path, value) in fields {
                assert_eq!(pod["spec"].pointer(path), Some(value), "{path}");
            }
        }
        self.admission_is_enforced().await
    }

    pub async fn runs_image(&self, tag: &str) -> Result<()> {
        let image = json!(format!("{REPOSITORY}:{tag}"));
        self.is_served_by(&[("/containers/0/image", image)]).await
    }

    /// Waits until `doctor` has these words about the Deployment's rollout.
    pub async fn doctor_finds(&self, deployment: &str, words: &str) -> Result<()> {
        eventually("a finding", || async {
            let report = self
                .fleet("doctor -o json")
                .run()
                .await?
                .exited(1)?
                .json()?;
            let is_found = items(&report["items"]).any(|finding| {
                finding["check"] == "rollout"
                    && finding["subject"] == deployment
                    && finding["message"].to_string().contains(words)
            });
            ensure!(is_found, "{report}");
            Ok(())
        })
        .await
    }

    pub async fn has_its_member_and_no_hook(&self) -> Result<()> {
        for kind in [kinds::MUTATING, kinds::VALIDATING] {
            assert_eq!(self.find(kind, "fleet-webhook").await?, None);
        }
        let member = format!("{REGISTRY}/resident");
        self.get(kinds::SECRET, &member).await.map(drop)
    }
}

pub fn port(number: u16) -> (&'static str, Value) {
    ("/containers/0/ports/0/containerPort", json!(number))
}

pub fn arbitrary_user() -> (&'static str, Value) {
    ("/securityContext/runAsUser", json!(ARBITRARY_USER))
}

pub fn host_network() -> (&'static str, Value) {
    ("/hostNetwork", json!(true))
}
