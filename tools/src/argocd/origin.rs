//! What an imported cluster was to Argo CD, kept on the cluster's own Secret.
//!
//! By it a copy that was deleted comes back as the same cluster, and a copy
//! follows its cluster through a rename.

use std::collections::BTreeMap;

use fleet_core::{Credential, keys::annotation::IMPORTED_FROM, minted::Minted};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{
    limits::Limits,
    secret::{self, NAME, SERVER},
};
use crate::{
    Cluster, Tool,
    copies::marks::{ADOPTED_AT, source_of},
};

/// What Argo CD knows a cluster by.
const KEYS: [&str; 2] = [NAME, SERVER];

#[derive(Deserialize, Serialize)]
pub struct Origin {
    /// The name of Argo CD's Secret.
    pub secret: String,
    data: BTreeMap<String, String>,
    /// That Secret's version. It makes each import change the cluster, so that a pending detach fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

impl Origin {
    /// By Argo CD's namespace.
    pub fn all(cluster: &Cluster) -> BTreeMap<String, Self> {
        let text = cluster.annotation(IMPORTED_FROM);
        text.and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub fn of(cluster: &Cluster, namespace: &str) -> Option<Self> {
        Self::all(cluster).remove(namespace)
    }

    pub fn naming(cluster: &Cluster, copy: &Secret) -> Option<Self> {
        Self::of(cluster, &copy.namespace()?).filter(|it| it.secret == copy.name_any())
    }

    /// The value of [`IMPORTED_FROM`] once `secret` is imported as `cluster`.
    pub fn record(cluster: &Cluster, secret: &Secret) -> String {
        let value = |key: &str| Some((key.to_owned(), secret::text(secret, key)?.to_owned()));
        let origin = Self {
            secret: secret.name_any(),
            data: KEYS.into_iter().filter_map(value).collect(),
            version: secret.resource_version(),
        };
        let mut all = Self::all(cluster);
        all.insert(secret.namespace().unwrap_or_default(), origin);
        serde_json::json!(all).to_string()
    }

    pub fn server(&self) -> Option<&str> {
        self.data.get(SERVER).map(String::as_str)
    }

    /// Format version 2 kept the limits at the import here.
    pub fn limits(&self) -> Limits {
        Limits::from_values(|key| self.data.get(key).cloned())
    }

    pub fn restore(&self, copy: &mut Secret) {
        copy.metadata.name = Some(self.secret.clone());
        for (key, value) in &self.data {
            if KEYS.contains(&key.as_str()) {
                secret::put(copy, key, value);
            }
        }
    }
}

/// Whether `copy` was Argo CD's own. The controller names its copies after their cluster.
pub fn is_imported(copy: &Secret) -> bool {
    let mut formats = Tool::ALL.iter().filter_map(|tool| tool.format());
    copy.annotations().contains_key(ADOPTED_AT) || !formats.any(|it| it.matches_name(copy))
}

/// Whether `copy` is imported and has a token that the fleet did not mint. `argocd cluster rm`
/// deletes that token's account on the member.
pub fn holds_argocds_token(copy: &Secret) -> bool {
    let is_argocds = |held: &Credential| {
        matches!(held, Credential::Token(_)) && Minted::of_credential(held).is_none()
    };
    is_imported(copy) && secret::connection(copy).is_some_and(|it| is_argocds(&it.credential))
}

/// Whether `copy` was made from `cluster` or imported as it, under any name. Only the cluster's
/// metadata counts.
pub fn is_made_from(copy: &Secret, cluster: &Cluster) -> bool {
    if is_imported(copy) {
        Origin::naming(cluster, copy).is_some()
    } else {
        source_of(copy).is_some_and(|uid| Some(uid) == cluster.first_uid())
    }
}

/// Whether `copy` may be kept in step with `cluster`. The label of an imported one proves nothing:
/// while no controller followed, the name in it may have passed to another member.
pub fn belongs_to(copy: &Secret, cluster: &Cluster) -> bool {
    !is_imported(copy) || Origin::naming(cluster, copy).is_some() || leads_to(copy, cluster)
}

/// Whether `cluster` has the server of `copy`, or was imported from it and from no earlier Secret
/// of that name.
pub fn was_imported_as(copy: &Secret, cluster: &Cluster) -> bool {
    let has_server = |origin: Origin| origin.server() == secret::text(copy, SERVER);
    leads_to(copy, cluster) || Origin::naming(cluster, copy).is_some_and(has_server)
}

/// Of the clusters that `copy` may belong to, the one that was imported from it, or else the first.
pub fn likeliest<'a>(
    copy: &Secret,
    clusters: impl IntoIterator<Item = &'a Cluster>,
) -> Option<&'a Cluster> {
    let candidates = clusters.into_iter().filter(|it| was_imported_as(copy, it));
    candidates.min_by_key(|cluster| Origin::naming(cluster, copy).is_none())
}

fn leads_to(copy: &Secret, cluster: &Cluster) -> bool {
    let stored = cluster.secret().and_then(|it| it.endpoint().ok());
    stored.is_some() && stored == secret::endpoint(copy).ok()
}
