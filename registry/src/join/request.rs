//! What a join is asked for, and how it ends.

use std::{collections::BTreeSet, sync::Arc};

use fleet_core::{ClusterName, labels::Labels, login::Access, secret::Data};
use k8s_openapi::api::core::v1::Secret;

use super::{route::RouteOverrides, turn::Turn};
use crate::{deadline::Deadline, dry_run::DryRun};

/// A cluster that is to join.
pub struct Candidate {
    pub name: ClusterName,
    pub alias: Option<String>,
    pub labels: Labels,
    pub access: Access,
    /// It comes from a backup.
    pub is_backup: bool,
    /// The id in that backup.
    pub saved_id: Option<String>,
    /// The annotations in that backup.
    pub saved_annotations: Labels,
    /// The Secret's data in that backup. The keys that are not the connection's are kept.
    pub saved_data: Data,
    /// Decides which candidate joins when several of a batch are the same member. Without turns,
    /// the first to sign in does.
    pub turn: Option<Turn>,
}

impl Candidate {
    /// Without an alias or labels, and not from a backup.
    pub fn new(name: ClusterName, access: Access) -> Self {
        Self {
            name,
            alias: None,
            labels: Labels::new(),
            access,
            is_backup: false,
            saved_id: None,
            saved_annotations: Labels::new(),
            saved_data: Data::new(),
            turn: None,
        }
    }

    /// Call between signing in and the check for duplicates. The wait does not count against `deadline`.
    pub async fn wait_for_turn(&self, deadline: Deadline) -> Deadline {
        match &self.turn {
            Some(turn) => deadline.paused_for(turn.wait()).await,
            None => deadline,
        }
    }

    /// Call once the member is claimed, or needs no claim because it has joined.
    pub fn end_turn(&self) {
        self.turn.iter().for_each(Turn::end);
    }
}

/// What holds for every cluster of a batch.
#[derive(Default)]
pub struct JoinOptions {
    pub dry_run: DryRun,
    /// A namespace to make on the member.
    pub create_namespace: Option<String>,
    /// Whether a member may join under a second name.
    pub allow_duplicate: bool,
    /// The names of the clusters that come from a backup.
    pub restored: Arc<BTreeSet<String>>,
    /// Whether a member that has joined gets the new credential.
    pub overwrite: bool,
    /// Whether a member may take the name, labels and alias of another cluster, in use or not.
    pub replace: bool,
    /// Whether it may do so while that cluster still answers, or is named by its address; revoke a
    /// token that another tool would write again; or take a name that an OCM agent has had.
    pub force: bool,
    /// Whether a credential that ends within a day may be stored.
    pub allow_expiring: bool,
    /// Whether a credential may go to a plain http address.
    pub allow_http: bool,
    pub verify: Verify,
    pub mint: Mint,
    /// The role of a minted token; else that of the stored one, or `cluster-admin`.
    pub cluster_role: Option<String>,
    /// The member's namespace for a minted token; else that of the stored one, or `kube-system`.
    pub account_namespace: Option<String>,
    /// Whether that namespace is made if it is missing.
    pub create_account_namespace: bool,
    pub route: RouteOverrides,
}

/// How the credential is proved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verify {
    #[default]
    Directly,
    ViaGateway,
    /// The stored address is not tried. The kubeconfig's still is, to mint or to identify the member.
    Skip,
}

/// When the login is used only to make a ServiceAccount token, which is stored in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mint {
    /// The login's own credential is stored, even in place of a minted token.
    Never,
    /// To renew a cluster that has a minted token.
    #[default]
    IfMinted,
    /// Then, and for a login that cannot be stored.
    IfUnstorable,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Joined,
    Renewed,
    /// Another member had the name.
    Replaced,
    Relabelled,
    Unchanged,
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
