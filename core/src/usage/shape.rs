//! How the objects of each source are read.

use serde_json::Value;
use serde_json_path::JsonPath;

use super::entry::{Key, Role};
use super::json::Node;
use super::kubevela::{self, Names};
use super::record::User;
use super::{gitops, tracker};
use crate::keys::FLUX_COPY_PREFIX;
use crate::keys::label::{KLUSTERLET_WORKS, OCM_ADDON, VELA_ADDON, VELA_APPLICATION};
use crate::policy::patterns;

/// A rule needs its object as a tree, in which each map takes over 600 bytes.
const MAX_CONTAINERS: usize = 50_000;
/// A query holds a list of all that it selects, and may select each value many times.
const MAX_VALUES: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Application,
    Policy,
    Workflow,
    Tracker,
    Work,
    Rule(JsonPath),
    ArgoApplication,
    ArgoSecret,
    /// A Kustomization or a HelmRelease.
    Flux {
        is_in_registry: bool,
    },
}

impl Shape {
    /// The clusters that `object` uses. What a platform puts on every cluster does not count, or
    /// no cluster could ever be detached.
    pub fn clusters(
        &self,
        object: Node<'_>,
        labels: Node<'_>,
        user: &User,
    ) -> Result<Box<[Box<str>]>, String> {
        let has_label = |key| labels.get(key).exists();
        let mut names = Names::default();
        match self {
            Self::Application if is_addon(labels, user) => {
                names.application_spec(object.get("spec"))
            }
            Self::Application => names.application(object),
            Self::Policy => names.policy(object),
            Self::Workflow => names.workflow(object),
            Self::Tracker => tracker::read(object, &mut names)?,
            Self::Work if has_label(OCM_ADDON) || has_label(KLUSTERLET_WORKS) => {}
            Self::Work => names.insert(user.namespace.as_deref().unwrap_or_default()),
            Self::Rule(path) => select(path, object, &mut names)?,
            Self::ArgoApplication | Self::ArgoSecret => {}
            Self::Flux { .. } => {
                let secret = gitops::flux_secret(object).unwrap_or_default();
                names.insert(secret.strip_prefix(FLUX_COPY_PREFIX).unwrap_or_default());
            }
        }
        names.finish()
    }

    /// What ties `object` to the objects of other sources.
    pub fn ties(&self, object: Node<'_>, labels: Node<'_>, user: &User) -> (Role, Vec<Key>) {
        match self {
            Self::Application if is_addon(labels, user) => (Role::Addon, Vec::new()),
            Self::Application => {
                let policies = object.get("spec").get("policies").items();
                (Role::Independent, kubevela::selected_labels(policies))
            }
            Self::Policy => (Role::Independent, kubevela::selected_labels([object])),
            Self::Tracker => (tracker_role(labels), Vec::new()),
            Self::ArgoApplication => gitops::argo_application(object, user),
            Self::ArgoSecret => gitops::argo_secret(object),
            Self::Flux {
                is_in_registry: true,
            } => {
                let secret = gitops::flux_secret(object).map(Key::RegistrySecret);
                (Role::Independent, Vec::from_iter(secret))
            }
            _ => (Role::Independent, Vec::new()),
        }
    }
}

fn tracker_role(labels: Node<'_>) -> Role {
    let [Some(namespace), Some(name)] = labels.fields(VELA_APPLICATION).map(Node::text) else {
        return Role::Independent;
    };
    let application = User {
        kind: "Application".into(),
        namespace: Some(namespace.into()),
        name: name.into(),
    };
    Role::TrackerOf(application.into())
}

/// Whether an Application is as KubeVela makes one for an add-on. Anyone can copy the label alone.
fn is_addon(labels: Node<'_>, application: &User) -> bool {
    let addon = labels.get(VELA_ADDON).text();
    addon.is_some() && addon.as_deref() == application.addon()
}

fn select(path: &JsonPath, object: Node<'_>, names: &mut Names) -> Result<(), String> {
    let census = object.census();
    if census.containers > MAX_CONTAINERS {
        return Err(format!("it has more than {MAX_CONTAINERS} maps and lists"));
    }
    if census.values > MAX_VALUES {
        return Err(format!("it has more than {MAX_VALUES} values"));
    }
    let object: Value = object.decode().ok_or("it is nested too deeply")?;
    for found in patterns::query(path, &object)? {
        let values = found
            .as_array()
            .map_or(std::slice::from_ref(found), Vec::as_slice);
        values
            .iter()
            .filter_map(Value::as_str)
            .for_each(|name| names.insert(name));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(shape: Shape, object: Value) -> Result<Vec<String>, String> {
        let text = object.to_string();
        let node = Node::parse(text.as_bytes()).unwrap();
        let user = User {
            kind: "Thing".into(),
            namespace: object["metadata"]["namespace"].as_str().map(Box::from),
            name: "thing".into(),
        };
        let clusters = shape.clusters(node, node.get("metadata").get("labels"), &user)?;
        Ok(clusters.into_iter().map(String::from).collect())
    }

    fn named_by(shape: Shape, object: Value) -> Vec<String> {
        read(shape, object).unwrap()
    }

    #[test]
    fn a_rule_does_not_build_a_huge_tree() {
        let rule = || Shape::Rule(JsonPath::parse("$.cluster").unwrap());
        let beside = |filler| read(rule(), json!({"cluster": "c1", "filler": filler}));
        assert_eq!(beside(json!("\"{[".repeat(50_000))).unwrap(), ["c1"]);
        assert!(
            beside(json!(vec![json!({}); 50_000]))
                .unwrap_err()
                .contains("50000")
        );
        let numbers = beside(json!(vec![0; 100_000]));
        assert!(numbers.unwrap_err().contains("100000 values"));
    }

    #[test]
    fn a_work_uses_its_namespace_unless_an_addon_made_it() {
        assert_eq!(
            named_by(Shape::Work, json!({"metadata": {"namespace": "c1"}})),
            ["c1"]
        );
        let addon = json!({"metadata": {"namespace": "c1", "labels": {OCM_ADDON: "search"}}});
        assert!(named_by(Shape::Work, addon).is_empty());
    }

    #[test]
    fn a_rule_takes_strings_and_lists_of_them() {
        let rule = Shape::Rule(JsonPath::parse("$.spec.*").unwrap());
        let object = json!({"spec": {"one": "a", "many": ["b", "c", 4], "other": {"name": "d"}}});
        assert_eq!(named_by(rule, object), ["a", "b", "c"]);
    }

    #[test]
    fn policies_and_workflows_keep_their_fields_at_the_top() {
        assert_eq!(
            named_by(
                Shape::Policy,
                json!({"type": "topology", "properties": {"clusters": ["c1"]}})
            ),
            ["c1"]
        );
        let workflow =
            json!({"steps": [{"type": "apply-object", "properties": {"cluster": "c1"}}]});
        assert_eq!(named_by(Shape::Workflow, workflow), ["c1"]);
    }
}
