//! All that is kept of one object, and what it is found by.

use std::sync::Arc;

use super::ObjectId;
use super::digests::{Digests, FEW_NAMES};
use crate::argocd::{Address, ArgoCluster};
use crate::kubevela::addon_of;

#[derive(Clone, Debug)]
pub struct Entry {
    pub user: Arc<ObjectId>,
    /// The resource version that was read.
    pub version: Box<str>,
    /// The length of the object's JSON.
    pub size: usize,
    /// The clusters that the object names, or why those cannot be told.
    pub clusters: Result<Box<[Box<str>]>, Box<str>>,
    /// In place of `clusters`, if they were many and the entry is compact.
    pub(super) digests: Option<Digests>,
    /// What the object is found by, beside its clusters.
    pub(super) keys: Box<[Key]>,
    pub(crate) role: Role,
}

impl Entry {
    /// Of many cluster names it then keeps only digests. Those still tell whether the object uses a
    /// given cluster, but the names cannot be listed.
    pub fn compact(&mut self) {
        if let Some(names) = self
            .clusters
            .as_mut()
            .ok()
            .filter(|it| it.len() > FEW_NAMES)
        {
            self.digests = Some(Digests::of(&std::mem::take(names)));
        }
    }

    /// Whether it is a tracker that counts only if no Application shows it to be an add-on's.
    pub fn may_be_an_addons(&self) -> bool {
        matches!(&self.role, Role::TrackerOf(application) if addon_of(application).is_some())
    }

    /// What it says of a cluster, if it is one of Argo CD's Secrets.
    pub fn argo_cluster(&self) -> Option<&Arc<ArgoCluster>> {
        match &self.role {
            Role::ArgoCluster(cluster) => Some(cluster),
            _ => None,
        }
    }

    pub(super) fn all_keys(&self) -> impl Iterator<Item = Key> {
        let clusters = self.clusters.iter().flatten().cloned().map(Key::Cluster);
        clusters.chain(self.keys.iter().cloned())
    }
}

/// What an object is to the objects of other sources.
#[derive(Clone, Debug, Default)]
pub(crate) enum Role {
    #[default]
    Independent,
    /// The Application of a KubeVela add-on. Its trackers do not count, and only it shows that they
    /// are an add-on's.
    Addon,
    TrackerOf(Arc<ObjectId>),
    Generated(Generated),
    ArgoCluster(Arc<ArgoCluster>),
}

/// An Argo CD Application that an ApplicationSet owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Generated {
    pub set: Arc<ObjectId>,
    /// Whether it has the finalizer that deletes its workloads with it.
    pub cascades: bool,
    /// Whether the set has `preserveResourcesOnDeletion`. Only a verdict that has read the set knows.
    pub is_set_preserving: bool,
}

/// Something that objects name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Cluster(Box<str>),
    /// Named by a tool's objects in the registry namespace, which can read a cluster's own Secret.
    RegistrySecret(Box<str>),
    /// A `KEY=VALUE` that a KubeVela Application or Policy selects clusters by.
    SelectedLabel(Box<str>),
    /// Stands for the selected labels of an object that has too many to keep.
    AnyLabel,
    /// Named by the Applications of the Argo CD in that namespace; without one, of any.
    Destination(Option<Box<str>>, Address),
    /// The address of a cluster Secret of the Argo CD in that namespace.
    ArgoSecret(Box<str>, Address),
    /// The cluster that one of Argo CD's Secrets is a copy of.
    CopyOf(Box<str>),
    /// The ApplicationSet that owns an Argo CD Application.
    GeneratedBy(Arc<ObjectId>),
}
