//! `--dry-run`, and the request parameters that follow from it.

use std::fmt::Display;

use fleet_core::keys;
use kube::api::{DeleteParams, PatchParams, PostParams};

#[derive(Clone, Copy, clap::Args)]
pub struct DryRunFlag {
    /// Check everything but change nothing; `server` also sends each write to the hub as a dry run
    #[arg(id = "dry_run", long = "dry-run", value_name = "HOW", value_enum, num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "client", hide_default_value = true)]
    pub mode: DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

impl DryRun {
    pub fn is_on(self) -> bool {
        self != Self::None
    }

    /// Awaits `write`, unless this is a client dry run. Give the write this value's parameters.
    pub async fn send<T>(
        self,
        write: impl Future<Output = kube::Result<T>>,
    ) -> kube::Result<Option<T>> {
        if self == Self::Client {
            Ok(None)
        } else {
            write.await.map(Some)
        }
    }

    pub fn post(self) -> PostParams {
        PostParams {
            dry_run: self.is_on(),
            field_manager: Some(keys::MANAGER.to_owned()),
        }
    }

    pub fn patch(self) -> PatchParams {
        PatchParams {
            dry_run: self.is_on(),
            ..PatchParams::apply(keys::MANAGER)
        }
    }

    pub fn delete(self) -> DeleteParams {
        DeleteParams {
            dry_run: self.is_on(),
            ..DeleteParams::default()
        }
    }

    /// Marks a line of output that a dry run only predicts.
    pub fn mark(self, line: impl Display) -> String {
        match self {
            Self::None => line.to_string(),
            Self::Client => format!("{line} (dry run)"),
            Self::Server => format!("{line} (server dry run)"),
        }
    }

    /// The result for one cluster, as in `cluster "prod" detached`.
    pub fn result(self, cluster: impl Display, outcome: impl Display) -> String {
        self.mark(format_args!("cluster \"{cluster}\" {outcome}"))
    }
}
