//! What follows from `integrations.yaml`: hooks, roles and controllers. The chart's file
//! `files/integrations.yaml` says what each kind of entry needs, for the chart and for us alike.

pub mod file;
pub mod roles;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use fleet_core::yaml;
use fleet_tools::{
    Tool,
    integrations::{ConfigSection, Guard, Integrations},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::roles::Role;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Catalogue {
    entries: BTreeMap<ConfigSection, BTreeMap<String, Needs>>,
    hooks: BTreeMap<String, Map<String, Value>>,
    every_hook: Map<String, Value>,
}

/// What one kind of entry needs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Needs {
    pub controller: Option<String>,
    /// The hooks that it takes.
    pub hooks: Vec<String>,
    roles: Vec<Role>,
}

/// A unit test sees to it that the file can be read, and has every kind of entry.
static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    let file = include_bytes!("../../../manifests/chart/files/integrations.yaml");
    yaml::documents(file)
        .unwrap_or_default()
        .pop()
        .unwrap_or_default()
});

/// The hooks that come and go with their entries.
pub fn hooks() -> impl Iterator<Item = &'static str> {
    CATALOGUE.hooks.keys().map(String::as_str)
}

/// Whether the hook selects every namespace, and not those of its entries.
pub fn is_everywhere(hook: &str) -> bool {
    (CATALOGUE.hooks.get(hook)).is_some_and(|it| it.contains_key("rules"))
}

/// Whether the controller comes and goes with its entries.
pub fn is_derived(controller: &str) -> bool {
    let mut all = CATALOGUE.entries.values().flat_map(BTreeMap::values);
    all.any(|needs| needs.controller.as_deref() == Some(controller))
}

/// Adds the `new` entries that `hub` lacks, and names those that it has in another form.
pub fn merge(hub: &mut Integrations, new: &Integrations) -> Vec<String> {
    let mut differing = Vec::new();
    for entry in &new.guard {
        if !hub.guard.contains(entry) {
            hub.guard.push(entry.clone());
        }
    }
    for entry in &new.publish {
        match hub.publishing(entry.kind, &entry.namespace) {
            None => hub.publish.push(entry.clone()),
            Some(own) if own != entry => differing.push(format!(
                "the hub has another entry publish {}={}",
                entry.kind, entry.namespace
            )),
            Some(_) => {}
        }
    }
    for entry in &new.auto_join {
        match hub
            .auto_join
            .iter()
            .find(|it| (it.kind, &it.namespace) == (entry.kind, &entry.namespace))
        {
            None => hub.auto_join.push(entry.clone()),
            Some(own) if own != entry => differing.push(format!(
                "the hub has another entry autoJoin {}={}",
                entry.kind, entry.namespace
            )),
            Some(_) => {}
        }
    }
    differing
}

/// An entry of the file, as far as an install goes by it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry<'a> {
    pub list: ConfigSection,
    /// `None` for the guard on workloads, whose namespace is empty.
    pub tool: Option<Tool>,
    pub namespace: &'a str,
}

impl<'a> Entry<'a> {
    pub fn all(file: &'a Integrations) -> impl Iterator<Item = Self> {
        let of_tools = file.entries().map(|(list, tool, namespace)| Self {
            list,
            tool: Some(tool),
            namespace,
        });
        of_tools.chain(file.guards_workloads().then_some(Self {
            list: ConfigSection::Guard,
            tool: None,
            namespace: "",
        }))
    }

    /// As the file spells it.
    pub fn kind(self) -> String {
        (self.tool).map_or_else(|| Guard::WORKLOADS.to_owned(), |tool| tool.to_string())
    }

    pub fn needs(self) -> &'static Needs {
        static NOTHING: Needs = Needs {
            controller: None,
            hooks: Vec::new(),
            roles: Vec::new(),
        };
        let kinds = CATALOGUE.entries.get(&self.list);
        kinds
            .and_then(|kinds| kinds.get(&self.kind()))
            .unwrap_or(&NOTHING)
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.list, self.kind())?;
        (self.tool).map_or(Ok(()), |_| write!(f, "={}", self.namespace))
    }
}

/// Adds the file's roles and hooks to the rendered manifests.
pub fn configure(objects: &mut Vec<Value>, file: &Integrations) {
    let hooks = CATALOGUE.hooks.iter().filter_map(|(name, own)| {
        let entries = Entry::all(file).filter(|entry| entry.needs().hooks.contains(name));
        let namespaces = BTreeSet::from_iter(entries.map(|entry| entry.namespace));
        let mut hook =
            Value::from_iter(CATALOGUE.every_hook.clone().into_iter().chain(own.clone()));
        hook["name"] = json!(name);
        if !is_everywhere(name) {
            hook["namespaceSelector"]["matchExpressions"] =
                json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]);
        }
        (!namespaces.is_empty()).then_some(hook)
    });
    let validating = objects
        .iter_mut()
        .find(|object| object["kind"] == "ValidatingWebhookConfiguration");
    if let Some(all) = validating.and_then(|found| found["webhooks"].as_array_mut()) {
        all.extend(hooks);
    }
    // Before the Pods, so that none starts without its permissions.
    let workload = objects.iter().position(|one| one["kind"] == "Deployment");
    let place = workload.unwrap_or_default();
    let roles = roles::all(file);
    objects.splice(place..place, roles.iter().flat_map(roles::Role::manifests));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::manifests;

    #[test]
    fn the_catalogue_has_every_kind_of_entry() {
        for &tool in Tool::ALL {
            for &list in tool.description().config_sections {
                let entry = Entry {
                    list,
                    tool: Some(tool),
                    namespace: "a",
                };
                assert!(!entry.needs().roles.is_empty(), "{entry}");
            }
        }
    }

    #[test]
    fn the_hooks_select_every_kind_that_deploys_workloads() {
        let hook = |name: &str| json!(CATALOGUE.hooks[name]);
        let (rules, crds) = (
            hook("workloads.kubectl-fleet.dev"),
            hook("workload-crds.kubectl-fleet.dev"),
        );
        for kind in fleet_tools::workloads::kinds() {
            let selects = |rule: &Value| {
                rule["apiGroups"][0] == kind.group && rule["resources"][0] == kind.resource
            };
            assert!(
                rules["rules"].as_array().unwrap().iter().any(selects),
                "{}",
                kind.name
            );
            assert!(
                crds.to_string()
                    .contains(&format!("'{}'", kind.qualified_resource()))
            );
        }
    }

    #[test]
    fn without_an_entry_hooks_and_permissions_are_those_of_the_manifests() {
        let plain = manifests::render("clusters", &manifests::controllers()).unwrap();
        let mut configured = plain.clone();
        configure(&mut configured, &Integrations::default());
        assert_eq!(configured, plain);
    }
}
