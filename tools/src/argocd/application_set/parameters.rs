//! The parameters that Argo CD's cluster generator gives a template.

use std::collections::BTreeSet;

use fleet_core::labels::Labels;

use crate::argocd::ArgoCluster;

/// What the cluster generator yields for one cluster.
pub(super) struct Parameters {
    /// By keys such as `server` and `metadata.labels.env`.
    pub flat: Labels,
    pub has_secret: bool,
}

impl Parameters {
    pub const LABELS: &str = "metadata.labels.";
    const ANNOTATIONS: &str = "metadata.annotations.";

    pub fn of(cluster: &ArgoCluster) -> Self {
        let is_kept = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
        let normalized = cluster.name.to_lowercase().replace(|c| !is_kept(c), "-");
        let normalized = normalized.trim_matches(['-', '.']).to_owned();
        let mut flat = Labels::from([
            ("name".to_owned(), cluster.name.clone()),
            ("nameNormalized".to_owned(), normalized),
            ("server".to_owned(), cluster.server.clone()),
            ("project".to_owned(), cluster.project.clone()),
        ]);
        for (prefix, map) in [
            (Self::LABELS, &cluster.labels),
            (Self::ANNOTATIONS, &cluster.annotations),
        ] {
            flat.extend((map.iter()).map(|(key, value)| (format!("{prefix}{key}"), value.clone())));
        }
        Self {
            flat,
            has_secret: cluster.secret.is_some(),
        }
    }

    pub fn has(key: &str) -> bool {
        ["name", "nameNormalized", "server", "project"].contains(&key)
            || key.starts_with(Self::LABELS)
            || key.starts_with(Self::ANNOTATIONS)
    }

    pub fn changes<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.flat.keys().chain(other.flat.keys());
        let changed = keys.filter(|&key| self.flat.get(key) != other.flat.get(key));
        changed.map(String::as_str).collect()
    }
}
