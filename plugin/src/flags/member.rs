//! Reading a member's kubeconfig, and `--kubeconfig-path`.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use fleet_core::{
    kubeconfig::{self, Kubeconfig, Overrides, Resolved},
    login::Access,
    text::shown_path,
};

/// Reads a member's kubeconfig; `-` is standard input. The caller names the file in an error.
pub fn read(path: &Path) -> Result<Kubeconfig> {
    Ok(if path == "-" {
        Kubeconfig::from_reader(io::stdin(), Path::new(""))?
    } else {
        Kubeconfig::from_file(path)?
    })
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

/// The current context, and then the others as kubectl lists them.
pub fn by_precedence(kubeconfig: &Kubeconfig) -> Vec<&str> {
    let mut contexts: Vec<_> = kubeconfig.context_names().collect();
    contexts.sort_by_key(|&context| Some(context) != kubeconfig.current_context());
    contexts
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
    pub fn load(&self) -> Result<Option<Access>> {
        let Some(path) = &self.kubeconfig_path else {
            return Ok(None);
        };
        read(path)
            .and_then(|kubeconfig| resolve(&kubeconfig, self.member_context.as_deref()))
            .map(|resolved| Some(resolved.access))
            .with_context(|| format!("cannot use the kubeconfig {}", shown_path(path)))
    }
}
