//! OCM's own programs, as plain processes that listen on loopback only.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fleet_tests::objects::{items, text};
use fleet_tests::programs::setting;
use fleet_tests::{Cmd, Kubeconfig, crds, kinds, net, scratch, unbase64};
use serde_json::Value;

use super::kubelet::Container;

pub struct Programs(PathBuf);

impl Programs {
    pub fn given() -> Option<Self> {
        setting("FLEET_TEST_OCM").map(|folder| Self(folder.into()))
    }

    pub async fn hub(&self, hub: &Kubeconfig) -> Result<Container> {
        let folder = setting("FLEET_TEST_OCM_CRDS")
            .context("FLEET_TEST_OCM needs FLEET_TEST_OCM_CRDS, a folder of the hub's CRDs")?;
        let mut all = String::new();
        for file in fs::read_dir(&folder).with_context(|| format!("reading {folder}"))? {
            all += &(without_conversion(&fs::read_to_string(file?.path())?)
                + "---
");
        }
        hub.kubectl("apply --server-side -f -")
            .stdin(all)
            .ok()
            .await?;
        for name in crds::OCM {
            hub.crd_served(name).await?;
        }
        let namespace = "open-cluster-management-hub";
        hub.ensure_namespace(namespace).await?;
        self.start(
            &["registration".into(), "controller".into()],
            hub,
            namespace,
        )
    }

    /// Runs a Pod's container with its volumes as folders. `None` if its program is not here.
    pub async fn pod(
        &self,
        member: &Kubeconfig,
        account: &Kubeconfig,
        namespace: &str,
        pod: &Value,
    ) -> Result<Option<Container>> {
        let mut args = Vec::new();
        for arg in items(&pod["containers"][0]["args"]) {
            args.push(text(arg)?.trim_start_matches('/').to_owned());
        }
        if args[0] == "work" {
            return Ok(None);
        }
        if args[1] == "agent" {
            let spoke = scratch::folder("spoke")?;
            let secret = member.get(kinds::SECRET, super::BOOTSTRAP_SECRET).await?;
            fs::create_dir(spoke.join("hub-kubeconfig"))?;
            fs::create_dir(spoke.join("bootstrap"))?;
            fs::write(
                spoke.join("bootstrap/kubeconfig"),
                unbase64(&secret["data"]["kubeconfig"])?,
            )?;
            args.push("--hub-kubeconfig-dir=/spoke/hub-kubeconfig".into());
            for arg in &mut args {
                *arg = arg.replace("=/spoke/", &format!("={}/", spoke.display()));
            }
        }
        self.start(&args, account, namespace).map(Some)
    }

    fn start(&self, args: &[String], account: &Kubeconfig, namespace: &str) -> Result<Container> {
        let command = Cmd::new(self.0.join(&args[0]))
            .args(&args[1..])
            .arg(format!("--kubeconfig={account}"))
            .arg(format!("--namespace={namespace}"))
            .arg(format!("--listen={}", net::reserve()?))
            .arg("--disable-leader-election");
        Ok(Container::Process(command.spawn()?.into()))
    }
}

/// Some CRDs name a conversion webhook, with blanks for OCM's hub operator to fill in. Neither runs here.
fn without_conversion(crd: &str) -> String {
    let mut is_inside = false;
    let kept = crd.lines().filter(|line| {
        is_inside = *line == "  conversion:" || (is_inside && line.starts_with("    "));
        !is_inside
    });
    kept.flat_map(|line| [line, "\n"]).collect()
}
