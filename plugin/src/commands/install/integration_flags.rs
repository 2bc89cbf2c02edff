//! The flags that replace `integrations.yaml`, or add an entry to it.

use std::{fs, path::PathBuf};

use anyhow::{Context, Error, Result, ensure};
use fleet_core::{name::is_dns_label, yaml};
use fleet_tools::{
    Tool,
    integrations::{ConfigSection, Guard, Integrations, Publish},
};

use crate::install::integrations::{
    file::{File, Stored},
    merge,
};

#[derive(Default, clap::Args)]
pub struct IntegrationFlags {
    /// Replace the hub's integrations.yaml with this file
    #[arg(long, value_name = "FILE")]
    integrations: Option<PathBuf>,
    /// Remove the entries that the file leaves out, and their unused copies
    #[arg(long, requires = "integrations")]
    pub prune: bool,
    /// Guard the workloads of protected clusters, or Argo CD's own clusters: workloads or argocd [default namespace: argocd]
    #[arg(long, value_name = "KIND[=NS]", value_parser = guard)]
    guard: Vec<Guard>,
    /// Keep a copy of each cluster for argocd, flux or clusterprofile [default namespaces: argocd, flux-system, none]
    #[arg(long, value_name = "KIND[=NS]", value_parser = publish)]
    publish: Vec<Publish>,
}

impl IntegrationFlags {
    pub fn replace_the_file(&self) -> bool {
        self.integrations.is_some()
    }

    pub fn may_add(&self) -> bool {
        self.replace_the_file() || !self.publish.is_empty()
    }

    /// What they make of the hub's file.
    pub fn apply_to(&self, stored: &Stored) -> Result<File> {
        let file = match &self.integrations {
            Some(path) => {
                let read =
                    || anyhow::Ok(File::parse(yaml::decode(&fs::read(path)?)?.into_owned())?);
                read().with_context(|| format!("cannot use {}", path.display()))?
            }
            None => File::of_hub(stored)?,
        };
        let added = Integrations {
            guard: self.guard.clone(),
            publish: self.publish.clone(),
            ..Integrations::default()
        };
        // An entry that is there keeps its selector, labels and role.
        let file = file.edited(|wanted| drop(merge(wanted, &added)))?;
        file.integrations.require_separate_auto_joins()?;
        Ok(file)
    }
}

fn guard(flag: &str) -> Result<Guard> {
    if flag.split('=').next() == Some(Guard::WORKLOADS) {
        let namespace = flag.split_once('=').map(|(_, it)| it.to_owned());
        return Guard::new(Guard::WORKLOADS, namespace).map_err(Error::msg);
    }
    entry(ConfigSection::Guard, flag).map(|(kind, namespace)| Guard::Clusters { kind, namespace })
}

fn publish(flag: &str) -> Result<Publish> {
    entry(ConfigSection::Publish, flag).map(|(kind, namespace)| Publish::new(kind, namespace))
}

/// The tool and the namespace in `KIND[=NS]`.
fn entry(list: ConfigSection, flag: &str) -> Result<(Tool, String)> {
    let (kind, namespace) = flag.split_once('=').unzip();
    let tool = list.tool(kind.unwrap_or(flag)).map_err(Error::msg)?;
    let namespace = (namespace.or(tool.description().usual_namespace))
        .with_context(|| format!("name a namespace for the copies, as in {tool}=fleet-view"))?;
    ensure!(is_dns_label(namespace), "that is not a legal namespace");
    Ok((tool, namespace.to_owned()))
}
