//! The kinds of object that can name a cluster on one hub, and how one such object is read.

use std::{fmt, sync::Arc};

use fleet_core::{json::Node, policy::Policy};
use serde_json_path::JsonPath;

use super::{Entry, Kind, Object, ObjectId, References, Scope, rule};
use crate::{Tool, integrations::Integrations};

/// A resource whose objects can name clusters. Its CRD may or may not be installed.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub group: String,
    pub resource: String,
    /// `None` if every namespace is read.
    pub namespace: Option<String>,
    is_in_registry_namespace: bool,
    reader: Reader,
}

#[derive(Clone, Debug, PartialEq)]
enum Reader {
    Tool(&'static Kind),
    Rule(JsonPath),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.qualified_resource())?;
        (self.namespace.iter()).try_for_each(|it| write!(f, " in {it}"))
    }
}

impl Source {
    fn new(group: &str, resource: &str, reader: Reader) -> Self {
        Self {
            group: group.into(),
            resource: resource.into(),
            namespace: None,
            is_in_registry_namespace: false,
            reader,
        }
    }

    /// The objects of `kind` in one namespace, or in all.
    pub fn within(kind: &'static Kind, namespace: Option<&str>) -> Self {
        Self {
            namespace: namespace.map(str::to_owned),
            ..Self::of(kind)
        }
    }

    fn of(kind: &'static Kind) -> Self {
        Self::new(kind.group, kind.resource, Reader::Tool(kind))
    }

    /// The sources that need no integration, then the policy's.
    pub fn all(policy: &Policy) -> Vec<Self> {
        let built_in = Tool::ALL
            .iter()
            .flat_map(|&tool| kinds(tool, Scope::Always));
        let rules = policy.usage_rules.iter().map(|rule| {
            Self::new(
                &rule.group,
                &rule.resource,
                Reader::Rule(rule.json_path.clone()),
            )
        });
        built_in.map(Self::of).chain(rules).collect()
    }

    /// What the integrations add. `registry` is the registry namespace.
    pub fn of_integrations(integrations: &Integrations, registry: &str) -> Vec<Self> {
        let mut sources = Vec::new();
        for &tool in Tool::ALL {
            let namespaces = integrations.namespaces_of(tool);
            for &namespace in &namespaces {
                sources.extend(kinds(tool, Scope::ConfiguredNamespaces).map(|kind| Self {
                    namespace: Some(namespace.into()),
                    is_in_registry_namespace: namespace == registry,
                    ..Self::of(kind)
                }));
            }
            if !namespaces.is_empty() {
                sources.extend(kinds(tool, Scope::AllNamespacesIfConfigured).map(Self::of));
            }
        }
        sources
    }

    /// `None` for a usage rule of the policy.
    pub fn kind(&self) -> Option<&'static Kind> {
        match self.reader {
            Reader::Tool(kind) => Some(kind),
            Reader::Rule(_) => None,
        }
    }

    /// As `PLURAL.GROUP`.
    pub fn qualified_resource(&self) -> String {
        self.qualify(&self.resource)
    }

    /// `name` followed by the group, if there is one.
    pub fn qualify(&self, name: &str) -> String {
        match self.group.as_str() {
            "" => name.into(),
            group => format!("{name}.{group}"),
        }
    }

    /// Reads one object. `kind` is what messages call it.
    pub fn entry(&self, kind: &Arc<str>, json: Node<'_>) -> Entry {
        let metadata = json.get("metadata");
        let (user, version) = ObjectId::read_with_version(kind, metadata);
        let object = Object {
            json,
            labels: metadata.get("labels"),
            id: &user,
            is_in_registry_namespace: self.is_in_registry_namespace,
        };
        let mut found = References::default();
        let read = match &self.reader {
            Reader::Tool(kind) => (kind.read_references)(object, &mut found),
            Reader::Rule(path) => rule::select(path, json, &mut found),
        };
        Entry {
            user: Arc::new(user),
            version,
            size: json.size(),
            clusters: read.and_then(|()| found.take_clusters()).map_err(Box::from),
            digests: None,
            keys: found.keys.into(),
            role: found.role,
        }
    }
}

fn kinds(tool: Tool, scope: Scope) -> impl Iterator<Item = &'static Kind> {
    let kinds = tool.description().kinds.iter();
    kinds.filter(move |kind| kind.scope == scope)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(source: &Source, object: &Value) -> Result<Vec<String>, Box<str>> {
        let text = object.to_string();
        let entry = source.entry(&"Thing".into(), Node::parse(text.as_bytes()).unwrap());
        Ok(entry.clusters?.into_iter().map(String::from).collect())
    }

    fn named_by(resource: &str, object: &Value) -> Vec<String> {
        let all = Source::all(&Policy::default());
        read(
            all.iter().find(|it| it.resource == resource).unwrap(),
            object,
        )
        .unwrap()
    }

    fn rule(path: &str) -> Source {
        Source::new("", "things", Reader::Rule(JsonPath::parse(path).unwrap()))
    }

    #[test]
    fn a_rule_does_not_build_a_huge_tree() {
        let beside = |filler| {
            read(
                &rule("$.cluster"),
                &json!({"cluster": "c1", "filler": filler}),
            )
        };
        assert_eq!(beside(json!("\"{[".repeat(50_000))).unwrap(), ["c1"]);
        let maps = beside(json!(vec![json!({}); 50_000]));
        assert!(maps.unwrap_err().contains("50000"));
        let numbers = beside(json!(vec![0; 100_000]));
        assert!(numbers.unwrap_err().contains("100000 values"));
    }

    #[test]
    fn a_rule_takes_strings_and_lists_of_them() {
        let object = json!({"spec": {"one": "a", "many": ["b", "c", 4], "other": {"name": "d"}}});
        assert_eq!(read(&rule("$.spec.*"), &object).unwrap(), ["a", "b", "c"]);
    }

    #[test]
    fn a_work_uses_its_namespace_unless_an_addon_made_it() {
        let mut work = json!({"metadata": {"namespace": "c1"}});
        assert_eq!(named_by("manifestworks", &work), ["c1"]);
        work["metadata"]["labels"] = json!({crate::ocm::ADDON_LABEL: "search"});
        assert!(named_by("manifestworks", &work).is_empty());
    }

    #[test]
    fn policies_and_workflows_keep_their_fields_at_the_top() {
        let policy = json!({"type": "topology", "properties": {"clusters": ["c1"]}});
        assert_eq!(named_by("policies", &policy), ["c1"]);
        let workflow =
            json!({"steps": [{"type": "apply-object", "properties": {"cluster": "c1"}}]});
        assert_eq!(named_by("workflows", &workflow), ["c1"]);
    }
}
