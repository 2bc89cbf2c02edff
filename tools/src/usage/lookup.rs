//! The questions that the rules ask, of a whole scan or of the webhook's caches alike.

use std::fmt;
use std::sync::Arc;

use super::{Generated, Key, ObjectId, Role};
use crate::argocd::{Address, ArgoCluster};
use crate::integrations::BrokenIntegrations;
use crate::tool::{Description, Tool};

/// Why it cannot be determined whether a cluster is in use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read {what}: {reason}")]
pub struct UsageUnknown {
    pub what: String,
    pub reason: String,
    /// Whether the reader lacks a permission that comes with an integration.
    pub lacks_role: bool,
}

impl UsageUnknown {
    pub fn new(what: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            reason: reason.to_string(),
            lacks_role: false,
        }
    }
}

impl From<BrokenIntegrations> for UsageUnknown {
    fn from(broken: BrokenIntegrations) -> Self {
        Self::new("the integrations", broken)
    }
}

/// An object that uses a cluster, with the ApplicationSet that would make it again if it were deleted.
#[derive(Clone, Debug)]
pub struct Use {
    pub object: Arc<ObjectId>,
    pub(crate) generated: Option<Generated>,
}

impl PartialEq for Use {
    fn eq(&self, other: &Self) -> bool {
        self.object == other.object
    }
}

impl Use {
    pub(crate) fn is_generated_by(&self, set: &ObjectId) -> bool {
        self.generated.as_ref().is_some_and(|it| *it.set == *set)
    }

    pub fn is_in(&self, tool: Tool, namespace: &str) -> bool {
        self.object.tool() == Some(tool) && self.object.namespace.as_deref() == Some(namespace)
    }

    /// What becomes of it when its cluster is detached by force, and what to do.
    pub fn forced_detach_advice(&self) -> &'static str {
        let description = self
            .object
            .tool()
            .map_or(&Description::EMPTY, Tool::description);
        description.forced_detach_advice
    }
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.generated {
            Some(Generated { set, .. }) => write!(f, "{} of {set}", self.object),
            None => self.object.fmt(f),
        }
    }
}

/// The objects that name some keys.
#[derive(Default)]
pub struct Found {
    pub(crate) uses: Vec<Use>,
    pub(crate) argo_clusters: Vec<Arc<ArgoCluster>>,
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.argo_clusters.is_empty()
    }

    pub(super) fn push(&mut self, object: Arc<ObjectId>, role: Option<Role>) {
        let generated = match role {
            Some(Role::ArgoCluster(cluster)) => return self.argo_clusters.push(cluster),
            Some(Role::Generated(generated)) => Some(generated),
            _ => None,
        };
        self.uses.push(Use { object, generated });
    }

    pub(super) fn sorted(mut self) -> Self {
        self.uses.sort_by(|a, b| a.object.cmp(&b.object));
        self.uses.dedup_by(|a, b| a.object == b.object);
        self
    }
}

/// A view of every source.
pub trait Lookup {
    fn find(&self, keys: &[Key]) -> Result<Found, UsageUnknown>;

    /// Whatever names the cluster or one of its copies, sorted, each once.
    fn uses_of(&self, cluster: &str) -> Result<Vec<Use>, UsageUnknown> {
        let keys = [Key::Cluster, Key::RegistrySecret, Key::CopyOf];
        let mut found = self.find(&keys.map(|key| key(cluster.into())))?;
        if found.argo_clusters.is_empty() {
            return Ok(found.uses);
        }
        for copy in &found.argo_clusters {
            found.uses.extend(self.applications_on(copy)?);
        }
        Ok(found.sorted().uses)
    }

    /// Drops the objects that name the cluster's own Secret, as one in the registry namespace can.
    fn keep_users_of_copies(&self, cluster: &str, uses: &mut Vec<Use>) -> Result<(), UsageUnknown> {
        let direct = self.find(&[Key::RegistrySecret(cluster.into())])?.uses;
        uses.retain(|it| !direct.contains(it));
        Ok(())
    }

    /// The Secrets by which each Argo CD knows a cluster of the fleet.
    fn argo_copies_of(&self, cluster: &str) -> Result<Vec<Arc<ArgoCluster>>, UsageUnknown> {
        Ok(self.find(&[Key::CopyOf(cluster.into())])?.argo_clusters)
    }

    /// The Argo CD Applications that name the cluster in either way.
    fn applications_on(&self, cluster: &ArgoCluster) -> Result<Vec<Use>, UsageUnknown> {
        self.applications_at(&cluster.namespace, cluster.addresses())
    }

    /// The Applications of the Argo CD in `namespace` with one of these destinations.
    fn applications_at(
        &self,
        namespace: &str,
        addresses: impl IntoIterator<Item = Address>,
    ) -> Result<Vec<Use>, UsageUnknown> {
        let keys = addresses.into_iter().flat_map(|address| {
            [Some(namespace.into()), None].map(|it| Key::Destination(it, address.clone()))
        });
        Ok(self.find(&Vec::from_iter(keys))?.uses)
    }
}
