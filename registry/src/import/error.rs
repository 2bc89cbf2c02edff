//! Why one of Argo CD's clusters was not imported.

use fleet_tools::{argocd::Unreadable, copies::Obstacle, integrations::BrokenIntegrations};

use crate::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(
        "{0}; join it with `kubectl fleet join --service-account` at the same address, and import it again"
    )]
    Unstorable(Unreadable),
    #[error(transparent)]
    Unreadable(Unreadable),
    #[error("Argo CD has its server in Secret {0} too, and may use either; delete one")]
    ListedTwice(String),
    #[error(
        "{0} keeps its Secret, and would undo each renewal; have that write the fleet's Secret instead"
    )]
    Owned(String),
    #[error("its Secret is immutable or being deleted, so it cannot be kept in step")]
    Unchangeable,
    #[error("{0}; join it with --name at the same address, and import it again")]
    NoName(String),
    #[error(
        "it is in the fleet as \"{0}\" at another address, and Argo CD's must not change; detach that, and import it again"
    )]
    OtherAddress(String),
    #[error(
        "it does not match the publish entry's selector {0}, so its Secret would be removed; label it, or widen the selector"
    )]
    NotSelected(String),
    #[error(
        "publishing \"{cluster}\" would change {what} of Argo CD's Secret, by which it chooses what to deploy; make the two agree first"
    )]
    WouldChange { cluster: String, what: String },
    #[error(
        "\"{0}\" was detached, renamed or replaced meanwhile, so Argo CD's Secret is not its copy; import it again if the fleet should have it"
    )]
    Departed(String),
    #[error("it could not be published: {0}")]
    Unpublishable(#[from] Obstacle),
    #[error("{0}; correct it, since it says what becomes of an imported Secret")]
    Integrations(#[from] BrokenIntegrations),
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<Unreadable> for ImportError {
    fn from(cause: Unreadable) -> Self {
        match cause {
            Unreadable::Login(_) => Self::Unstorable(cause),
            _ => Self::Unreadable(cause),
        }
    }
}
