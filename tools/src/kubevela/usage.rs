//! Where KubeVela's Applications, Policies and Workflows name clusters.
//!
//! `clusterConnections` is left out because it is history that is never pruned, and label
//! selectors because they count once status shows a placement.

use std::collections::{BTreeMap, BTreeSet};

use fleet_core::{
    json::Node,
    keys::{DEFAULT_NAMESPACE, LOCAL},
};
use serde_json::{Value, json};

use super::tracker;
use crate::usage::{Key, Kind, Object, ObjectId, References, Role};
use crate::workloads::{Target, Workloads, finalizers};

/// An object with more JSON than this in its selectors counts as selecting by every label.
const MAX_SELECTOR_BYTES: usize = 2048;

const GROUP: &str = "core.oam.dev";
/// Marks the Application of an add-on.
const ADDON_LABEL: &str = "addons.oam.dev/name";

pub(super) const KINDS: &[Kind] = &[
    Kind {
        group: GROUP,
        resource: "applications",
        name: "Application",
        version: Some("v1beta1"),
        read_references: |object, found| {
            let spec = object.json.get("spec");
            if is_addon(object) {
                found.role = Role::Addon;
                read_application_spec(found, spec);
            } else {
                found.keys = selected_labels(spec.get("policies").items());
                read_application(found, object.json);
            }
            Ok(())
        },
        read_workloads: Some(application_workloads),
        ..Kind::DEFAULTS
    },
    Kind {
        group: GROUP,
        resource: "policies",
        name: "Policy",
        version: Some("v1alpha1"),
        read_references: |object, found| {
            found.keys = selected_labels([object.json]);
            read_policy(found, object.json);
            Ok(())
        },
        ..Kind::DEFAULTS
    },
    Kind {
        group: GROUP,
        resource: "workflows",
        name: "Workflow",
        version: Some("v1alpha1"),
        read_references: |object, found| {
            read_workflow(found, object.json);
            Ok(())
        },
        ..Kind::DEFAULTS
    },
    TRACKERS,
];

pub const TRACKERS: Kind = Kind {
    group: GROUP,
    resource: "resourcetrackers",
    name: "ResourceTracker",
    version: Some("v1beta1"),
    read_references: |object, found| {
        found.role = tracker::role(object.labels);
        tracker::read(object.json, found)
    },
    ..Kind::DEFAULTS
};

/// The finalizer with which KubeVela only takes its labels off an Application's resources.
const ORPHAN_FINALIZER: &str = "app.oam.dev/orphan-resource";

fn application_workloads(application: Object<'_>) -> Workloads {
    let [metadata, spec, status] = application.json.fields(["metadata", "spec", "status"]);
    let mut named = References::default();
    read_application(&mut named, application.json);
    let named = named.take_clusters().unwrap_or_default();
    let policies = spec.get("policies").items();
    let has_selector = |policy: &Node<'_>| {
        let selector = policy.get("properties").get("clusterLabelSelector");
        selector.exists() || !selected_labels([*policy]).is_empty()
    };
    let selects_by_label = policies.iter().any(has_selector);

    // Those names leave out the hub, which is also where an Application goes that chooses no cluster.
    let is_hub = |cluster: Node<'_>| ["", LOCAL].contains(&&*cluster.text().unwrap_or_default());
    let placed = status
        .fields(["appliedResources", "services"])
        .map(Node::items);
    let listed = policies
        .iter()
        .flat_map(|it| it.get("properties").get("clusters").items());
    let mut mentions = (placed.iter().flatten().map(|it| it.get("cluster"))).chain(listed);
    let is_on_hub = mentions.any(is_hub) || named.is_empty() && !selects_by_label;

    // KubeVela empties the status when a workflow starts over, so until that ends only the trackers tell.
    let is_finished = status.get("workflow").get("finished").decode() == Some(true);
    let tracked = (!is_finished).then(|| Target::Tracked(application.id.clone()));

    let mut finalizers = finalizers(metadata);
    let orphans = finalizers.iter().any(|it| it == ORPHAN_FINALIZER);
    finalizers.extend((!orphans).then(|| ORPHAN_FINALIZER.to_owned()));
    let clusters = named
        .iter()
        .map(|it| &**it)
        .chain(is_on_hub.then_some(LOCAL));
    Workloads {
        targets: clusters.filter_map(Target::named).chain(tracked).collect(),
        how_to_keep: "give it a garbage-collect policy with keepLegacyResource",
        selects_by_label,
        why_kept: orphans.then_some("it has the finalizer that orphans them"),
        keep_workloads_patch: Some(json!({"metadata": {"finalizers": finalizers}})),
        ..Workloads::default()
    }
}

/// Whether an Application is as KubeVela makes one for an add-on. Anyone can copy the label alone.
fn is_addon(application: Object<'_>) -> bool {
    let addon = application.labels.get(ADDON_LABEL).text();
    addon.is_some() && addon.as_deref() == addon_of(application.id)
}

/// The add-on whose Application KubeVela would give this namespace and name.
pub(crate) fn addon_of(application: &ObjectId) -> Option<&str> {
    let name = application.name.strip_prefix("addon-");
    name.filter(|_| application.namespace.as_deref() == Some(DEFAULT_NAMESPACE))
}

/// Labels that a cluster must all have. An empty selector matches every cluster.
pub type Selector = BTreeMap<String, String>;

/// The label selectors of an Application's inline topology policies, leaving out those that a
/// `clusters` list overrides.
pub fn topology_selectors(application: &Value) -> Vec<Selector> {
    let policies = application["spec"]["policies"]
        .as_array()
        .into_iter()
        .flatten();
    policies
        .filter(|policy| policy["type"] == "topology" && policy["properties"]["clusters"].is_null())
        .filter_map(|policy| {
            serde_json::from_value(policy["properties"]["clusterLabelSelector"].clone()).ok()
        })
        .collect()
}

/// The labels by which these policies, inline or Policy objects, select clusters.
fn selected_labels<'a>(policies: impl IntoIterator<Item = Node<'a>>) -> Vec<Key> {
    let selectors = policies
        .into_iter()
        .flat_map(|policy| match typed(policy).as_parts() {
            (Some("topology"), properties) if !properties.get("clusters").exists() => {
                // The second is the earlier name of the first.
                Vec::from(properties.fields(["clusterLabelSelector", "clusterSelector"]))
            }
            (Some("env-binding"), properties) => (properties.get("envs").items().into_iter())
                .map(|env| env.get("placement").get("clusterSelector").get("labels"))
                .collect(),
            _ => Vec::new(),
        });
    let selectors = Vec::from_iter(selectors);
    if selectors.iter().map(|it| it.size()).sum::<usize>() > MAX_SELECTOR_BYTES {
        return vec![Key::AnyLabel];
    }
    let labels = selectors.into_iter().filter_map(Node::decode::<Selector>);
    let labels = labels
        .flatten()
        .map(|(key, value)| format!("{key}={value}"));
    let labels = BTreeSet::from_iter(labels).into_iter();
    labels.map(|it| Key::SelectedLabel(it.into())).collect()
}

fn read_application(found: &mut References, application: Node<'_>) {
    let [spec, status] = application.fields(["spec", "status"]);
    read_application_spec(found, spec);
    read_application_status(found, status);
}

fn read_application_spec(found: &mut References, spec: Node<'_>) {
    let [components, policies, workflow] = spec.fields(["components", "policies", "workflow"]);
    for component in components.items() {
        if let (Some("ref-objects"), properties) = typed(component).as_parts() {
            found.add_clusters_at(properties, &["objects", "*", "cluster"]);
        }
    }
    policies
        .items()
        .into_iter()
        .for_each(|policy| read_policy(found, policy));
    read_workflow(found, workflow);
}

fn read_application_status(found: &mut References, status: Node<'_>) {
    let [policies, applied, services] = status.fields(["policy", "appliedResources", "services"]);
    found.add_clusters_at(applied, &["*", "cluster"]);
    found.add_clusters_at(services, &["*", "cluster"]);
    for policy in policies.items() {
        if let (Some("env-binding"), _) = typed(policy).as_parts() {
            found.add_clusters_at(
                policy,
                &["status", "envs", "*", "placements", "*", "cluster"],
            );
        }
    }
}

/// A Policy object, or the same fields inline in an Application.
fn read_policy(found: &mut References, policy: Node<'_>) {
    match typed(policy).as_parts() {
        (Some("topology"), properties) => found.add_clusters_at(properties, &["clusters", "*"]),
        (Some("env-binding"), properties) => {
            found.add_clusters_at(
                properties,
                &["envs", "*", "placement", "clusterSelector", "name"],
            );
        }
        _ => {}
    }
}

/// A Workflow object, or the same fields inline in an Application.
fn read_workflow(found: &mut References, workflow: Node<'_>) {
    for step in workflow.get("steps").items() {
        read_step(found, step);
        step.get("subSteps")
            .items()
            .into_iter()
            .for_each(|step| read_step(found, step));
    }
}

fn read_step(found: &mut References, step: Node<'_>) {
    let step = typed(step);
    let path: &[&str] = match step.kind.as_deref().unwrap_or_default() {
        "apply-component" | "apply-object" | "apply-deployment" | "read-object"
        | "export2config" | "export2secret" => &["cluster"],
        "deploy2runtime" => &["clusters", "*"],
        "share-cloud-resource" => &["placements", "*", "cluster"],
        _ => return,
    };
    found.add_clusters_at(step.properties, path);
}

/// KubeVela's shape for a component, policy or step: the type says what the properties mean.
struct Typed<'a> {
    kind: Option<std::borrow::Cow<'a, str>>,
    properties: Node<'a>,
}

impl<'a> Typed<'a> {
    fn as_parts(&self) -> (Option<&str>, Node<'a>) {
        (self.kind.as_deref(), self.properties)
    }
}

fn typed(node: Node<'_>) -> Typed<'_> {
    let [kind, properties] = node.fields(["type", "properties"]);
    Typed {
        kind: kind.text(),
        properties,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named_by(application: &Value) -> Vec<String> {
        let mut names = References::default();
        read_application(
            &mut names,
            Node::parse(application.to_string().as_bytes()).unwrap(),
        );
        names
            .take_clusters()
            .unwrap()
            .into_iter()
            .map(String::from)
            .collect()
    }

    fn policy(kind: &str, properties: Value) -> Value {
        json!({"spec": {"policies": [{"type": "override"}, {"type": kind, "properties": properties}]}})
    }

    fn step(kind: &str, properties: Value) -> Value {
        json!({"spec": {"workflow": {"steps": [{"type": kind, "properties": properties}]}}})
    }

    #[test]
    fn every_place_that_targets_a_cluster_counts() {
        let placed = json!({"type": "env-binding", "status": {"envs": [{"placements": [{"cluster": "c1"}]}]}});
        let nested = json!({"type": "step-group", "subSteps": [{"type": "read-object", "properties": {"cluster": "c1"}}]});
        for application in [
            json!({"status": {"policy": [{"type": "env-binding"}, placed]}}),
            json!({"status": {"appliedResources": [{"cluster": "c1"}, {"cluster": "c1"}, {}]}}),
            json!({"status": {"services": [{"cluster": "c1"}]}}),
            policy("topology", json!({"clusters": ["c1", "local", ""]})),
            policy(
                "env-binding",
                json!({"envs": [{"placement": {"clusterSelector": {"name": "c1"}}}]}),
            ),
            step("apply-component", json!({"cluster": "c1"})),
            step("export2secret", json!({"cluster": "c1"})),
            step("deploy2runtime", json!({"clusters": ["c1"]})),
            step(
                "share-cloud-resource",
                json!({"placements": [{"cluster": "c1"}]}),
            ),
            json!({"spec": {"workflow": {"steps": [nested]}}}),
            json!({"spec": {"components": [{"type": "ref-objects", "properties": {"objects": [{"cluster": "c1"}]}}]}}),
        ] {
            assert_eq!(named_by(&application), ["c1"], "{application}");
        }
    }

    #[test]
    fn history_selectors_and_look_alikes_do_not_count() {
        let history = json!({"type": "env-binding", "status": {"clusterConnections": [{"clusterName": "c1"}]}});
        for application in [
            json!({"status": {"policy": [history]}}),
            policy("topology", json!({"clusterLabelSelector": {"name": "c1"}})),
            policy("override", json!({"clusters": ["c1"]})),
            policy("topology", json!({"clusters": [7, null, {}]})),
            step("notification", json!({"cluster": "c1"})),
            json!({"spec": {"components": [{"type": "redis", "properties": {"objects": [{"cluster": "c1"}]}}]}}),
            json!({"spec": "nonsense", "status": []}),
        ] {
            assert!(named_by(&application).is_empty(), "{application}");
        }
    }

    #[test]
    fn every_kind_of_selector_counts_and_a_huge_one_selects_by_any_label() {
        let selected = |kind: &str, properties: Value| {
            let policy = json!({"type": kind, "properties": properties}).to_string();
            selected_labels([Node::parse(policy.as_bytes()).unwrap()])
        };
        let (labels, prod) = (
            json!({"env": "prod"}),
            [Key::SelectedLabel("env=prod".into())],
        );
        for field in ["clusterLabelSelector", "clusterSelector"] {
            assert_eq!(selected("topology", json!({field: labels})), prod);
            assert_eq!(
                selected("topology", json!({field: labels, "clusters": []})),
                []
            );
        }
        let envs = json!({"envs": [{"placement": {"clusterSelector": {"labels": labels}}}]});
        assert_eq!(selected("env-binding", envs), prod);
        let huge = json!({"clusterLabelSelector": {"env": "x".repeat(MAX_SELECTOR_BYTES)}});
        assert_eq!(selected("topology", huge), [Key::AnyLabel]);
    }

    #[test]
    fn a_clusters_list_overrides_the_selector_beside_it() {
        let selectors = |properties| topology_selectors(&policy("topology", properties));
        let prod = Selector::from([("env".into(), "prod".into())]);
        assert_eq!(
            selectors(json!({"clusterLabelSelector": {"env": "prod"}})),
            [prod]
        );
        assert_eq!(
            selectors(json!({"clusterLabelSelector": {}})),
            [Selector::new()]
        );
        assert!(selectors(json!({"clusters": [], "clusterLabelSelector": {}})).is_empty());
        assert!(selectors(json!({})).is_empty());
    }
}
