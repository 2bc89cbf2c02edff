//! A cluster's Kubernetes version, in the form of KubeVela's annotation.

use serde::{Deserialize, Serialize};

use crate::{keys::annotation, labels::Labels};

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
        serde_json::from_str(annotations.get(annotation::VERSION)?).ok()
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
