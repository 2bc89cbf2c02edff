//! The kind, namespace and name that identify an object on the hub.

use std::fmt;
use std::sync::Arc;

use fleet_core::json::Node;
use serde::Serialize;

use super::Kind;
use crate::Tool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct ObjectId {
    /// With its group, as in `Application.argoproj.io`, unless it is KubeVela's or OCM's.
    pub kind: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Box<str>>,
    pub name: Box<str>,
}

impl ObjectId {
    /// Reads the `namespace` and `name` of an object's metadata, or of a reference to an object.
    pub fn read(kind: &Arc<str>, json: Node<'_>) -> Self {
        Self::read_with_version(kind, json).0
    }

    /// Reads an object's id and its resource version, in one pass over the metadata.
    pub fn read_with_version(kind: &Arc<str>, metadata: Node<'_>) -> (Self, Box<str>) {
        let fields = metadata.fields(["namespace", "name", "resourceVersion"]);
        let [namespace, name, version] = fields.map(|field| field.text().map(Box::<str>::from));
        let id = Self {
            kind: Arc::clone(kind),
            namespace,
            name: name.unwrap_or_default(),
        };
        (id, version.unwrap_or_default())
    }

    /// `None` for an object that only a usage rule of the policy knows.
    pub fn known_kind(&self) -> Option<(Tool, &'static Kind)> {
        Tool::ALL.iter().find_map(|&tool| {
            let mut kinds = tool.description().kinds.iter();
            Some((tool, kinds.find(|it| it.name == &*self.kind)?))
        })
    }

    pub fn tool(&self) -> Option<Tool> {
        Some(self.known_kind()?.0)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
