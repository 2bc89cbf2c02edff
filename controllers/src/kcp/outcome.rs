//! What can come of applying the webhooks, and the condition that says so.

use fleet_client::explain;

use crate::runtime::Condition;

/// It must not start with `Workspace`: kcp takes a workspace out of service if a
/// condition with that prefix is False.
pub const CONDITION: &str = "ClusterManagerApplied";

/// Why the webhooks are not as they should be.
#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("{0}")]
    HubFailed(String),
    #[error("{0}")]
    HubDegraded(String),
    #[error("{0}")]
    Ca(String),
    #[error("{0}")]
    Service(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Foreign(String),
    #[error("{0}")]
    NoWorkspace(String),
    /// A request failed.
    #[error("{}", explain(.0.as_ref()))]
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for ApplyError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl ApplyError {
    fn reason(&self) -> &'static str {
        match self {
            Self::HubFailed(_) => "ClusterManagerApplyFailed",
            Self::HubDegraded(_) => "ClusterManagerApplyDegraded",
            Self::Ca(_) => "CABundleUnusable",
            Self::Service(_) => "WebhookServiceUnusable",
            Self::Unreachable(_) => "WebhookUnreachable",
            Self::Foreign(_) => "WebhookConflict",
            Self::NoWorkspace(_) => "WorkspaceNotFound",
            Self::Failed(_) => "WebhookApplyFailed",
        }
    }

    /// Whether it can end without any watch telling us.
    pub fn needs_polling(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NoWorkspace(_))
    }
}

/// What came of setting or removing the condition on a workspace's object.
#[derive(PartialEq)]
pub enum StatusUpdate {
    /// The condition is as it should be, or there is no object to put it on.
    Done,
    /// kcp does not let us. No watch will report it when that changes.
    Forbidden,
}

pub fn condition(outcome: &Result<(), ApplyError>) -> Condition {
    match outcome {
        Ok(()) => Condition::yes(
            CONDITION,
            CONDITION,
            "The cluster manager is applied and its webhooks are in place",
        ),
        Err(obstacle) => Condition::no(CONDITION, obstacle.reason(), obstacle.to_string()),
    }
}
