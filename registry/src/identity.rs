//! Telling whether two registrations are the same cluster.

use std::collections::HashMap;

use fleet_core::{Endpoint, secret::SecretView};
use fleet_tools::Cluster;

#[derive(Clone)]
pub struct Identity {
    pub id: Option<String>,
    pub endpoint: Option<Endpoint>,
}

impl Identity {
    pub fn of(cluster: &Cluster) -> Self {
        let without_secret = || Self {
            id: cluster.id().map(str::to_owned),
            endpoint: None,
        };
        cluster
            .secret()
            .map_or_else(without_secret, Self::of_secret)
    }

    pub fn of_secret(secret: SecretView<'_>) -> Self {
        Self {
            id: secret.cluster_id().map(str::to_owned),
            endpoint: secret.endpoint().ok(),
        }
    }

    /// Ids decide where both sides have one. vela records none, so otherwise the address does.
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.id, &other.id) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.endpoint.is_some() && self.endpoint == other.endpoint,
        }
    }

    /// Two identities that are the same share one of these.
    fn keys(&self) -> impl Iterator<Item = String> {
        self.id
            .clone()
            .into_iter()
            .chain(self.endpoint.as_ref().map(Endpoint::to_string))
    }
}

/// Named identities, searchable without comparing every pair.
#[derive(Default)]
pub struct IdentityIndex(HashMap<String, Vec<(String, Identity)>>);

impl IdentityIndex {
    /// The names under which this cluster is known. One may come twice.
    pub fn names_of<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = &'a str> {
        let similar = identity.keys().filter_map(|key| self.0.get(&key)).flatten();
        similar
            .filter(|(_, known)| known.is_same(identity))
            .map(|(name, _)| name.as_str())
    }

    pub fn insert(&mut self, name: &str, identity: &Identity) {
        for key in identity.keys() {
            self.0
                .entry(key)
                .or_default()
                .push((name.to_owned(), identity.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(id: Option<&str>, host: &str) -> Identity {
        Identity {
            id: id.map(str::to_owned),
            endpoint: host.parse().ok(),
        }
    }

    #[test]
    fn ids_decide_and_without_one_the_address_does() {
        let mut index = IdentityIndex::default();
        index.insert("known", &identity(Some("1"), "a"));
        let is_known = |id, host| index.names_of(&identity(id, host)).next().is_some();
        assert!(is_known(Some("1"), "b") && is_known(None, "a"));
        assert!(!is_known(Some("2"), "a") && !is_known(None, "b") && !is_known(None, ""));
    }
}
