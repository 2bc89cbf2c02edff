//! What a cluster's own Secret records of its copies, in the annotation [`COPY_LIMITS`]:
//!
//! ```json
//! {"argocd": {"argocd": {"published": true, "limits": {"project": "shop"}}},
//!  "flux": {"flux-system": {"published": true}}}
//! ```
//!
//! The record outlasts a copy, which gets its limits back from it. It also outlasts a `publish`
//! entry, and then tells where a copy was left to those who may not look in every namespace.

use std::{collections::BTreeMap, fmt, ops::Not};

use fleet_core::keys::annotation::COPY_LIMITS;
use serde::{Deserialize, Serialize};

use super::Obstacle;
use crate::{
    Cluster, Tool,
    argocd::{limits::Limits, origin::Origin},
};

/// Of one kind of copy in one namespace.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct CopyRecord {
    /// The cluster has a copy there, or had one when its entry was last in force.
    #[serde(skip_serializing_if = "Not::not")]
    pub published: bool,
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub limits: Limits,
    /// The member may have a team account for that copy.
    #[serde(skip_serializing_if = "Not::not")]
    pub account: bool,
}

/// By kind and namespace. `Display` gives the annotation's value.
#[derive(Default, Deserialize, Serialize)]
pub struct CopyRecords(BTreeMap<Tool, BTreeMap<String, CopyRecord>>);

impl CopyRecords {
    pub fn of(cluster: &Cluster) -> Result<Self, Obstacle> {
        let text = cluster.annotation(COPY_LIMITS).unwrap_or("{}");
        let mut all: Self = serde_json::from_str(text).map_err(|_| Obstacle::DamagedRecord)?;
        for (namespace, origin) in Origin::all(cluster) {
            let at_import = CopyRecord {
                limits: origin.limits(),
                ..CopyRecord::default()
            };
            let of_argocd = all.0.entry(Tool::ArgoCd).or_default();
            of_argocd.entry(namespace).or_insert(at_import);
        }
        Ok(all)
    }

    pub fn get(&self, kind: Tool, namespace: &str) -> CopyRecord {
        let record = self.0.get(&kind).and_then(|all| all.get(namespace));
        record.cloned().unwrap_or_default()
    }

    pub fn entry(&mut self, kind: Tool, namespace: &str) -> &mut CopyRecord {
        let of_kind = self.0.entry(kind).or_default();
        of_kind.entry(namespace.to_owned()).or_default()
    }

    /// The namespace of each copy that has limits, and those.
    pub fn limited(&self) -> impl Iterator<Item = (&String, &Limits)> {
        let all = self.0.values().flatten();
        all.map(|(namespace, record)| (namespace, &record.limits))
            .filter(|(_, limits)| !limits.is_empty())
    }

    /// The kind and namespace of each copy that may have a team account.
    pub fn accounts(&self) -> impl Iterator<Item = (Tool, &str)> {
        self.places(|record| record.account)
    }

    /// The kind and namespace of each copy.
    pub fn published(&self) -> impl Iterator<Item = (Tool, &str)> {
        self.places(|record| record.published)
    }

    fn places(&self, is_wanted: fn(&CopyRecord) -> bool) -> impl Iterator<Item = (Tool, &str)> {
        self.0.iter().flat_map(move |(&kind, all)| {
            let wanted = all.iter().filter(move |(_, record)| is_wanted(record));
            wanted.map(move |(namespace, _)| (kind, namespace.as_str()))
        })
    }
}

impl fmt::Display for CopyRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}
