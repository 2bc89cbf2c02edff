//! A real kube-apiserver on loopback, with a controller manager if asked for.

mod etcd;
mod peer;
mod servers;

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::Result;
use http::Method;
use serde_json::Value;

use crate::pki::{self, Authority};
use crate::{Kubeconfig, Process, kinds, net, unique};
use etcd::Etcd;
pub use peer::Peer;

/// It dereferences to its administrator's [`Kubeconfig`], and stops when dropped.
pub struct ControlPlane {
    admin: Kubeconfig,
    ca: Authority,
    controller_manager: Option<Process>,
    api_server: Process,
    files: PathBuf,
    etcd: &'static Etcd,
    etcd_prefix: String,
}

#[must_use]
pub struct Builder {
    name: String,
    controller_manager: bool,
    etcd_progress: bool,
    flags: Vec<String>,
    env: Vec<(String, String)>,
}

impl ControlPlane {
    /// An API server alone. `name` is that of the cluster, user and context in its kubeconfig.
    pub async fn start(name: &str) -> Result<Self> {
        Self::builder(name).start().await
    }

    pub fn builder(name: &str) -> Builder {
        Builder {
            name: name.into(),
            controller_manager: false,
            etcd_progress: false,
            flags: Vec::new(),
            env: Vec::new(),
        }
    }

    /// User `admin` in `system:masters`, by a token.
    pub fn admin(&self) -> &Kubeconfig {
        &self.admin
    }

    /// It signs the serving certificate, and is trusted for clients'.
    pub fn ca(&self) -> &Authority {
        &self.ca
    }

    /// A kubeconfig with a client certificate; group `system:masters` may do anything.
    pub fn certificate_user(&self, user: &str, group: &str) -> Result<Kubeconfig> {
        self.admin.with_certificate(&self.ca.client(user, group)?)
    }

    /// For its log, and to stop it: `kill()` for a dead server, `signal("STOP")` for a hung one.
    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// If it has one. `signal("STOP")` pauses garbage collection and the filling of token Secrets.
    pub fn controller_manager(&self) -> Option<&Process> {
        self.controller_manager.as_ref()
    }

    /// Kills the API server if it runs, and starts it again with the same address and data.
    pub async fn restart(&self) -> Result<()> {
        self.api_server.respawn()?;
        self.ready().await
    }

    /// Makes the garbage collector learn of new CRDs now, and not at its next look within 30 s.
    pub fn restart_controller_manager(&self) -> Result<()> {
        self.controller_manager
            .iter()
            .try_for_each(Process::respawn)
    }

    /// One step of a CA rotation: the server gets a certificate from `ca`, without a restart.
    pub fn serve_from(&self, ca: &Authority) -> Result<()> {
        servers::write_serving_pair(&self.files, ca)
    }

    /// The other step: a new controller manager trusts `bundle`, and puts it in each `kube-root-ca.crt`.
    pub fn publish_ca(&mut self, bundle: &str) -> Result<()> {
        self.controller_manager = None;
        std::fs::write(self.files.join("published-ca.crt"), bundle)?;
        self.admin = self.admin.with_ca(bundle)?;
        let command = servers::controller_manager(&self.files, &self.admin)?;
        self.controller_manager = Some(Process::spawn(command)?);
        Ok(())
    }

    /// Discards etcd's history, for every control plane of this process.
    ///
    /// A watch resumed from before then gets 410 Gone, once the API server's own cache has lost
    /// it too: restart that, or start it with `--watch-cache=false`.
    pub async fn compact(&self) -> Result<()> {
        self.etcd.compact().await
    }

    /// The address of the etcd that every control plane of this process shares.
    pub async fn etcd_url() -> Result<String> {
        Ok(Etcd::shared().await?.url.clone())
    }

    async fn ready(&self) -> Result<()> {
        let ready = || async {
            self.request(Method::GET, "/readyz", &Value::Null)
                .await?
                .success()?;
            // Readiness does not wait for the system namespaces.
            for namespace in ["kube-system", "kube-public", "default"] {
                self.get(kinds::NAMESPACE, namespace).await?;
            }
            Ok(())
        };
        self.api_server
            .until("the API server to be ready", ready)
            .await
    }
}

impl Deref for ControlPlane {
    type Target = Kubeconfig;

    fn deref(&self) -> &Kubeconfig {
        &self.admin
    }
}

impl std::fmt::Display for ControlPlane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.admin.fmt(f)
    }
}

impl Builder {
    /// Adds token Secrets, CSR signing, namespace deletion and garbage collection.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Makes a watch's bookmarks reach the latest revision, as they do with a current etcd.
    pub fn etcd_progress(mut self) -> Self {
        self.etcd_progress = true;
        self
    }

    /// One more flag for kube-apiserver, such as `--anonymous-auth=false`. The last of a name wins.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// A variable for kube-apiserver.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub async fn start(self) -> Result<ControlPlane> {
        let etcd = if self.etcd_progress {
            Etcd::reporting_progress().await?
        } else {
            Etcd::shared().await?
        };
        let etcd_prefix = unique("cluster");
        let address = net::reserve()?;
        let ca = Authority::new(&format!("{} sandbox CA", self.name))?;
        let token = pki::random_token()?;
        let files = servers::write_files(&ca, &token)?;
        let mut command = servers::api_server(&files, address, &etcd.url, &etcd_prefix)?;
        command.args(self.flags).envs(self.env);
        let mut plane = ControlPlane {
            api_server: Process::spawn(command)?,
            admin: Kubeconfig::new(&self.name, &format!("https://{address}"), &ca.pem(), &token)?,
            ca,
            controller_manager: None,
            files: files.clone(),
            etcd,
            etcd_prefix,
        };
        plane.ready().await?;
        if self.controller_manager {
            let manager = Process::spawn(servers::controller_manager(&files, &plane)?)?;
            let at_work = || plane.get(kinds::SERVICE_ACCOUNT, "default/default");
            manager
                .until("the controller manager to work", at_work)
                .await?;
            plane.controller_manager = Some(manager);
        }
        Ok(plane)
    }
}
