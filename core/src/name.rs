//! Cluster names.

use std::{fmt, str::FromStr};

use crate::text::printable;

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

/// A name that a cluster Secret or a ManagedCluster can have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct ClusterName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "\"{}\" is not a legal cluster name: use lower-case letters, digits, '-' and '.', with a letter or digit at each end{}",
    printable(.given),
    .suggestion.as_ref().map(|name| format!(", such as \"{name}\"")).unwrap_or_default()
)]
pub struct IllegalName {
    given: String,
    suggestion: Option<ClusterName>,
}

impl ClusterName {
    /// The nearest legal name to a kubeconfig entry's. A legal name is its own nearest.
    pub fn derive(entry: &str) -> Option<Self> {
        if is_dns_subdomain(entry) {
            return Some(Self(entry.to_owned()));
        }
        let entry = match entry.rsplit_once(":cluster/") {
            Some((arn, name)) if arn.starts_with("arn:") => name,
            _ => entry,
        };
        let words: Vec<_> = entry
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let mut name = words.join("-").to_ascii_lowercase();
        name.truncate(MAX_LABEL);
        let name = name.trim_end_matches('-');
        (!name.is_empty()).then(|| Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClusterName {
    type Err = IllegalName;

    fn from_str(name: &str) -> Result<Self, IllegalName> {
        if is_dns_subdomain(name) {
            Ok(Self(name.to_owned()))
        } else {
            Err(IllegalName {
                given: name.to_owned(),
                suggestion: Self::derive(name),
            })
        }
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a role can have this name. The name goes into a URL.
pub fn is_role_name(name: &str) -> bool {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || "/%?#".contains(c);
    !["", ".", ".."].contains(&name) && !name.contains(is_odd)
}

/// Whether `name` can name a namespace.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_LABEL && is_dns_word(name)
}

/// Whether `name` can name a Secret.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN && name.split('.').all(is_dns_word)
}

fn is_dns_word(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && !word.ends_with('-')
        && word
            .bytes()
            .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn cloud_entry_names_become_legal() {
        for (entry, name) in [
            ("arn:aws:eks:r:1:cluster/prod", "prod"),
            ("gke_proj_zone_prod", "gke-proj-zone-prod"),
            ("api-ocp-example:6443", "api-ocp-example-6443"),
            ("Prod EU", "prod-eu"),
            ("prod.eu", "prod.eu"),
        ] {
            assert_eq!(ClusterName::derive(entry).unwrap().as_str(), name);
        }
        assert_eq!(ClusterName::derive("__"), None);
    }

    #[test]
    fn an_illegal_name_comes_with_a_suggestion() {
        let error = "Prod_EU".parse::<ClusterName>().unwrap_err().to_string();
        assert!(error.ends_with("such as \"prod-eu\""), "{error}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_derived_name_is_legal_and_derives_to_itself(entry in "(arn:.*:cluster/)?[-_.a-zA-Z0-9é ]{0,90}") {
            if let Some(name) = ClusterName::derive(&entry) {
                prop_assert!(name.as_str().parse::<ClusterName>().is_ok());
                prop_assert_eq!(ClusterName::derive(name.as_str()), Some(name));
            }
        }
    }
}
