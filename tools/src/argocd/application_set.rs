//! Which clusters an ApplicationSet selects, and which changes make it delete an Application.
//!
//! A set deletes each of its Applications whose name it no longer generates. So a change is fatal
//! if it ends a cluster generator's match, or alters a parameter that the names depend on.

mod generator;
mod parameters;

use std::sync::Arc;

use fleet_core::json::Node;

use self::generator::{ClusterGenerator, Part, cluster_generators};
use self::parameters::Parameters;
use super::cluster::{Address, ArgoCluster};
use super::template::reads;
use crate::usage::User;

#[derive(Debug)]
pub struct ApplicationSet {
    pub(crate) id: Arc<User>,
    /// Whether its sync policy lets it delete Applications.
    pub(crate) deletes: bool,
    /// Where its Applications go, if that is the same for every cluster, as it is for the hub.
    pub(crate) fixed_destination: Option<Address>,
    /// Whether it takes the finalizer that deletes the workloads off its Applications.
    pub(crate) preserves_resources: bool,
    /// `None` if there are too many to keep. Any change may then be fatal.
    generators: Option<Vec<ClusterGenerator>>,
}

impl ApplicationSet {
    /// Where the hub lists the sets of every namespace.
    pub const PATH: &str = "/apis/argoproj.io/v1alpha1/applicationsets";

    pub fn read(set: Node<'_>) -> Self {
        let [metadata, spec] = set.fields(["metadata", "spec"]);
        let [namespace, name] = metadata.fields(["namespace", "name"]).map(Node::text);
        let [generators, template, patch, policy] =
            spec.fields(["generators", "template", "templatePatch", "syncPolicy"]);
        let [sync, preserves] = policy.fields(["applicationsSync", "preserveResourcesOnDeletion"]);
        let [to_name, to_server] = template
            .get("spec")
            .get("destination")
            .fields(["name", "server"])
            .map(|it| {
                it.text()
                    .filter(|text| !text.contains("{{"))
                    .unwrap_or_default()
            });
        Self {
            id: Self::identify(namespace.as_deref(), &name.unwrap_or_default()),
            deletes: !matches!(
                sync.text().as_deref(),
                Some("create-only" | "create-update")
            ),
            preserves_resources: preserves.decode() == Some(true),
            fixed_destination: Address::name(&to_name).or_else(|| Address::server(&to_server)),
            generators: cluster_generators(generators, template, patch),
        }
    }

    pub(crate) fn identify(namespace: Option<&str>, name: &str) -> Arc<User> {
        Arc::new(User {
            kind: "ApplicationSet".into(),
            namespace: namespace.map(Box::from),
            name: name.into(),
        })
    }

    /// Whether one of its cluster generators yields the cluster.
    pub(crate) fn selects(&self, cluster: &ArgoCluster) -> bool {
        let parameters = Parameters::of(cluster);
        let mut generators = self.generators.iter().flatten();
        generators
            .any(|generator| generator.part == Part::Generates && generator.yields(&parameters))
    }

    /// Whether it would delete an Application that it generated for `before`.
    pub(crate) fn deletes_on(&self, before: &ArgoCluster, after: &ArgoCluster) -> bool {
        let (before, after) = (Parameters::of(before), Parameters::of(after));
        let changed = before.changes(&after);
        let Some(generators) = &self.generators else {
            return self.deletes && !changed.is_empty();
        };
        let is_taken_over = || generators.iter().any(|it| it.is_plain && it.yields(&after));
        let is_fatal = |generator: &ClusterGenerator| {
            let (did, does) = (generator.yields(&before), generator.yields(&after));
            let renames = || {
                let mut naming = generator.naming.iter();
                naming.any(|action| changed.iter().any(|parameter| reads(action, parameter)))
            };
            let overrides_anew = || did != does || did && renames();
            match generator.part {
                Part::Generates => {
                    did && (renames() || !(does || generator.is_plain && is_taken_over()))
                }
                Part::OverridesValues => generator.is_named_by_values() && overrides_anew(),
                Part::OverridesAny => overrides_anew(),
            }
        };
        self.deletes && generators.iter().any(is_fatal)
    }
}

#[cfg(test)]
mod tests;
