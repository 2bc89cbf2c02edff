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
    yaml,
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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it is under binaryData, where kubectl puts a file that is not UTF-8; save it as UTF-8, and store it under data"
)]
pub struct BinaryFile;

/// The text of one of the ConfigMap's files, if it has that file.
pub fn file_in<'a>(config_map: &'a ConfigMap, key: &str) -> Result<Option<&'a str>, BinaryFile> {
    if config_map
        .binary_data
        .iter()
        .any(|all| all.contains_key(key))
    {
        return Err(BinaryFile);
    }
    Ok(config_map
        .data
        .as_ref()
        .and_then(|all| all.get(key))
        .map(String::as_str))
}

impl Policy {
    pub fn from_config_map(config_map: &ConfigMap) -> Result<Self, BrokenPolicy> {
        let is_empty = config_map.data.iter().flatten().next().is_none()
            && config_map.binary_data.iter().flatten().next().is_none();
        match file_in(config_map, keys::POLICY_KEY).map_err(BrokenPolicy::new)? {
            Some(text) => Self::parse(text),
            None if is_empty => Ok(Self::default()),
            None => Err(BrokenPolicy::new(format!(
                "it has no key {}",
                keys::POLICY_KEY
            ))),
        }
    }

    pub fn parse(text: &str) -> Result<Self, BrokenPolicy> {
        if text.len() > MAX_BYTES {
            return Err(BrokenPolicy::new("it is larger than the limit of 64 KiB"));
        }
        let policy: Self = yaml::settings(text).map_err(BrokenPolicy::new)?;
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

    #[test]
    fn a_file_that_kubectl_stored_as_binary_is_broken_and_never_empty() {
        let binary = |key: &str| serde_json::json!({"binaryData": {key: "//5tAA=="}});
        for (key, named) in [(keys::POLICY_KEY, "UTF-8"), ("other.yaml", "has no key")] {
            let config_map = serde_json::from_value(binary(key)).unwrap();
            let error = Policy::from_config_map(&config_map).unwrap_err();
            assert!(error.to_string().contains(named), "{error}");
        }
    }

    #[test]
    fn what_pasting_has_added_is_named_with_its_line() {
        for (text, named) in [
            (
                "# a\u{a0}comment\nmode:\u{a0}warn",
                "no-break space at line 2",
            ),
            (
                "usageRules:\n-\u{a0}resource: xs",
                "no-break space at line 2",
            ),
            ("```yaml\nmode: warn\n```", "fence at line 1"),
            ("m\0o\0d\0e\0:\0 \0w\0a\0r\0n\0", "UTF-16"),
        ] {
            let error = Policy::parse(text).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
        assert_eq!(
            Policy::parse("\u{feff}mode: warn").unwrap().mode,
            Mode::Warn
        );
    }
}
