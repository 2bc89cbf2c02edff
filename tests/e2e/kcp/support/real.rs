//! Real kcp, on loopback.

use std::process::Command;

use anyhow::{Result, ensure};
use fleet_tests::pki::{self, Authority};
use fleet_tests::{Kind, Kubeconfig, Process, kinds, net, programs, scratch, unique};
use http::Method;
use serde_json::{Value, json};

use super::workspace::{WORKSPACE, rights};

/// Both users below are in it, and get the controller's rights through it.
const GROUP: &str = "controllers";
/// Not `system:masters`: a workspace made by that group has no owner, and never becomes ready.
const ADMINS: &str = "system:kcp:admin";

/// The kubeconfigs point at no workspace.
pub struct Kcp {
    pub admin: Kubeconfig,
    /// Has the documented rights, and root's policy is widened for it.
    pub controller: Kubeconfig,
    /// Has the same rights in each workspace, but root's policy is as kcp ships it.
    pub capped: Kubeconfig,
    _server: Process,
    _etcd: Process,
}

impl Kcp {
    pub async fn start(program: &str) -> Result<Self> {
        // The etcd that kcp embeds would listen on every interface.
        let (clients, peers) = (
            format!("http://{}", net::reserve()?),
            format!("http://{}", net::reserve()?),
        );
        let mut etcd = Command::new(programs::kubernetes("etcd")?);
        etcd.current_dir(scratch::folder("etcd")?)
            .env_clear()
            .args([
                format!("--listen-client-urls={clients}"),
                format!("--advertise-client-urls={clients}"),
                format!("--listen-peer-urls={peers}"),
                format!("--initial-advertise-peer-urls={peers}"),
                format!("--initial-cluster=default={peers}"),
                "--unsafe-no-fsync".into(),
            ]);
        if cfg!(target_arch = "aarch64") {
            etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        let etcd = Process::spawn(etcd)?;

        let (address, ca) = (net::reserve()?, Authority::new("kcp")?);
        let serving = ca.server(&["127.0.0.1", "localhost"])?;
        let user = |name: &str| {
            let mut secret = [0; 16];
            ensure!(aws_lc_rs::rand::fill(&mut secret).is_ok(), "no randomness");
            let token = pki::hex(&secret);
            Kubeconfig::new(name, &format!("https://{address}"), &ca.pem(), &token)
        };
        let (admin, controller, capped) = (user("admin")?, user("controller")?, user("capped")?);
        let mut tokens = String::new();
        for (user, group) in [(&admin, ADMINS), (&controller, GROUP), (&capped, GROUP)] {
            tokens += &format!(
                "{},{name},{name},{group}\n",
                user.token()?,
                name = user.name()
            );
        }
        let mut kcp = Command::new(program);
        kcp.current_dir(scratch::folder("kcp")?)
            .env_clear()
            .env("GOGC", "300")
            .args([
                "start".into(),
                "--bind-address=127.0.0.1".into(),
                format!("--secure-port={}", address.port()),
                format!("--etcd-servers={clients}"),
                format!(
                    "--tls-cert-file={}",
                    scratch::file("tls.crt", serving.certificate + &ca.pem())?.display()
                ),
                format!(
                    "--tls-private-key-file={}",
                    scratch::file("tls.key", serving.key)?.display()
                ),
                format!(
                    "--token-auth-file={}",
                    scratch::file("tokens.csv", tokens)?.display()
                ),
                // Streamed lists need a newer etcd than the sandbox's.
                "--feature-gates=WatchList=false".into(),
                "--v=0".into(),
            ]);
        let server = Process::spawn(kcp)?;

        let root = inside(&admin, "root")?;
        let ready = || async {
            admin
                .request(Method::GET, "/readyz", &Value::Null)
                .await?
                .success()?;
            root.get(Kind(WORKSPACE.0, "WorkspaceType"), "universal")
                .await
        };
        server.until("kcp to be ready", ready).await?;
        let status = json!([{"apiGroups": ["tenancy.kcp.io"], "resources": ["workspaces/status"], "verbs": ["patch"]}]);
        bind(&root, "User", "apis.kcp.io:binding:controller", &status).await?;
        let kcp = Self {
            admin,
            controller,
            capped,
            _server: server,
            _etcd: etcd,
        };
        kcp.admit("root").await?;
        Ok(kcp)
    }

    /// Makes the workspace `name` in `parent`, and lets the controller in.
    pub async fn create(&self, parent: &str, name: &str) -> Result<()> {
        let above = inside(&self.admin, parent)?;
        let spec = json!({"type": {"name": "universal", "path": "root"}});
        let object = json!({"apiVersion": WORKSPACE.0, "kind": WORKSPACE.1, "metadata": {"name": name}, "spec": spec});
        fleet_tests::eventually("kcp to take the workspace", || above.create(&object)).await?;
        fleet_tests::eventually("the workspace to be ready", || async {
            let status = above.get(WORKSPACE, name).await?["status"].take();
            ensure!(status["phase"] == "Ready", status);
            Ok(())
        })
        .await?;
        self.admit(&format!("{parent}:{name}")).await
    }

    async fn admit(&self, path: &str) -> Result<()> {
        bind(&inside(&self.admin, path)?, "Group", GROUP, &rights()).await?;
        let controller = inside(&self.controller, path)?;
        fleet_tests::eventually("the rights to apply", || {
            controller.list(kinds::VALIDATING, "")
        })
        .await
        .map(drop)
    }
}

/// `kubeconfig`, pointed at the workspace `path`.
pub fn inside(kubeconfig: &Kubeconfig, path: &str) -> Result<Kubeconfig> {
    kubeconfig.with_server(&format!("{}/clusters/{path}", kubeconfig.server()))
}

async fn bind(workspace: &Kubeconfig, kind: &str, subject: &str, rules: &Value) -> Result<()> {
    let (version, name) = (kinds::CLUSTER_ROLE.0, unique("rights"));
    let metadata = json!({"name": name});
    workspace.create(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules})).await?;
    let binding = json!({
        "apiVersion": version,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": kind, "name": subject}],
    });
    workspace.create(&binding).await.map(drop)
}
