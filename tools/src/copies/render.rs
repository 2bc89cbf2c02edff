//! What one cluster's copy should hold.

use fleet_core::{
    Connection, Endpoint,
    keys::{self, label},
    secret::{Contents, SecretView},
};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::{Obstacle, marks};
use crate::{Cluster, argocd::is_imported, integrations::Publish};

pub(crate) const MAX_LABEL_VALUE: usize = 63;

/// How one tool's copy holds a cluster in a Secret.
pub trait Format: Sync {
    /// What stands before the cluster's name in the name of a copy that we made.
    fn prefix(&self) -> &'static str;

    /// Whether a copy that has some other name is this tool's, as one is after an import.
    fn was_adopted(&self, _copy: &Secret) -> bool {
        false
    }

    /// Whether the tool would still find an address and a credential in `copy`.
    fn has_expected_keys(&self, copy: &Secret) -> bool;

    fn connection(&self, copy: &Secret) -> Option<Connection>;

    fn endpoint(&self, copy: &Secret) -> Option<Endpoint> {
        Some(self.connection(copy)?.server.endpoint)
    }

    /// Why the tool cannot be given this cluster, if there is a reason.
    fn obstacle_to_copying(&self, cluster: &str, connection: &Connection) -> Option<Obstacle>;

    /// Sets what a new copy starts with, and is never put back later.
    fn init_new_copy(&self, copy: &mut Secret, source: &ClusterToCopy<'_>);

    /// Puts the tool's part of `copy` right, and leaves all else as it was.
    fn fill(&self, copy: &mut Secret, source: &ClusterToCopy<'_>);

    fn name_for(&self, cluster: &str) -> String {
        format!("{}{cluster}", self.prefix())
    }

    /// Whether `copy` has the name that we give to this tool's copy of its cluster.
    fn matches_name(&self, copy: &Secret) -> bool {
        let rest = SecretView::from(copy).name.strip_prefix(self.prefix());
        rest.is_some() && rest == marks::cluster_of(copy)
    }

    /// The cluster's connection, if a copy for this tool can hold it.
    fn express(&self, cluster: &Cluster) -> Result<Connection, Obstacle> {
        let contents = cluster.secret().map(|secret| secret.contents());
        let connection = match contents.transpose().map_err(Obstacle::Invalid)? {
            Some(Contents::Direct(connection)) => connection,
            Some(Contents::Dynamic(_)) => return Err(Obstacle::Dynamic),
            Some(Contents::GatewayOnly(_)) | None => return Err(Obstacle::NoCredential),
        };
        if cluster.name().len() > MAX_LABEL_VALUE {
            return Err(Obstacle::LongName);
        }
        self.obstacle_to_copying(cluster.name(), &connection)
            .map_or(Ok(connection), Err)
    }
}

/// One cluster, as one entry publishes it.
pub struct ClusterToCopy<'a> {
    pub format: &'static dyn Format,
    pub entry: &'a Publish,
    /// The registry namespace.
    pub registry: &'a str,
    pub cluster: &'a Cluster,
    pub connection: &'a Connection,
}

impl ClusterToCopy<'_> {
    /// It has no owner: the garbage collector takes one in another namespace for gone.
    pub fn new_copy(&self) -> Secret {
        let name = self.cluster.name();
        let mut copy = Secret {
            type_: Some("Opaque".into()),
            ..Secret::default()
        };
        copy.metadata.name = Some(self.format.name_for(name));
        copy.metadata.namespace = Some(self.entry.namespace.clone());
        (copy.labels_mut()).insert(label::MANAGED_BY.into(), keys::MANAGER.into());
        self.format.init_new_copy(&mut copy, self);
        self.over(copy)
    }

    /// `copy` with all that is ours put right, and all else as it was.
    pub fn over(&self, mut copy: Secret) -> Secret {
        let name = self.cluster.name();
        marks::carry_labels(&mut copy, self.cluster.labels(), self.entry);
        copy.labels_mut().insert(label::COPY_OF.into(), name.into());
        let annotations = copy.annotations_mut();
        annotations.insert(marks::REGISTRY.into(), self.registry.into());
        if !is_imported(&copy) {
            marks::record_source(&mut copy, self.cluster);
        }
        self.format.fill(&mut copy, self);
        copy
    }
}
