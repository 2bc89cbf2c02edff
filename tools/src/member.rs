//! One view of a cluster, whichever way it joined. It holds no credential.

use fleet_core::{
    keys::{self, MAX_ID_CHARACTERS, annotation, label},
    labels::{self, Labels},
    secret::SecretView,
    text::shortened,
    version::{self, Version},
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Serialize;

use crate::{Cluster, argocd::ArgoCluster, ocm::ManagedCluster};

/// Serialises as an item of `kubectl fleet list -o json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub alias: Option<String>,
    /// The credential type, `ManagedCluster`, or `Internal` for the hub.
    #[serde(rename = "type")]
    pub kind: String,
    pub endpoint: Option<String>,
    pub accepted: bool,
    /// Without the labels that make the object a cluster.
    pub labels: Labels,
    pub version: Option<String>,
    pub id: Option<String>,
    pub credential_expires: Option<Timestamp>,
    pub created: Option<Timestamp>,
    /// Why the Secret is malformed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The last verdict, however old.
    pub health: Option<String>,
    pub token_created: Option<Timestamp>,
    /// The ClusterRole of a minted token.
    pub role: Option<String>,
    pub protected: bool,
}

impl Member {
    pub fn local() -> Self {
        Self {
            name: keys::LOCAL.to_owned(),
            kind: "Internal".to_owned(),
            accepted: true,
            ..Self::default()
        }
    }

    /// One of Argo CD's own clusters, which has not joined. Its alias is the name that Argo CD has for it.
    pub fn guarded(secret: &Secret, cluster: &ArgoCluster) -> Self {
        let (namespace, name) = cluster.location();
        Self {
            name: format!("{namespace}/{name}"),
            alias: Some(cluster.name().to_owned()).filter(|it| !it.is_empty()),
            kind: "Guarded".to_owned(),
            endpoint: Some(cluster.server().to_owned()),
            accepted: true,
            protected: SecretView::from(secret)
                .annotations
                .contains_key(annotation::PROTECTED),
            ..Self::from_metadata(&secret.metadata)
        }
    }

    /// Without the fields that only a whole [`Cluster`] gives: health, token age, role and protection.
    pub fn from_secret(secret: &Secret) -> Self {
        let view = SecretView::from(secret);
        let contents = view.contents();
        Self {
            kind: view
                .label(label::CREDENTIAL_TYPE)
                .unwrap_or_default()
                .to_owned(),
            endpoint: view.endpoint().ok().map(|endpoint| endpoint.to_string()),
            accepted: true,
            credential_expires: contents
                .as_ref()
                .ok()
                .and_then(|contents| contents.credential()?.expires()),
            problem: contents.err().map(|defect| defect.to_string()),
            ..Self::from_metadata(&secret.metadata)
        }
    }

    fn from_metadata(metadata: &ObjectMeta) -> Self {
        let annotations = metadata.annotations.as_ref();
        let annotated = |key| {
            annotations?
                .get(key)
                .filter(|value| !value.is_empty())
                .cloned()
        };
        let visible = metadata
            .labels
            .iter()
            .flatten()
            .filter(|(key, _)| !labels::is_internal(key));
        Self {
            name: metadata.name.clone().unwrap_or_default(),
            alias: annotated(annotation::ALIAS),
            labels: visible
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            version: annotations
                .and_then(Version::recorded_in)
                .map(|version| version.to_string()),
            id: annotated(annotation::CLUSTER_ID)
                .map(|id| shortened(&id, MAX_ID_CHARACTERS).into_owned()),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            ..Self::default()
        }
    }
}

impl From<&ManagedCluster> for Member {
    fn from(cluster: &ManagedCluster) -> Self {
        let recorded = Self::from_metadata(&cluster.metadata);
        let reported = cluster
            .kubernetes_version()
            .map(|text| shortened(text, version::MAX_CHARACTERS).into_owned());
        Self {
            kind: "ManagedCluster".to_owned(),
            accepted: cluster.is_accepted(),
            version: reported.or(recorded.version.clone()),
            ..recorded
        }
    }
}

impl From<&Cluster> for Member {
    fn from(cluster: &Cluster) -> Self {
        let stored = match cluster {
            Cluster::Secret(secret)
            | Cluster::Managed {
                addon: Some(secret),
                ..
            } => Self::from_secret(secret),
            Cluster::Managed { cluster, .. } => Self::from(cluster.as_ref()),
        };
        Self {
            health: cluster.health().map(str::to_owned),
            token_created: cluster.token_created(),
            role: cluster.role().map(str::to_owned),
            protected: cluster.protection().is_some(),
            ..stored
        }
    }
}
