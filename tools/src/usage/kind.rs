//! How a tool says which of its objects use a cluster.

use std::collections::BTreeSet;

use fleet_core::{json::Node, keys::LOCAL};

use super::{Key, ObjectId, Role};
use crate::workloads::Workloads;

const MAX_NAMES: usize = 10_000;
/// Kubernetes allows no object a longer name.
pub(crate) const MAX_NAME_BYTES: usize = 253;

/// One kind of a tool's objects that can name clusters.
#[derive(Debug)]
pub struct Kind {
    pub group: &'static str,
    pub resource: &'static str,
    /// What messages call an object of this kind.
    pub name: &'static str,
    /// `None` if the hub is asked which version it serves.
    pub version: Option<&'static str>,
    pub scope: Scope,
    /// A label selector that leaves out the objects of no interest.
    pub selector: Option<&'static str>,
    pub metadata_only: bool,
    /// Adds what one object refers to, or says why that cannot be told. What a platform puts on
    /// every cluster must be left out, or no cluster could ever be detached.
    pub read_references: fn(Object<'_>, &mut References) -> Result<(), String>,
    /// What a whole object has deployed. `None` if deleting one never removes workloads.
    pub read_workloads: Option<fn(Object<'_>) -> Workloads>,
}

impl Kind {
    pub const DEFAULTS: Self = Self {
        group: "",
        resource: "",
        name: "",
        version: None,
        scope: Scope::Always,
        selector: None,
        metadata_only: false,
        read_references: |_, _| Ok(()),
        read_workloads: None,
    };

    /// As the API server calls it, without the group.
    pub fn bare_name(&self) -> &'static str {
        self.name.split('.').next().unwrap_or(self.name)
    }

    /// As kubectl takes it, and as its CRD is called.
    pub fn qualified_resource(&self) -> String {
        format!("{}.{}", self.resource, self.group)
    }

    /// Which object this is, and what it has deployed. `registry` is the registry namespace.
    pub fn workloads_of(&self, json: Node<'_>, registry: &str) -> (ObjectId, Workloads) {
        let metadata = json.get("metadata");
        let id = ObjectId::read(&self.name.into(), metadata);
        let object = Object {
            json,
            labels: metadata.get("labels"),
            id: &id,
            is_in_registry_namespace: id.namespace.as_deref() == Some(registry),
        };
        let workloads = self.read_workloads.map(|read| read(object));
        (id, workloads.unwrap_or_default())
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// When and where the objects of a kind are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// In every namespace, on any hub.
    Always,
    /// In every namespace, once `integrations.yaml` has an entry for the tool.
    AllNamespacesIfConfigured,
    /// In the namespace of each entry for the tool.
    ConfiguredNamespaces,
    /// Nowhere, since they use no cluster. Only their deletion matters.
    Never,
}

/// One object that is being read.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub json: Node<'a>,
    pub labels: Node<'a>,
    pub id: &'a ObjectId,
    /// Whether it was read for an entry in the registry namespace, beside the clusters' own Secrets.
    pub is_in_registry_namespace: bool,
}

/// What one object has been found to refer to so far.
#[derive(Default)]
pub struct References {
    clusters: BTreeSet<Box<str>>,
    pub(crate) keys: Vec<Key>,
    pub(crate) role: Role,
}

impl References {
    /// Adds a cluster by its name.
    pub fn add_cluster(&mut self, name: &str) {
        // An empty name means the hub, which cannot be detached.
        let is_member = (1..=MAX_NAME_BYTES).contains(&name.len()) && name != LOCAL;
        if is_member && self.clusters.len() <= MAX_NAMES && !self.clusters.contains(name) {
            self.clusters.insert(name.into());
        }
    }

    /// Adds a Secret in the registry namespace, which may or may not be a cluster.
    pub fn add_registry_secret(&mut self, name: &str) {
        self.keys.push(Key::RegistrySecret(name.into()));
    }

    pub fn take_clusters(&mut self) -> Result<Box<[Box<str>]>, String> {
        if self.clusters.len() > MAX_NAMES {
            return Err(format!("it names more than {MAX_NAMES} clusters"));
        }
        Ok(std::mem::take(&mut self.clusters).into_iter().collect())
    }

    /// Adds the strings at `path`, in which `*` stands for every item of a list.
    pub fn add_clusters_at(&mut self, node: Node<'_>, path: &[&str]) {
        match path {
            [] => self.add_cluster(&node.text().unwrap_or_default()),
            ["*", rest @ ..] => node
                .items()
                .into_iter()
                .for_each(|item| self.add_clusters_at(item, rest)),
            [key, rest @ ..] => self.add_clusters_at(node.get(key), rest),
        }
    }
}
