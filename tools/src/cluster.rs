//! A member as the hub stores it, whichever way it joined.

use fleet_core::{
    credential::CredentialType, keys::annotation, labels::Labels, minted::Minted,
    secret::SecretView,
};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube_core::ResourceExt;

use crate::ocm::ManagedCluster;

/// Not `Debug`: a Secret would print its data.
#[derive(Clone)]
pub enum Cluster {
    Secret(Box<Secret>),
    Managed {
        cluster: Box<ManagedCluster>,
        /// The gateway add-on's Secret for it, from which KubeVela then takes labels and alias.
        addon: Option<Box<Secret>>,
    },
}

impl Cluster {
    /// Any other verdict on its health is the reason of a failed probe.
    pub const HEALTHY: &str = "Healthy";

    /// The cluster that the objects of one name make, if any.
    ///
    /// KubeVela deploys to a Secret's endpoint, so the Secret hides the ManagedCluster. The gateway
    /// add-on's Secrets have no endpoint, and only lead to the ManagedCluster.
    pub fn from_objects(secret: Option<Secret>, managed: Option<ManagedCluster>) -> Option<Self> {
        let secret = secret.filter(|secret| SecretView::from(secret).is_cluster());
        let is_hidden =
            (secret.as_ref()).is_some_and(|it| !SecretView::from(it).belongs_to_gateway_addon());
        match managed.filter(|_| !is_hidden) {
            Some(cluster) => Some(Self::Managed {
                cluster: cluster.into(),
                addon: secret.map(Box::new),
            }),
            None => secret.map(Self::from),
        }
    }

    /// Of the object that has the cluster's labels and alias: its Secret, if it has one.
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Secret(secret)
            | Self::Managed {
                addon: Some(secret),
                ..
            } => &secret.metadata,
            Self::Managed { cluster, .. } => &cluster.metadata,
        }
    }

    pub fn metadata_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Secret(secret)
            | Self::Managed {
                addon: Some(secret),
                ..
            } => &mut secret.metadata,
            Self::Managed { cluster, .. } => &mut cluster.metadata,
        }
    }

    /// Makes the next patch of it conditional on its UID alone.
    pub fn forget_version(&mut self) {
        self.metadata_mut().resource_version = None;
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub fn labels(&self) -> &Labels {
        const NONE: &Labels = &Labels::new();
        self.metadata().labels.as_ref().unwrap_or(NONE)
    }

    /// An annotation that is present and not empty.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let value = self.metadata().annotations.as_ref()?.get(key)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    /// Why it may not be detached, if it is protected. The reason may be empty.
    pub fn protection(&self) -> Option<&str> {
        let annotations = self.metadata().annotations.as_ref()?;
        annotations.get(annotation::PROTECTED).map(String::as_str)
    }

    pub fn id(&self) -> Option<&str> {
        self.annotation(annotation::CLUSTER_ID)
    }

    /// Its name before the last rename.
    pub fn former_name(&self) -> Option<&str> {
        self.annotation(annotation::RENAMED_FROM)?.split('/').next()
    }

    /// Tells it from any other cluster, and stays the same through a rename.
    pub fn first_uid(&self) -> Option<&str> {
        (self.annotation(annotation::FIRST_UID)).or(self.metadata().uid.as_deref())
    }

    /// When its token was minted, if it has such a token and that was recorded.
    pub fn token_created(&self) -> Option<Timestamp> {
        let created = self.annotation(annotation::TOKEN_CREATED)?.parse().ok()?;
        Minted::of(self.secret()?).map(|_| created)
    }

    /// The ClusterRole of its token, if that was minted and the role recorded.
    pub fn role(&self) -> Option<&str> {
        let role = self.annotation(annotation::ROLE)?;
        Minted::of(self.secret()?).map(|_| role)
    }

    pub fn secret(&self) -> Option<SecretView<'_>> {
        match self {
            Self::Secret(secret) => Some(secret.as_ref().into()),
            Self::Managed { addon, .. } => addon.as_deref().map(Into::into),
        }
    }

    pub fn managed(&self) -> Option<&ManagedCluster> {
        match self {
            Self::Secret(_) => None,
            Self::Managed { cluster, .. } => Some(cluster),
        }
    }

    /// Whether it is deleted, and stays only for its finalizers.
    pub fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    /// Whether the `health` controller probes it: not if it is on its way out, or if only the cluster
    /// gateway can use it.
    pub fn is_probed(&self) -> bool {
        match self {
            Self::Managed { cluster, .. } => cluster.metadata.deletion_timestamp.is_none(),
            Self::Secret(secret) => {
                let secret = SecretView::from(secret.as_ref());
                !self.is_terminating()
                    && !secret.belongs_to_gateway_addon()
                    && secret.credential_type() != Ok(CredentialType::Dynamic)
                    && secret.annotation(annotation::TRIAL_FOR).is_none()
            }
        }
    }

    /// The last verdict, however old, of a cluster that is still probed. That of an OCM member is on
    /// its ManagedCluster.
    pub fn health(&self) -> Option<&str> {
        if !self.is_probed() {
            return None;
        }
        match self.managed() {
            Some(managed) => managed
                .annotations()
                .get(annotation::HEALTH)
                .map(String::as_str),
            None => self.annotation(annotation::HEALTH),
        }
    }
}

impl From<Secret> for Cluster {
    fn from(secret: Secret) -> Self {
        Self::Secret(secret.into())
    }
}

impl From<ManagedCluster> for Cluster {
    fn from(cluster: ManagedCluster) -> Self {
        Self::Managed {
            cluster: cluster.into(),
            addon: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_core::keys::label;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn beside_a_managed_cluster(labels: Value, data: Value) -> Cluster {
        let secret = from_value(json!({"metadata": {"labels": labels}, "data": data})).unwrap();
        Cluster::from_objects(Some(secret), Some(ManagedCluster::default())).unwrap()
    }

    #[test]
    fn a_secret_with_an_endpoint_hides_a_managed_cluster() {
        let labels = json!({label::CREDENTIAL_TYPE: "X", label::ENDPOINT_TYPE: "Const"});
        let cluster = beside_a_managed_cluster(labels, json!({"endpoint": "eA=="}));
        assert!(cluster.managed().is_none() && cluster.secret().is_some());
    }

    #[test]
    fn the_gateway_add_ons_secret_belongs_to_its_managed_cluster() {
        let labels = json!({label::CREDENTIAL_TYPE: "X", label::ENDPOINT_TYPE: "Const"});
        let cluster = beside_a_managed_cluster(labels, json!({}));
        assert!(cluster.managed().is_some() && cluster.secret().is_some());
    }

    #[test]
    fn a_secret_that_is_no_cluster_counts_for_nothing() {
        let cluster = beside_a_managed_cluster(json!({}), json!({"endpoint": "eA=="}));
        assert!(cluster.managed().is_some() && cluster.secret().is_none());
        assert!(Cluster::from_objects(Some(Secret::default()), None).is_none());
    }
}
