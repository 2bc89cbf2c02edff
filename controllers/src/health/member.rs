//! What is kept in memory of each member: enough to probe it, and what is recorded on it.

use std::sync::Arc;

use fleet_core::keys::{annotation, data, label};
use fleet_core::labels::Labels;
use fleet_core::secret::SecretView;
use fleet_core::version::Version;
use fleet_tools::Cluster;
use fleet_tools::ocm::ManagedCluster;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

/// One cluster Secret or ManagedCluster.
pub enum WatchedObject {
    Member(Arc<Member>),
    /// It is on its way out, or only the cluster gateway can use it.
    NotProbed,
    /// The gateway add-on's Secret, which leaves the word to its ManagedCluster.
    Addon,
}

#[derive(PartialEq)]
pub struct Member {
    pub target: ProbeTarget,
    pub verdict: Option<String>,
    pub version: Option<Version>,
}

/// The part of an object that decides how a probe ends.
#[derive(PartialEq)]
pub enum ProbeTarget {
    Secret(PackedSecret),
    Managed(Box<ManagedCluster>),
}

/// A Secret in half the memory that its maps would take.
#[derive(PartialEq)]
pub struct PackedSecret {
    /// As JSON.
    metadata: Box<[u8]>,
    data: Box<[KeyAndValue]>,
}

type KeyAndValue = (&'static str, Box<[u8]>);

impl PackedSecret {
    /// Keeps only what a probe reads.
    fn new(secret: &Secret) -> Self {
        let stored = SecretView::from(secret).data;
        let value = |key| Some((key, stored.get(key)?.0.as_slice().into()));
        // Text and maps always serialise.
        let metadata = serde_json::to_vec(&essentials(secret)).unwrap_or_default();
        Self {
            metadata: metadata.as_slice().into(),
            data: data::CONNECTION.into_iter().filter_map(value).collect(),
        }
    }

    fn unpack(&self) -> Secret {
        let data = self.data.iter();
        let data = data.map(|(key, value)| (key.to_string(), ByteString(value.to_vec())));
        Secret {
            metadata: serde_json::from_slice(&self.metadata).unwrap_or_default(),
            data: Some(data.collect()),
            ..Secret::default()
        }
    }
}

impl WatchedObject {
    pub fn secret(secret: Secret) -> Self {
        let view = SecretView::from(&secret);
        if view.is_gateway_addons() {
            return Self::Addon;
        }
        Self::of(secret.into())
    }

    pub fn managed(cluster: ManagedCluster) -> Self {
        Self::of(cluster.into())
    }

    fn of(cluster: Cluster) -> Self {
        if !cluster.is_probed() {
            return Self::NotProbed;
        }
        let verdict = cluster.health().map(str::to_owned);
        let annotations = cluster.metadata().annotations.as_ref();
        let version = annotations.and_then(Version::recorded_in);
        let target = match cluster {
            Cluster::Secret(secret) => ProbeTarget::Secret(PackedSecret::new(&secret)),
            Cluster::Managed { mut cluster, .. } => {
                cluster.metadata = essentials(&*cluster);
                ProbeTarget::Managed(cluster)
            }
        };
        Self::Member(Arc::new(Member {
            target,
            verdict,
            version,
        }))
    }

    /// The member that a name's Secret and ManagedCluster make, in that order.
    pub fn member(objects: [Option<&Self>; 2]) -> Option<Arc<Member>> {
        let mut objects = objects.into_iter().flatten();
        match objects.find(|object| !matches!(object, Self::Addon))? {
            Self::Member(member) => Some(Arc::clone(member)),
            _ => None,
        }
    }
}

impl Member {
    pub fn cluster(&self) -> Cluster {
        match &self.target {
            ProbeTarget::Secret(secret) => secret.unpack().into(),
            ProbeTarget::Managed(cluster) => (**cluster).clone().into(),
        }
    }
}

fn essentials(object: &impl ResourceExt) -> ObjectMeta {
    let only = |all: &Labels, keys: &[&str]| {
        let kept = keys.iter().filter_map(|&key| all.get_key_value(key));
        Some(
            kept.map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        )
    };
    ObjectMeta {
        name: Some(object.name_any()),
        namespace: object.namespace(),
        uid: object.uid(),
        labels: only(
            object.labels(),
            &[label::CREDENTIAL_TYPE, label::ENDPOINT_TYPE],
        ),
        annotations: only(
            object.annotations(),
            &[
                annotation::CLUSTER_ID,
                annotation::JOINED_FROM,
                annotation::JOINED_FROM_UID,
            ],
        ),
        ..ObjectMeta::default()
    }
}
