//! Why a cluster cannot be published.

use fleet_core::secret::Defect;

/// Any copy that the cluster has stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "the hub has no address and credential for it, as for any cluster that joined through OCM; join it with a kubeconfig, or leave it out with the entry's selector"
    )]
    NoCredential,
    #[error(
        "its Dynamic credential is a command that only the cluster gateway may run; replace it with `kubectl fleet join --service-account --overwrite`"
    )]
    Dynamic,
    #[error(
        "its TLS is not verified, which Flux does not allow; store its CA with `kubectl fleet join --overwrite`"
    )]
    UnverifiedTls,
    #[error("its Secret is malformed: {0}")]
    Invalid(Defect),
    #[error("its name is longer than the 63 characters of a label value; rename it")]
    LongName,
    #[error(
        "its name or server is the one that Argo CD keeps for the hub; rename it, or leave it out with the entry's selector"
    )]
    ArgoCdsHub,
    #[error(
        "Secret {secret} has the copy's name and is not ours; delete it, or rename the cluster"
    )]
    NameTaken { secret: String },
    #[error(
        "Argo CD already has its {field} in Secret {secret}; if that is this cluster, make it the copy with `kubectl fleet import argocd --from-namespace {namespace} {secret}`"
    )]
    KnownToArgoCd {
        field: &'static str,
        namespace: String,
        secret: String,
    },
    #[error(
        "Argo CD already has its {field} in Secret {secret}, the copy of \"{cluster}\"; detach one of the two, or leave one out with the entry's selector"
    )]
    Duplicate {
        field: &'static str,
        secret: String,
        cluster: String,
    },
    #[error(
        "it waits for the copy of its former name \"{cluster}\" to go; if the rename was cut off, run it again"
    )]
    Renaming { secret: String, cluster: String },
    #[error(
        "Secret {secret} is the copy of another cluster of that name, from registry namespace {registry}; delete it if nothing needs it"
    )]
    OtherRegistry { secret: String, registry: String },
    #[error(
        "Secret {secret} is labelled as its copy, but was imported for another server; remove its label kubectl-fleet.dev/copy-of, and import it again if the fleet should have it"
    )]
    OtherMember { secret: String },
    #[error(
        "its annotation kubectl-fleet.dev/copy-limits is damaged, so its copies and their limits are unknown; correct or remove that"
    )]
    DamagedRecord,
}

impl Obstacle {
    /// One word for an Event or a metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoCredential => "NoCredential",
            Self::Dynamic => "DynamicCredential",
            Self::UnverifiedTls => "UnverifiedTLS",
            Self::Invalid(_) | Self::DamagedRecord => "Invalid",
            Self::LongName => "NameTooLong",
            Self::NameTaken { .. } | Self::OtherRegistry { .. } => "NameTaken",
            Self::ArgoCdsHub | Self::KnownToArgoCd { .. } => "KnownToArgoCD",
            Self::Duplicate { .. } => "Duplicate",
            Self::Renaming { .. } => "Renaming",
            Self::OtherMember { .. } => "OtherMember",
        }
    }

    /// The Secret in the target's namespace that stands in the way.
    pub fn secret(&self) -> Option<&str> {
        match self {
            Self::NameTaken { secret }
            | Self::KnownToArgoCd { secret, .. }
            | Self::Duplicate { secret, .. }
            | Self::Renaming { secret, .. }
            | Self::OtherMember { secret }
            | Self::OtherRegistry { secret, .. } => Some(secret),
            _ => None,
        }
    }
}
