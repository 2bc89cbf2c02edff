//! What the controller keeps in memory for each member: how to probe it, and its last stored verdict.

use std::sync::Arc;

use fleet_core::keys::{annotation, data, label};
use fleet_core::labels::Labels;
use fleet_core::secret::SecretView;
use fleet_core::version::Version;
use fleet_tools::Cluster;
use fleet_tools::ocm::ManagedCluster;
use fleet_tools::packed::PackedSecret;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

/// One cluster Secret or ManagedCluster.
pub enum WatchedObject {
    Member(Arc<Member>),
    /// A cluster that is being deleted, or whose credential only KubeVela's cluster gateway can use.
    NotProbed,
    /// The gateway add-on's Secret. It is ignored, and the ManagedCluster of the same name is used instead.
    Addon,
}

#[derive(PartialEq)]
pub struct Member {
    pub target: ProbeTarget,
    pub verdict: Option<String>,
    pub kubernetes_version: Option<Version>,
}

/// What a probe needs: a Secret's address and credential, or a ManagedCluster's status.
#[derive(PartialEq)]
pub enum ProbeTarget {
    Secret(PackedSecret),
    Managed(Box<ManagedCluster>),
}

/// Keeps only what a probe reads.
fn pack(mut secret: Secret) -> PackedSecret {
    let mut data = secret.data.take().unwrap_or_default();
    data.retain(|key, _| data::CONNECTION.contains(&key.as_str()));
    PackedSecret::new(Secret {
        metadata: essentials(&secret),
        data: Some(data),
        ..Secret::default()
    })
}

impl WatchedObject {
    pub fn secret(secret: Secret) -> Self {
        let view = SecretView::from(&secret);
        if view.belongs_to_gateway_addon() {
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
        let kubernetes_version = annotations.and_then(Version::recorded_in);
        let target = match cluster {
            Cluster::Secret(secret) => ProbeTarget::Secret(pack(*secret)),
            Cluster::Managed { mut cluster, .. } => {
                cluster.metadata = essentials(&*cluster);
                ProbeTarget::Managed(cluster)
            }
        };
        Self::Member(Arc::new(Member {
            target,
            verdict,
            kubernetes_version,
        }))
    }

    /// The member to probe for one name, given `[secret, managed_cluster]`. The Secret wins, unless it
    /// is the add-on's.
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
