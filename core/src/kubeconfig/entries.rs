//! The file's shape. Null and empty both mean unset. Nothing here is `Debug`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::BadEntry;
use crate::labels::Labels;

/// The context extension in which a backup keeps what a kubeconfig has no field for.
pub(super) const MEMBER_EXTENSION: &str = "kubectl-fleet.dev/member";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct File {
    #[serde(deserialize_with = "or_default")]
    pub clusters: Vec<NamedCluster>,
    #[serde(deserialize_with = "or_default")]
    pub users: Vec<NamedUser>,
    #[serde(deserialize_with = "or_default")]
    pub contexts: Vec<NamedContext>,
    #[serde(deserialize_with = "non_empty")]
    pub current_context: Option<String>,
}

macro_rules! named {
    ($name:ident { $field:ident: $entry:ty }) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub struct $name {
            #[serde(deserialize_with = "or_default")]
            pub name: String,
            #[serde(deserialize_with = "or_default")]
            pub $field: $entry,
        }
    };
}

// An entry is hundreds of bytes, and `{}` is two. So one takes room only where it is written out.
named!(NamedCluster { cluster: Option<Box<ClusterEntry>> });
named!(NamedUser { user: Option<Box<UserEntry>> });
named!(NamedContext { context: Option<Box<ContextEntry>> });
named!(NamedExtension { extension: Value });
named!(NamedValue { value: String });

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ClusterEntry {
    #[serde(deserialize_with = "non_empty")]
    pub server: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub certificate_authority: Option<PathBuf>,
    #[serde(deserialize_with = "non_empty")]
    pub certificate_authority_data: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub insecure_skip_tls_verify: bool,
    #[serde(deserialize_with = "non_empty")]
    pub tls_server_name: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub proxy_url: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub extensions: Vec<NamedExtension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UserEntry {
    #[serde(deserialize_with = "non_empty")]
    pub token: Option<String>,
    #[serde(rename = "tokenFile", deserialize_with = "non_empty")]
    pub token_file: Option<PathBuf>,
    #[serde(deserialize_with = "non_empty")]
    pub client_certificate: Option<PathBuf>,
    #[serde(deserialize_with = "non_empty")]
    pub client_certificate_data: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub client_key: Option<PathBuf>,
    #[serde(deserialize_with = "non_empty")]
    pub client_key_data: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub username: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub password: Option<String>,
    #[serde(rename = "as", deserialize_with = "non_empty")]
    pub as_user: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub as_uid: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub as_groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub as_user_extra: BTreeMap<String, Vec<String>>,
    pub exec: Option<ExecEntry>,
    pub auth_provider: Option<ProviderEntry>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecEntry {
    #[serde(deserialize_with = "non_empty")]
    pub api_version: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub command: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub args: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<NamedValue>,
    #[serde(deserialize_with = "non_empty")]
    pub install_hint: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub interactive_mode: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub provide_cluster_info: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ProviderEntry {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub config: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContextEntry {
    #[serde(deserialize_with = "non_empty")]
    pub cluster: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub user: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub extensions: Vec<NamedExtension>,
}

/// What `export-config --direct` records beside a member's credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberExtension {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Those of [`Self::ANNOTATIONS`] that the cluster has.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

impl MemberExtension {
    /// Without these, a cluster would come back with more access or less protection than it had,
    /// as a duplicate that nobody allowed, or as another cluster to Argo CD.
    pub const ANNOTATIONS: [&str; 6] = [
        crate::keys::annotation::WRITTEN_ENDPOINT,
        crate::keys::annotation::DUPLICATE_ALLOWED,
        crate::keys::annotation::ROLE,
        crate::keys::annotation::COPY_LIMITS,
        crate::keys::annotation::IMPORTED_FROM,
        crate::keys::annotation::PROTECTED,
    ];

    /// YAML takes an edited `tier: 1` for a number, which is put back as text. Its reading of `1.30`
    /// or `yes` has lost the spelling, so those are refused.
    pub(super) fn read(mut extension: Value) -> Result<Self, BadEntry> {
        let to_text = |path: String, value: &mut Value| match value {
            Value::Number(number) if !number.is_f64() => {
                *value = number.to_string().into();
                Ok(())
            }
            Value::Number(_) | Value::Bool(_) => Err(BadEntry::NotText(path)),
            _ => Ok(()),
        };
        for (field, value) in extension.as_object_mut().into_iter().flatten() {
            to_text(field.clone(), value)?;
            for (key, value) in value.as_object_mut().into_iter().flatten() {
                to_text(format!("{field}.{key}"), value)?;
            }
        }
        serde_json::from_value(extension).map_err(|_| BadEntry::Extension)
    }
}

pub(super) fn extension<'a>(extensions: &'a [NamedExtension], name: &str) -> Option<&'a Value> {
    extensions
        .iter()
        .find(|entry| entry.name == name)
        .map(|entry| &entry.extension)
}

impl ClusterEntry {
    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        resolve_path(&mut self.certificate_authority, folder);
    }
}

impl UserEntry {
    pub(super) fn without_credentials(self) -> Self {
        Self {
            as_user: self.as_user,
            as_uid: self.as_uid,
            as_groups: self.as_groups,
            as_user_extra: self.as_user_extra,
            ..Self::default()
        }
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        for path in [
            &mut self.token_file,
            &mut self.client_certificate,
            &mut self.client_key,
        ] {
            resolve_path(path, folder);
        }
        // A bare command is looked up on PATH.
        if let Some(exec) = &mut self.exec
            && exec
                .command
                .as_ref()
                .is_some_and(|command| command.components().count() > 1)
        {
            resolve_path(&mut exec.command, folder);
        }
    }
}

fn resolve_path(path: &mut Option<PathBuf>, folder: &Path) {
    *path = path.take().map(|path| folder.join(path));
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn non_empty<'de, D: Deserializer<'de>, T: From<String>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?
        .filter(|text| !text.trim().is_empty())
        .map(T::from))
}
