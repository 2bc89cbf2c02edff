//! What the join engines share, and the engine that stores a Secret.

mod applications;
mod candidate;
mod roster;
mod secret_engine;
mod trial;

use std::collections::BTreeSet;

use fleet_core::labels::Labels;
use k8s_openapi::api::core::v1::Secret;

pub use self::{
    applications::report_matches,
    candidate::{Candidate, Source, Sources},
    roster::Roster,
    secret_engine::{SecretEngine, SecretFlags},
};
use crate::flags::DryRun;

/// The flags that mean the same to every engine.
pub struct Settings {
    pub dry_run: DryRun,
    /// A namespace to make on the member.
    pub create_namespace: Option<String>,
    pub allow_duplicate: bool,
    /// In a batch the hub's own context is skipped; alone, it is refused.
    pub is_batch: bool,
    /// The names of the clusters that come from a backup.
    pub restored: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Joined,
    Renewed,
    Relabelled,
    Unchanged,
    SkippedHub,
}

/// How one cluster's join ended.
pub struct Joined {
    pub name: String,
    pub change: Change,
    /// The labels that the cluster has now.
    pub labels: Labels,
    /// The Secret as it is, or would be, stored.
    pub secret: Option<Secret>,
}

impl Joined {
    pub fn skipped_hub(candidate: &Candidate) -> Self {
        Self {
            name: candidate.name.to_string(),
            change: Change::SkippedHub,
            labels: Labels::new(),
            secret: None,
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Joined => "joined",
            Self::Renewed => "renewed",
            Self::Relabelled => "updated",
            Self::Unchanged => "unchanged",
            Self::SkippedHub => "skipped: it is the hub",
        })
    }
}
