//! A member as the hub stores it.

use fleet_core::{keys::annotation, labels::Labels, member::Member, secret::SecretView};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::DynamicObject;

/// Not `Debug`: a Secret would print its data.
#[derive(Clone)]
pub enum Entry {
    Secret(Box<Secret>),
    Managed(Box<DynamicObject>),
}

impl Entry {
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Secret(secret) => &secret.metadata,
            Self::Managed(cluster) => &cluster.metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &Labels {
        const NONE: &Labels = &Labels::new();
        self.metadata().labels.as_ref().unwrap_or(NONE)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata()
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn id(&self) -> Option<&str> {
        self.annotation(annotation::CLUSTER_ID)
    }

    pub fn secret(&self) -> Option<SecretView<'_>> {
        match self {
            Self::Secret(secret) => Some(secret.as_ref().into()),
            Self::Managed(_) => None,
        }
    }

    pub fn member(&self) -> Member {
        match self {
            Self::Secret(secret) => Member::from_secret(secret),
            Self::Managed(cluster) => Member::from_managed_cluster(cluster),
        }
    }

    /// What a copy made by `rename` records in [`annotation::RENAMED_FROM`].
    pub fn rename_mark(&self) -> String {
        format!(
            "{}/{}",
            self.name(),
            self.metadata().uid.as_deref().unwrap_or_default()
        )
    }
}
