//! The clusters that `make sandbox` leaves running, and that the manual's commands are written for.
//!
//! Nothing of ours is installed at first. [`Tutorial::serve`] does the work that a real hub's kubelet
//! and Argo CD would do, so that commands such as `install` work without any flag for the sandbox.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use age::secrecy::ExposeSecret;
use anyhow::Result;
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use crate::fixtures::argocd;
use crate::objects::text;
use crate::pod::{IMAGE, SYSTEM_NAMESPACE};
use crate::{ControlPlane, Pod, crds, kinds, programs, scratch};

const CLUSTERS: [&str; 3] = ["hub", "east", "west"];
const TICK: Duration = Duration::from_millis(400);

/// It asks by making a file, which is removed once the new cluster is up.
const REBUILD: &str = r#"#!/bin/sh
case $1 in hub | east | west) ;; *) echo "usage: sandbox-rebuild hub|east|west" >&2; exit 2 ;; esac
request=$(dirname "$0")/rebuild-$1
touch "$request"
while [ -e "$request" ]; do sleep 0.1; done
echo "$1 is a new cluster now, and $1.kubeconfig leads to it"
"#;

pub struct Tutorial {
    folder: PathBuf,
    clusters: BTreeMap<&'static str, ControlPlane>,
    /// By Deployment, each with the template that it was started from.
    pods: BTreeMap<&'static str, (Value, Pod)>,
}

impl Tutorial {
    pub async fn start() -> Result<Self> {
        let folder = scratch::folder("sandbox")?;
        let clusters = try_join_all(CLUSTERS.map(|name| start_cluster(&folder, name))).await?;
        let tutorial = Self {
            clusters: CLUSTERS.into_iter().zip(clusters).collect(),
            pods: BTreeMap::new(),
            folder,
        };
        tutorial.add_tools().await?;
        tutorial.write_files()?;
        Ok(tutorial)
    }

    /// The file that a shell sources to work in the sandbox.
    pub fn environment(&self) -> PathBuf {
        self.folder.join("env")
    }

    /// Runs until it is dropped, or a cluster cannot be rebuilt.
    pub async fn serve(&mut self) -> Result<Infallible> {
        loop {
            // As on a real hub, what fails because an install is half done is tried again.
            for deployment in ["fleet-webhook", "fleet-controllers"] {
                let _ = self.run_pod(deployment).await;
            }
            let _ = self.finish_deletions().await;
            for name in CLUSTERS {
                self.rebuild_if_asked(name).await?;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn hub(&self) -> &ControlPlane {
        &self.clusters["hub"]
    }

    /// Argo CD has `east`, and an ApplicationSet that deploys to it.
    async fn add_tools(&self) -> Result<()> {
        let (hub, east) = (self.hub(), &self.clusters["east"]);
        hub.install_crds(&[crds::ARGOCD, crds::FLUX].concat())
            .await?;
        for namespace in ["argocd", "flux-system"] {
            hub.ensure_namespace(namespace).await?;
        }
        let mut cluster = argocd::cluster_secret("argocd", "east", east)?;
        cluster["metadata"]["labels"]["env"] = json!("prod");
        let as_argocd = "/api/v1/namespaces/argocd/secrets?fieldManager=argocd-server";
        hub.request(Method::POST, as_argocd, &cluster)
            .await?
            .success()?;
        let set = argocd::application_set("argocd", "web", json!({"env": "prod"}));
        let application = argocd::generated(&hub.create(&set).await?, "east", east.server());
        hub.create(&application).await.map(drop)
    }

    fn write_files(&self) -> Result<()> {
        let (folder, bin) = (&self.folder, self.folder.join("bin"));
        fs::create_dir(&bin)?;
        std::os::unix::fs::symlink(programs::kubernetes("kubectl")?, bin.join("kubectl"))?;
        let rebuild = bin.join("sandbox-rebuild");
        fs::write(&rebuild, REBUILD)?;
        fs::set_permissions(&rebuild, fs::Permissions::from_mode(0o755))?;

        let key = age::pq::Identity::generate();
        fs::write(folder.join("backup-key"), key.to_string().expose_secret())?;
        fs::write(folder.join("backup-key.pub"), key.to_public().to_string())?;

        let built = std::path::absolute(programs::built_folder()?)?;
        let (folder, built) = (folder.display(), built.display());
        let lines = [
            format!("cd '{folder}'"),
            format!("export PATH='{built}:{folder}/bin':\"$PATH\""),
            format!("export KUBECONFIG='{folder}/hub.kubeconfig' FLEET_IMAGE={IMAGE}"),
            "unset FLEET_CONTEXT FLEET_NAMESPACE\n".to_owned(),
        ];
        Ok(fs::write(self.environment(), lines.join("\n"))?)
    }

    /// The kubelet's part: one process for the Deployment, replaced when its template changes.
    async fn run_pod(&mut self, deployment: &'static str) -> Result<()> {
        let path = format!("{SYSTEM_NAMESPACE}/{deployment}");
        let found = self.hub().find(kinds::DEPLOYMENT, &path).await?;
        let wanted = found.map(|it| json!([it["metadata"]["uid"], it["spec"]["template"]]));
        if let Some((template, pod)) = self.pods.get(deployment) {
            if wanted.as_ref() == Some(template) && pod.status().is_none() {
                return Ok(());
            }
            pod.stop().await?;
            self.pods.remove(deployment);
        }
        if let Some(template) = wanted {
            let pod = match deployment {
                "fleet-webhook" => self.hub().webhook().env("FLEET_DRAIN_DELAY", "1ms"),
                _ => self.hub().controllers(),
            };
            self.pods.insert(deployment, (template, pod.spawn().await?));
        }
        Ok(())
    }

    /// Argo CD's part. There are no workloads to remove, so a deleted Application goes at once.
    async fn finish_deletions(&self) -> Result<()> {
        for application in self.hub().list(argocd::APPLICATION, "argocd").await? {
            let metadata = &application["metadata"];
            if metadata["deletionTimestamp"].is_string() {
                let path = format!("argocd/{}", text(&metadata["name"])?);
                let done = json!({"metadata": {"finalizers": null}});
                self.hub().patch(argocd::APPLICATION, &path, &done).await?;
            }
        }
        Ok(())
    }

    async fn rebuild_if_asked(&mut self, name: &'static str) -> Result<()> {
        let request = self.folder.join(format!("bin/rebuild-{name}"));
        if !request.exists() {
            return Ok(());
        }
        let rebuilt = start_cluster(&self.folder, name).await?;
        self.clusters.insert(name, rebuilt);
        if name == "hub" {
            self.pods.clear();
            self.add_tools().await?;
        }
        Ok(fs::remove_file(request)?)
    }
}

async fn start_cluster(folder: &Path, name: &str) -> Result<ControlPlane> {
    let cluster = ControlPlane::builder(name).controller_manager();
    let cluster = cluster.start().await?;
    if name != "hub" {
        cluster.ensure_namespace("shop").await?;
    }
    fs::copy(cluster.path(), folder.join(format!("{name}.kubeconfig")))?;
    Ok(cluster)
}
