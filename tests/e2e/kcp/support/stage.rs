//! The hub and the workspaces that the tests take turns on.

use anyhow::{Context, Result};
use fleet_tests::objects::text;
use fleet_tests::pod::{PodBuilder, SYSTEM_NAMESPACE};
use fleet_tests::{ControlPlane, Kubeconfig, Pod, Proxy, Shared, kinds, programs, unique};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use super::manager::{MANAGER, Manager};
use super::real::{Kcp, inside};
use super::workspace::{OLD_WORKSPACE, WORKSPACE, Workspace, rights};

/// A test's turn: a hub without ClusterManagers or a leader, and workspaces to be had.
pub struct Stage {
    pub hub: &'static ControlPlane,
    /// The controller's way to kcp, where its requests can be seen and broken.
    pub gate: Proxy,
    tree: Tree,
    _turn: MutexGuard<'static, ()>,
}

enum Tree {
    Real(&'static Kcp),
    /// The hub stands in for every parent. `front` is the administrator's router.
    Routed {
        front: Box<Proxy>,
        servers: &'static Servers,
        taken: usize,
    },
}

/// Each API server, with an identity there that has only the controller's rights.
struct Servers {
    parent: Kubeconfig,
    leaves: [(ControlPlane, Kubeconfig); 2],
}

async fn hub() -> Result<&'static ControlPlane> {
    static HUB: Shared<ControlPlane> = Shared::new();
    HUB.get(async || {
        let hub = ControlPlane::start("hub").await?;
        hub.install_crds(&[
            "clustermanagers.operator.open-cluster-management.io",
            "workspaces.tenancy.kcp.io",
        ])
        .await?;
        hub.install("--controllers kcp").await?;
        // Nothing serves them here.
        hub.delete(kinds::VALIDATING, "fleet-webhook").await?;
        hub.delete(kinds::MUTATING, "fleet-webhook").await?;
        Ok(hub)
    })
    .await
}

async fn servers() -> Result<&'static Servers> {
    static SERVERS: Shared<Servers> = Shared::new();
    let leaf = async |name| {
        let server = ControlPlane::start(name).await?;
        let controller = server.user("controller", &rights()).await?;
        anyhow::Ok((server, controller))
    };
    let build = async move || {
        let (hub, first, second) = tokio::try_join!(hub(), leaf("first"), leaf("second"))?;
        Ok(Servers {
            parent: hub.user("controller", &rights()).await?,
            leaves: [first, second],
        })
    };
    SERVERS.get(build).await
}

pub async fn real_kcp() -> Result<&'static Kcp> {
    static KCP: Shared<Kcp> = Shared::new();
    let program =
        programs::setting("FLEET_TEST_KCP").context("set FLEET_TEST_KCP to kcp's program")?;
    KCP.get(async move || Kcp::start(&program).await).await
}

impl Stage {
    /// On real kcp if there is one.
    pub async fn take() -> Result<Self> {
        if programs::setting("FLEET_TEST_KCP").is_none() {
            return Self::routed().await;
        }
        let kcp = real_kcp().await?;
        let stage = Self::with(Tree::Real(kcp)).await?;
        let clusters = kcp
            .controller
            .with_server(&format!("{}/clusters", kcp.controller.server()))?;
        stage.gate.route("/clusters", &clusters);
        Ok(stage)
    }

    /// On the router in any case.
    pub async fn routed() -> Result<Self> {
        let servers = servers().await?;
        let front = Box::new(Proxy::start(hub().await?)?);
        Self::with(Tree::Routed {
            front,
            servers,
            taken: 0,
        })
        .await
    }

    async fn with(tree: Tree) -> Result<Self> {
        static TURN: Mutex<()> = Mutex::const_new(());
        let (hub, turn) = (hub().await?, TURN.lock().await);
        for manager in hub.list(MANAGER, "").await? {
            let name = text(&manager["metadata"]["name"])?;
            hub.patch(MANAGER, name, &json!({"metadata": {"finalizers": null}}))
                .await?;
            if manager["metadata"]["deletionTimestamp"].is_null() {
                hub.delete(MANAGER, name).await?;
            }
        }
        let lease = format!("{SYSTEM_NAMESPACE}/fleet-controllers");
        if hub.find(kinds::LEASE, &lease).await?.is_some() {
            hub.delete(kinds::LEASE, &lease).await?;
        }
        Ok(Self {
            hub,
            gate: Proxy::start(hub)?,
            tree,
            _turn: turn,
        })
    }

    /// The controller as installed, with the flags that every test needs.
    pub fn controller(&self) -> Result<PodBuilder> {
        Ok(self.controller_as(&inside(self.gate.admin(), "root")?))
    }

    pub fn controller_as(&self, kcp: &Kubeconfig) -> PodBuilder {
        self.hub
            .controllers()
            .env("FLEET_KCP_KUBECONFIG", kcp.to_string())
            .env("FLEET_REGISTRATION_WEBHOOK_HOST", "127.0.0.1")
            .env("FLEET_WORK_WEBHOOK_HOST", "127.0.0.1")
    }

    /// A running controller, and a workspace in which it has applied a ClusterManager's webhooks.
    pub async fn working(&mut self) -> Result<(Pod, Workspace, Manager)> {
        let workspace = self.workspace().await?;
        let manager = Manager::start(self.hub, workspace.relative()).await?;
        let pod = self.controller()?.start().await?;
        pod.until("the first pass", || workspace.applied()).await?;
        Ok((pod, workspace, manager))
    }

    /// An empty workspace in `root`. A test may have two.
    pub async fn workspace(&mut self) -> Result<Workspace> {
        self.workspace_at("root", &unique("team")).await
    }

    /// The path of a new workspace that is only to be a parent.
    pub async fn folder(&self, parent: &str) -> Result<String> {
        let name = unique("org");
        self.list_in(parent, &name).await?;
        Ok(format!("{parent}:{name}"))
    }

    pub async fn workspace_at(&mut self, parent: &str, name: &str) -> Result<Workspace> {
        self.list_in(parent, name).await?;
        let path = format!("{parent}:{name}");
        let admin = match &mut self.tree {
            Tree::Real(kcp) => &kcp.admin,
            Tree::Routed {
                front,
                servers,
                taken,
            } => {
                let (server, controller) = servers
                    .leaves
                    .get(*taken)
                    .context("a test may have two workspaces")?;
                *taken += 1;
                for kind in [kinds::VALIDATING, kinds::MUTATING] {
                    let all = server.collection(kind, "").await?;
                    server
                        .request(http::Method::DELETE, &all, &json!(null))
                        .await?
                        .success()?;
                }
                front.route(&format!("/clusters/{path}"), server);
                self.gate.route(&format!("/clusters/{path}"), controller);
                front.admin()
            }
        };
        Ok(Workspace {
            name: name.into(),
            kind: WORKSPACE,
            parent: inside(admin, parent)?,
            admin: inside(admin, &path)?,
            path,
        })
    }

    async fn list_in(&self, parent: &str, name: &str) -> Result<()> {
        match &self.tree {
            Tree::Real(kcp) => kcp.create(parent, name).await,
            Tree::Routed { front, servers, .. } => {
                front.route(&format!("/clusters/{parent}"), self.hub);
                self.gate
                    .route(&format!("/clusters/{parent}"), &servers.parent);
                let object = json!({"apiVersion": WORKSPACE.0, "kind": WORKSPACE.1, "metadata": {"name": name}, "spec": {}});
                self.hub.create(&object).await.map(drop)
            }
        }
    }

    /// A workspace whose parent serves only the older kind. It needs [`Self::routed`].
    pub async fn old_workspace(&mut self) -> Result<Workspace> {
        let parent = self.workspace().await?;
        parent
            .install_crds(&["clusterworkspaces.tenancy.kcp.dev"])
            .await?;
        let name = unique("old");
        let object = json!({"apiVersion": OLD_WORKSPACE.0, "kind": OLD_WORKSPACE.1, "metadata": {"name": name}});
        parent.create(&object).await?;
        let workspace = self.workspace_at(&parent.path, &name).await?;
        if let Tree::Routed { front, servers, .. } = &self.tree {
            let (server, controller) = &servers.leaves[0];
            front.route(&format!("/clusters/{}", parent.path), server);
            self.gate
                .route(&format!("/clusters/{}", parent.path), controller);
        }
        Ok(Workspace {
            kind: OLD_WORKSPACE,
            ..workspace
        })
    }

    /// Deletes the workspace at `path`, with all below it, and waits until it is gone.
    pub async fn destroy(&self, path: &str, below: &[&str]) -> Result<()> {
        let (parent, name) = path.rsplit_once(':').context("root stays")?;
        let above = match &self.tree {
            Tree::Real(kcp) => inside(&kcp.admin, parent)?,
            Tree::Routed { .. } => {
                for gone in below.iter().chain([&path]) {
                    self.gate.unroute(&format!("/clusters/{gone}"));
                }
                self.hub.admin().clone()
            }
        };
        above.delete(WORKSPACE, name).await?;
        above.gone(WORKSPACE, name).await
    }

    /// Returns once the controller has got round to a ClusterManager made after all before it.
    pub async fn caught_up(&self) -> Result<()> {
        let marker = Manager::start(self.hub, "?").await?;
        marker.told("InvalidWorkspace", "").await.map(drop)
    }
}
