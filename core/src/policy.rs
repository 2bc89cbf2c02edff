//! The hub's policy: ConfigMap `kubectl-fleet-system/fleet-policy`.

mod json_path;
pub mod patterns;

use std::collections::BTreeSet;
use std::fmt::Display;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::Deserialize;
use serde_json_path::JsonPath;

use crate::{
    keys,
    name::{is_dns_label, is_dns_subdomain},
};

const MAX_BYTES: usize = 64 << 10;
/// Each rule is a watch, and a list at each detach.
const MAX_RULES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    pub registry_namespace: Option<String>,
    pub mode: Mode,
    /// Reserved besides `local`.
    pub reserved_names: BTreeSet<String>,
    pub allow_dynamic_credentials: bool,
    pub usage_rules: Vec<UsageRule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// A refusal becomes a warning.
    Warn,
}

/// Objects of this resource use the clusters that the path selects in them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageRule {
    #[serde(default)]
    pub group: String,
    pub resource: String,
    #[serde(deserialize_with = "json_path::deserialize")]
    pub json_path: JsonPath,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the policy is broken: {0}")]
pub struct BrokenPolicy(String);

impl BrokenPolicy {
    /// The ConfigMap is gone from a hub that should have it.
    pub fn missing() -> Self {
        let (namespace, name) = (keys::SYSTEM_NAMESPACE, keys::POLICY);
        Self(format!(
            "ConfigMap {namespace}/{name} is missing; restore it, or run `kubectl fleet install`"
        ))
    }

    fn new(cause: impl Display) -> Self {
        let (namespace, name) = (keys::SYSTEM_NAMESPACE, keys::POLICY);
        Self(format!(
            "{cause}; mend it with `kubectl -n {namespace} edit configmap {name}`"
        ))
    }
}

impl Policy {
    pub fn from_config_map(config_map: &ConfigMap) -> Result<Self, BrokenPolicy> {
        match config_map.data.as_ref().filter(|data| !data.is_empty()) {
            None => Ok(Self::default()),
            Some(data) => match data.get(keys::POLICY_KEY) {
                Some(text) => Self::parse(text),
                None => Err(BrokenPolicy::new(format!(
                    "it has no key {}",
                    keys::POLICY_KEY
                ))),
            },
        }
    }

    pub fn parse(text: &str) -> Result<Self, BrokenPolicy> {
        if text.len() > MAX_BYTES {
            return Err(BrokenPolicy::new("it is larger than the limit of 64 KiB"));
        }
        let options = serde_saphyr::options! { with_snippet: false };
        let policy: Option<Self> =
            serde_saphyr::from_str_with_options(text, options).map_err(|error| {
                BrokenPolicy::new(error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
            })?;
        let policy = policy.unwrap_or_default();
        policy.check().map_err(BrokenPolicy::new)?;
        Ok(policy)
    }

    /// The registry namespace, for a reader that has no other source for it.
    pub fn namespace(&self) -> &str {
        self.registry_namespace
            .as_deref()
            .unwrap_or(keys::DEFAULT_NAMESPACE)
    }

    fn check(&self) -> Result<(), String> {
        let namespace = self.namespace();
        if !is_dns_label(namespace) {
            return Err(format!(
                "registryNamespace {namespace:?} is not a legal namespace"
            ));
        }
        if namespace == keys::SYSTEM_NAMESPACE {
            return Err(format!(
                "registryNamespace must not be {namespace}, which goes with the manifests"
            ));
        }
        if self.usage_rules.len() > MAX_RULES {
            return Err(format!("it has more than {MAX_RULES} usage rules"));
        }
        for UsageRule {
            group, resource, ..
        } in &self.usage_rules
        {
            if !(group.is_empty() || is_dns_subdomain(group)) || !is_dns_label(resource) {
                return Err(format!(
                    "a usage rule needs an API group and a lower-case plural, not {group:?} and {resource:?}"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_policy_is_the_default() {
        assert_eq!(Policy::parse("# nothing\n"), Ok(Policy::default()));
        assert_eq!(
            Policy::from_config_map(&ConfigMap::default()),
            Ok(Policy::default())
        );
    }

    #[test]
    fn each_spelling_of_a_path_selects_the_same() {
        let rule = |path| {
            Policy::parse(&format!(
                "usageRules: [{{group: a.b, resource: cs, jsonPath: '{path}'}}]"
            ))
            .unwrap()
        };
        assert_eq!(rule("$.spec.cluster"), rule(".spec.cluster"));
        assert_eq!(rule("$.spec.cluster"), rule("{.spec.cluster}"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("mode: audit", "audit"),
            ("reservedName: [a]", "reservedName"),
            ("registryNamespace: kubectl-fleet-system", "must not be"),
            ("usageRules: [{resource: ../x, jsonPath: .a}]", "../x"),
            ("usageRules: [{resource: xs, jsonPath: '.a['}]", "jsonPath"),
            (&"# filler\n".repeat(8000), "64 KiB"),
            (
                &format!(
                    "usageRules: [{}]",
                    "{resource: xs, jsonPath: .a},".repeat(65)
                ),
                "64 usage rules",
            ),
        ] {
            let error = Policy::parse(text).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn a_mistake_is_told_without_rust_types() {
        for text in [
            "reservedNames: [~]",
            "reservedNames: []\nreservedNames: []",
            "usageRules: [7]",
            "[a]",
        ] {
            let error = Policy::parse(text).unwrap_err().to_string();
            assert!(
                !error.contains("Option") && !error.contains("struct"),
                "{error}"
            );
        }
    }
}
