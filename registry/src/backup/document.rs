//! The backup as a file holds it: one JSON document with a version and a checksum.

use aws_lc_rs::digest::{SHA256, digest};
use fleet_core::{
    keys::annotation,
    labels::Labels,
    secret::{Data, SecretView},
    text::hex,
    yaml,
};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

pub const KIND: &str = "kubectl-fleet.dev/backup";
const VERSION: u64 = 1;
/// Some 20 KB for each of 5,000 clusters, with room to spare.
pub const MAX_BYTES: usize = 128 << 20;

/// These describe one hub's Secret or one moment, and would be wrong after a restore.
const NOT_SAVED: [&str; 16] = [
    annotation::ACCOUNT,
    annotation::CREATED_BY,
    annotation::CREDENTIAL_EXPIRES,
    annotation::DRAINING_UNTIL,
    annotation::FENCE,
    annotation::FIRST_UID,
    annotation::FORCE_DETACH_UNTIL,
    annotation::HEALTH,
    annotation::LAST_APPLIED,
    annotation::LEAKED_AT,
    annotation::LEAKED_SECRET,
    annotation::LEAVE,
    annotation::RENAMED_FROM,
    annotation::RENAMING_TO,
    annotation::TOKEN_CREATED,
    annotation::VERSION,
];

/// Not `Debug`: it holds every credential. The checksum covers these fields in this order, so a change
/// of them is a new version.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backup {
    pub created: String,
    pub registry_namespace: String,
    /// What that registry calls itself on its members.
    pub account: String,
    /// The text of `policy.yaml`, if the hub had a policy.
    pub policy: Option<String>,
    /// The text of `integrations.yaml`.
    pub integrations: String,
    /// The controllers that were installed by name. `None` if the webhook was not installed.
    pub controllers: Option<Vec<String>>,
    pub clusters: Vec<SavedCluster>,
    /// The reason for each protection that is on no member: the hub's, and those of guarded clusters.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub protections: Labels,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SavedCluster {
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub data: Data,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct File<T> {
    kind: String,
    version: u64,
    sha256: String,
    backup: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    kind: String,
    version: u64,
}

/// No variant quotes the file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBackup {
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is a kubeconfig; `kubectl fleet join FILE --all-contexts` takes those")]
    Kubeconfig,
    #[error("it is not a file that `kubectl fleet backup` wrote")]
    Other,
    #[error("it is in format {0}, and this plugin reads format {VERSION}; upgrade the plugin")]
    Newer(u64),
    #[error("it is cut short or damaged; use another copy of it")]
    Damaged,
    #[error(
        "it has been edited since it was written; use another copy of it, and name the clusters to restore only some"
    )]
    Edited,
}

impl Backup {
    pub fn to_bytes(&self) -> Result<Vec<u8>, BadBackup> {
        let file = File {
            kind: KIND.to_owned(),
            version: VERSION,
            sha256: self.checksum(),
            backup: self,
        };
        // Text and maps always serialise.
        let mut bytes = serde_json::to_vec_pretty(&file).unwrap_or_default();
        bytes.push(b'\n');
        (bytes.len() <= MAX_BYTES)
            .then_some(bytes)
            .ok_or(BadBackup::TooLarge)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, BadBackup> {
        if bytes.len() > MAX_BYTES {
            return Err(BadBackup::TooLarge);
        }
        let text = yaml::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
        match serde_json::from_str(&text) {
            Ok(Head { kind, version }) if kind == KIND && version > VERSION => {
                return Err(BadBackup::Newer(version));
            }
            Ok(Head { kind, version }) if kind == KIND && version == VERSION => {}
            _ if text.contains(KIND) || text.trim().is_empty() => return Err(BadBackup::Damaged),
            _ if text.contains("current-context") => return Err(BadBackup::Kubeconfig),
            _ => return Err(BadBackup::Other),
        }
        let file: File<Self> = serde_json::from_str(&text).map_err(|_| BadBackup::Edited)?;
        (file.sha256 == file.backup.checksum())
            .then_some(file.backup)
            .ok_or(BadBackup::Edited)
    }

    /// Of the contents and not of the text, so that other line endings or indentation do no harm.
    fn checksum(&self) -> String {
        hex(digest(&SHA256, &serde_json::to_vec(self).unwrap_or_default()).as_ref())
    }
}

impl SavedCluster {
    pub fn of(secret: &Secret) -> Self {
        let view = SecretView::from(secret);
        let mut annotations = view.annotations.clone();
        annotations.retain(|key, _| !NOT_SAVED.contains(&key.as_str()));
        Self {
            name: view.name.to_owned(),
            labels: view.labels.clone(),
            annotations,
            data: view.data.clone(),
        }
    }

    pub fn view(&self) -> SecretView<'_> {
        SecretView {
            name: &self.name,
            labels: &self.labels,
            annotations: &self.annotations,
            data: &self.data,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> String {
        let secret =
            serde_json::json!({"metadata": {"name": "prod"}, "data": {"token": "c2VjcmV0"}});
        let clusters = vec![SavedCluster::of(&serde_json::from_value(secret).unwrap())];
        let backup = Backup {
            clusters,
            ..Backup::default()
        };
        String::from_utf8(backup.to_bytes().unwrap()).unwrap()
    }

    fn refusal(text: &str) -> Option<BadBackup> {
        Backup::parse(text.as_bytes()).err()
    }

    #[test]
    fn a_file_that_an_editor_has_only_saved_again_is_the_same() {
        let windows = format!("\u{feff}{}", sample().replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &utf16] {
            assert_eq!(Backup::parse(bytes).unwrap().clusters[0].name, "prod");
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_or_edited_is_refused() {
        let whole = sample();
        for length in 0..whole.trim_end().len() {
            assert!(refusal(&whole[..length]).is_some(), "at {length}");
        }
        assert_eq!(refusal(&whole[..whole.len() / 2]), Some(BadBackup::Damaged));
        assert_eq!(
            refusal(&whole.replace("prod", "test")),
            Some(BadBackup::Edited)
        );
        assert_eq!(
            refusal(&whole.replace("\"version\": 1", "\"version\": 2")),
            Some(BadBackup::Newer(2))
        );
        assert_eq!(refusal("current-context: a"), Some(BadBackup::Kubeconfig));
    }
}
