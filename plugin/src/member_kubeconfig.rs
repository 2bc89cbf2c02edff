//! The member's side of a command: `--kubeconfig-path`, and reaching a member that is registered.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{
    client,
    kubeconfig::{self, Kubeconfig, Overrides, Resolved},
    probe,
    text::shown_path,
};
use kube::Client;

use crate::hub::{Entry, Hub};

/// Reads a member's kubeconfig; `-` is standard input.
pub fn read(path: &Path) -> Result<Kubeconfig> {
    let kubeconfig = if path == "-" {
        Kubeconfig::from_reader(io::stdin(), Path::new(""))
    } else {
        Kubeconfig::from_file(path)
    };
    kubeconfig.with_context(|| format!("cannot use the kubeconfig {}", shown_path(path)))
}

/// That context, or the current one.
pub fn resolve(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Resolved> {
    match kubeconfig.resolve(&Overrides {
        context: context.map(str::to_owned),
        ..Overrides::default()
    }) {
        Err(error @ kubeconfig::Error::SeveralContexts(_)) => {
            Err(anyhow!("{error}; choose with --member-context"))
        }
        other => Ok(other?),
    }
}

#[derive(clap::Args)]
pub struct MemberFlags {
    /// A kubeconfig for the member, where the stored credential may not do the work there
    #[arg(short = 'p', long, value_name = "FILE")]
    pub kubeconfig_path: Option<PathBuf>,
    /// The context to use in that kubeconfig [default: its current one]
    #[arg(long, value_name = "CONTEXT", requires = "kubeconfig_path")]
    member_context: Option<String>,
}

impl MemberFlags {
    /// Reads the file, so that a bad one is refused before any write.
    pub fn load(&self) -> Result<Option<Resolved>> {
        let Some(path) = &self.kubeconfig_path else {
            return Ok(None);
        };
        let resolved = resolve(&read(path)?, self.member_context.as_deref());
        resolved
            .map(Some)
            .with_context(|| format!("cannot use the kubeconfig {}", shown_path(path)))
    }
}

/// A client from `--kubeconfig-path`, once it is sure to lead to `entry`'s cluster.
pub async fn connect_checked(hub: &Hub<'_>, given: &Resolved, entry: &Entry) -> Result<Client> {
    let client = client::connect(&given.access, &hub.member_options()).await?;
    let proof = probe::prove(&client).await?;
    match (entry.id(), proof.id) {
        (Some(recorded), Some(found)) => ensure!(
            recorded == found,
            "--kubeconfig-path leads to another cluster; give this member's"
        ),
        _ if entry
            .secret()
            .and_then(|secret| secret.endpoint().ok())
            .as_ref()
            == Some(&given.access.server.endpoint) => {}
        _ => bail!(
            "nothing shows that --kubeconfig-path leads to this member; give one that may read the namespace kube-system"
        ),
    }
    Ok(client)
}
