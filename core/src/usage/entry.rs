//! All that is kept of one object, and what it is found by.

use std::sync::Arc;

use super::argocd::{Address, ArgoCluster};
use super::digests::Digests;
use super::record::{Record, User};

/// A record, with what it takes to weigh it against the records of other sources.
#[derive(Clone, Debug)]
pub struct Entry {
    pub record: Record,
    /// The length of the object's JSON.
    pub size: usize,
    pub(super) role: Role,
    /// What it is found by, beside the clusters in its record.
    pub(super) keys: Box<[Key]>,
    /// In place of the clusters in its record, if they are many and its collection is compact.
    pub(super) digests: Option<Digests>,
}

impl Entry {
    /// Whether it counts only if no Application shows it to be an add-on's.
    pub fn may_be_an_addons(&self) -> bool {
        matches!(&self.role, Role::TrackerOf(application) if application.addon().is_some())
    }
}

/// What an object is to the objects of other sources.
#[derive(Clone, Debug)]
pub(super) enum Role {
    Independent,
    /// The Application of a KubeVela add-on. Its trackers do not count, and only it shows that they
    /// are an add-on's.
    Addon,
    TrackerOf(Arc<User>),
    Generated(Generated),
    ArgoCluster(Arc<ArgoCluster>),
}

/// An Argo CD Application that an ApplicationSet owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Generated {
    pub set: Arc<User>,
    /// Whether it has the finalizer that deletes its workloads with it.
    pub cascades: bool,
}

/// Something that objects name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Cluster(Box<str>),
    /// Named by Flux's objects in the registry namespace, which can read a cluster's own Secret.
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
}
