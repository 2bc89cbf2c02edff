//! The limits that Argo CD's administrators set on a copy. A copy without any is open to every
//! project, so one that is made again must get them back.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
};

use fleet_core::{Endpoint, secret::SecretView};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{
    origin::{Origin, is_imported},
    secret,
};
use crate::{
    Cluster,
    copies::{Clusters, marks},
    integrations::Publish,
};

const NAMESPACES: &str = "namespaces";
const KEYS: [&str; 4] = ["project", NAMESPACES, "clusterResources", "shard"];

/// By their keys in the copy's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Limits(BTreeMap<String, String>);

impl Limits {
    pub fn of(copy: &Secret) -> Self {
        let copy = SecretView::from(copy);
        let mut all =
            Self::from_values(|key| Some(String::from_utf8_lossy(copy.value(key)?).into_owned()));
        let derived = copy.annotation(marks::DERIVED_NAMESPACES);
        all.0
            .retain(|key, value| key != NAMESPACES || Some(value.as_str()) != derived);
        all
    }

    pub(crate) fn from_values(value: impl Fn(&str) -> Option<String>) -> Self {
        let pair = |key: &str| Some((key.to_owned(), value(key).filter(|it| !it.is_empty())?));
        Self(KEYS.into_iter().filter_map(pair).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whoever may annotate a cluster writes its record, so no other key is taken from there.
    pub(crate) fn restore(&self, copy: &mut Secret) {
        for (key, value) in &self.0 {
            if KEYS.contains(&key.as_str()) {
                secret::put(copy, key, value);
            }
        }
    }
}

/// Argo CD lists the whole cluster unless it is told where it may. So a copy gets the namespaces
/// that its role is bound in, unless someone has set others.
pub(super) fn follow_entry(copy: &mut Secret, entry: &Publish) {
    let is_set_by_hand = Limits::of(copy).0.contains_key(NAMESPACES);
    let was_derived = copy
        .annotations_mut()
        .remove(marks::DERIVED_NAMESPACES)
        .is_some();
    match &entry.member_namespaces {
        _ if is_set_by_hand => {}
        Some(bound_in) => {
            let list = Vec::from_iter(bound_in.iter().cloned()).join(",");
            secret::put(copy, NAMESPACES, &list);
            copy.annotations_mut()
                .insert(marks::DERIVED_NAMESPACES.into(), list);
        }
        None if was_derived => drop(copy.data.get_or_insert_default().remove(NAMESPACES)),
        None => {}
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.0.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&Vec::from_iter(pairs).join(" "))
    }
}

/// What ties a copy to its cluster under any name.
#[derive(PartialEq, Eq, Hash)]
enum Tie {
    FirstUid(String),
    Imported { secret: String, server: Endpoint },
}

impl Tie {
    fn of_copy(copy: &Secret) -> Option<Self> {
        Some(if is_imported(copy) {
            let (secret, server) = (copy.name_any(), secret::endpoint(copy).ok()?);
            Self::Imported { secret, server }
        } else {
            Self::FirstUid(marks::source_of(copy)?.to_owned())
        })
    }

    fn of_cluster(cluster: &Cluster, namespace: &str) -> Option<Self> {
        Some(match Origin::of(cluster, namespace) {
            Some(Origin { secret, .. }) => {
                let server = cluster.secret()?.endpoint().ok()?;
                Self::Imported { secret, server }
            }
            None => Self::FirstUid(cluster.first_uid()?.to_owned()),
        })
    }
}

/// The limits of one namespace's copies as they were last seen. They outlast a copy, which may be
/// deleted, or its cluster renamed, before an edit of it has been recorded.
#[derive(Default)]
pub(crate) struct LastSeen(HashMap<Tie, Limits>);

impl LastSeen {
    pub fn note(&mut self, copy: &Secret) {
        self.0
            .extend(Tie::of_copy(copy).map(|tie| (tie, Limits::of(copy))));
    }

    pub fn of(&self, cluster: &Cluster, namespace: &str) -> Option<&Limits> {
        self.0.get(&Tie::of_cluster(cluster, namespace)?)
    }

    /// Forgets the clusters that have left, once they are as many as those that stay.
    pub fn prune(&mut self, clusters: &Clusters, namespace: &str) {
        if self.0.len() > 2 * clusters.names().len() {
            let all = clusters.names().filter_map(|name| clusters.get(name));
            let ties = all.filter_map(|cluster| Tie::of_cluster(&cluster, namespace));
            let ties: HashSet<_> = ties.collect();
            self.0.retain(|tie, _| ties.contains(tie));
        }
    }
}
