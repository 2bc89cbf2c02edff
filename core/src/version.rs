//! A cluster's Kubernetes version, in the form of KubeVela's annotation.

use serde::{Deserialize, Serialize};

use crate::{keys::annotation, labels::Labels, text::shortened};

/// Each field comes from a member, and is stored and shown. Real ones have up to about 30.
pub const MAX_CHARACTERS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub major: String,
    pub minor: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub git_version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub platform: String,
}

impl Version {
    pub fn recorded_in(annotations: &Labels) -> Option<Self> {
        let recorded = serde_json::from_str(annotations.get(annotation::VERSION)?);
        recorded.ok().map(Self::bounded)
    }

    /// From text such as `v1.31.2+k3s1`, which is all that OCM's agent reports.
    pub fn from_git_version(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix('v')?.split('.').map(str::parse::<u32>);
        let version = Self {
            major: numbers.next()?.ok()?.to_string(),
            minor: numbers.next()?.ok()?.to_string(),
            git_version: text.to_owned(),
            platform: String::new(),
        };
        Some(version.bounded())
    }

    pub fn bounded(self) -> Self {
        let cut = |field: &str| shortened(field, MAX_CHARACTERS).into_owned();
        Self {
            major: cut(&self.major),
            minor: cut(&self.minor),
            git_version: cut(&self.git_version),
            platform: cut(&self.platform),
        }
    }

    pub fn to_annotation(&self) -> String {
        // Four strings always serialise.
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.git_version.is_empty() {
            write!(f, "v{}.{}", self.major, self.minor)
        } else {
            f.write_str(&self.git_version)
        }
    }
}
