//! The clusters that copies are planned from.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use fleet_core::keys::annotation;
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::marks::source_of;
use crate::{
    Cluster,
    argocd::{
        self,
        origin::{Origin, is_imported},
    },
    integrations::Publish,
    ocm::ManagedCluster,
    packed::PackedSecret,
};

/// The clusters of one registry namespace. They are kept packed, so each look gives a new value.
#[derive(Default)]
pub struct Clusters {
    pub namespace: String,
    by_name: BTreeMap<Arc<str>, Objects>,
    /// The hash of each of a cluster's [`ties`], with its name.
    by_tie: BTreeSet<(u64, Arc<str>)>,
    hasher: RandomState,
}

struct Objects {
    secret: Option<PackedSecret>,
    managed: Option<Box<ManagedCluster>>,
}

impl Objects {
    fn cluster(&self) -> Option<Cluster> {
        let secret = self.secret.as_ref().map(PackedSecret::unpack);
        Cluster::from_objects(secret, self.managed.as_deref().cloned())
    }
}

/// What a copy may know `cluster` by, whatever its name: its first UID, its address, and the
/// Secrets that it was imported from.
fn ties(cluster: &Cluster) -> impl Iterator<Item = String> {
    let endpoint = cluster.secret().and_then(|it| it.endpoint().ok());
    let origins = Origin::all(cluster).into_values().map(|it| it.secret);
    let first_uid = cluster.first_uid().map(str::to_owned);
    origins
        .chain(first_uid)
        .chain(endpoint.map(|it| it.to_string()))
}

impl Clusters {
    pub fn new(namespace: &str, clusters: impl IntoIterator<Item = Cluster>) -> Self {
        let mut all = Self {
            namespace: namespace.to_owned(),
            ..Self::default()
        };
        for cluster in clusters {
            let name = cluster.name().to_owned();
            let (secret, managed) = match cluster {
                Cluster::Secret(secret) => (Some(secret), None),
                Cluster::Managed { cluster, addon } => (addon, Some(*cluster)),
            };
            all.set(&name, secret.map(|it| PackedSecret::new(*it)), managed);
        }
        all
    }

    /// Keeps the cluster that the objects of that name make, or forgets the name if they make none.
    pub fn set(
        &mut self,
        name: &str,
        secret: Option<PackedSecret>,
        managed: Option<ManagedCluster>,
    ) {
        let name = Arc::<str>::from(name);
        let key = |tie: String| (self.hasher.hash_one(tie), Arc::clone(&name));
        if let Some(before) = self.by_name.remove(&name).and_then(|it| it.cluster()) {
            ties(&before).for_each(|tie| _ = self.by_tie.remove(&key(tie)));
        }
        let managed = managed.map(Box::new);
        let objects = Objects { secret, managed };
        if let Some(cluster) = objects.cluster() {
            self.by_tie.extend(ties(&cluster).map(key));
            self.by_name.insert(name, objects);
        }
    }

    pub fn get(&self, name: &str) -> Option<Cluster> {
        self.by_name.get(name)?.cluster()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// In order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.by_name.keys().map(AsRef::as_ref)
    }

    /// The cluster of that name, if `entry` is to publish it.
    pub fn chosen(&self, name: &str, entry: &Publish) -> Option<Cluster> {
        self.get(name).filter(|cluster| is_chosen(cluster, entry))
    }

    /// The clusters that are one and the same under several names, as they are during a rename.
    pub fn with_first_uid(&self, uid: &str) -> impl Iterator<Item = Cluster> {
        let tied = self.tied_to([uid.to_owned()]);
        tied.filter(move |cluster| cluster.first_uid() == Some(uid))
    }

    /// Every cluster that `copy` may have been made from or imported as, and perhaps others.
    pub(super) fn candidates_for(&self, copy: &Secret) -> impl Iterator<Item = Cluster> {
        let ties = match is_imported(copy) {
            true => {
                let endpoint = argocd::secret::endpoint(copy).ok();
                [Some(copy.name_any()), endpoint.map(|it| it.to_string())]
            }
            false => [source_of(copy).map(str::to_owned), None],
        };
        self.tied_to(ties.into_iter().flatten())
    }

    /// In the order of their names.
    fn tied_to(&self, ties: impl IntoIterator<Item = String>) -> impl Iterator<Item = Cluster> {
        let mut names = BTreeSet::new();
        for hash in ties.into_iter().map(|tie| self.hasher.hash_one(tie)) {
            let from = self.by_tie.range((hash, Arc::default())..);
            names.extend(from.take_while(|it| it.0 == hash).map(|it| &it.1));
        }
        names.into_iter().filter_map(|name| self.get(name))
    }
}

/// Whether `entry` is to publish `cluster`.
pub(super) fn is_chosen(cluster: &Cluster, entry: &Publish) -> bool {
    entry.selects(cluster.labels()) && cluster.annotation(annotation::TRIAL_FOR).is_none()
}
