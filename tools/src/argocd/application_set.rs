//! Which clusters an ApplicationSet selects, and which changes make it delete an Application.
//!
//! A set deletes each of its Applications whose name it no longer generates. So a change is fatal
//! if it ends a cluster generator's match, or alters a parameter that the names depend on.
//! Templates are not run, and whatever cannot be told counts as fatal.

mod generator;
mod parameters;

use std::sync::Arc;

use fleet_core::json::Node;

use self::generator::{ClusterGenerator, Generators, Part};
use self::parameters::Parameters;
use super::cluster::ArgoCluster;
use crate::usage::ObjectId;

#[derive(Debug)]
pub struct ApplicationSet {
    pub(crate) id: Arc<ObjectId>,
    /// Whether it brings the destination of an existing Application up to date.
    updates: bool,
    /// Whether it leaves the finalizer that deletes the workloads off its Applications, unless its
    /// template lists that.
    pub(crate) preserves_resources: bool,
    /// `None` if there are too many to keep. Any change may then be fatal.
    generators: Option<Generators>,
}

impl ApplicationSet {
    /// Where the hub lists the sets of every namespace.
    pub const PATH: &str = "/apis/argoproj.io/v1alpha1/applicationsets";
    pub const CRD: &str = "applicationsets.argoproj.io";

    pub fn path_of(namespace: &str, name: &str) -> String {
        format!("/apis/argoproj.io/v1alpha1/namespaces/{namespace}/applicationsets/{name}")
    }

    pub fn is_kind(group: &str, kind: &str) -> bool {
        (group, kind) == ("argoproj.io", "ApplicationSet")
    }

    pub fn read(set: Node<'_>) -> Self {
        let [metadata, spec] = set.fields(["metadata", "spec"]);
        let [namespace, name] = metadata.fields(["namespace", "name"]).map(Node::text);
        let [policy, ignored] = spec.fields(["syncPolicy", "ignoreApplicationDifferences"]);
        let [sync, preserves] = policy.fields(["applicationsSync", "preserveResourcesOnDeletion"]);
        // The controller's own `--policy` may overrule `applicationsSync`, and cannot be seen from
        // here. So a set is taken to delete whatever it says, and to update only if it allows that.
        let may_update = !matches!(
            sync.text().as_deref(),
            Some("create-only" | "create-delete")
        );
        Self {
            id: Self::identify(namespace.as_deref(), &name.unwrap_or_default()),
            updates: may_update && !ignored.json().contains("destination"),
            preserves_resources: preserves.decode() == Some(true),
            generators: Generators::read(spec),
        }
    }

    pub(crate) fn identify(namespace: Option<&str>, name: &str) -> Arc<ObjectId> {
        Arc::new(ObjectId {
            kind: "ApplicationSet".into(),
            namespace: namespace.map(Box::from),
            name: name.into(),
        })
    }

    fn generators(&self) -> impl Iterator<Item = &ClusterGenerator> {
        self.generators.iter().flat_map(|it| &it.of_clusters)
    }

    /// Whether one of its cluster generators yields the cluster.
    pub(crate) fn selects(&self, cluster: &ArgoCluster) -> bool {
        let parameters = Parameters::of(cluster);
        self.generators()
            .any(|generator| generator.part == Part::Generates && generator.yields(&parameters))
    }

    /// Whether the Applications that it makes for a cluster are sure to deploy to that cluster.
    pub(crate) fn deploys_to_each_own(&self) -> bool {
        (self.generators.as_ref()).is_some_and(|it| it.destination.is_some())
    }

    /// Whether it gives the cluster's Applications a new server by itself.
    pub(crate) fn follows_server_of(&self, cluster: &ArgoCluster) -> bool {
        let destination = self.generators.as_ref().and_then(|it| it.destination);
        self.updates && destination == Some("server") && self.selects(cluster)
    }

    /// Whether it has Applications on `cluster` only because it selects that cluster's Secret.
    pub(crate) fn ends_with(&self, cluster: &ArgoCluster) -> bool {
        let has_others = (self.generators.as_ref()).is_none_or(|it| it.has_others);
        !has_others && self.deploys_to_each_own() && self.selects(cluster)
    }

    /// Whether `namesake` may hide `cluster`. A generator keeps only one Secret of each name.
    pub(crate) fn hides(&self, cluster: &ArgoCluster, namesake: &ArgoCluster) -> bool {
        let (cluster, namesake) = (Parameters::of(cluster), Parameters::of(namesake));
        self.generators.is_none()
            || (self.generators()).any(|it| it.yields(&cluster) && it.lists(&namesake))
    }

    /// Whether it would delete an Application if the Secret of `cluster` went.
    pub(crate) fn deletes_without(&self, cluster: &ArgoCluster) -> bool {
        let cluster = Parameters::of(cluster);
        self.generators.is_none() || self.generators().any(|it| it.yields(&cluster))
    }

    /// Whether it would delete an Application that it generated for `before`.
    pub(crate) fn deletes_on(&self, before: &ArgoCluster, after: &ArgoCluster) -> bool {
        let (before, after) = (Parameters::of(before), Parameters::of(after));
        let changed = before.changes(&after);
        if self.generators.is_none() {
            return !changed.is_empty();
        }
        let is_taken_over = || self.generators().any(|it| it.is_plain && it.yields(&after));
        self.generators().any(|generator| {
            let (did, does) = (generator.yields(&before), generator.yields(&after));
            let renames = did && changed.iter().any(|it| generator.names_by(it));
            renames
                || match generator.part {
                    Part::Generates => did && !does && !(generator.is_plain && is_taken_over()),
                    Part::Renames => did != does,
                }
        })
    }
}

#[cfg(test)]
mod tests;
