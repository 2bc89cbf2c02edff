//! What an administrator sees of one registry, on the hub and on the member.

use std::collections::{BTreeMap, BTreeSet};

use fleet_tests::fixtures::CREDENTIAL_TYPE;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::ResourceExt;
use kube::api::ObjectMeta;

/// Secrets by name.
pub type Secrets = BTreeMap<String, Secret>;

#[derive(Clone, Default, PartialEq)]
pub struct Snapshot {
    pub hub: Secrets,
    pub member: Member,
    /// Only where the pair imports it.
    pub argocd: Option<Secret>,
}

/// The registry's objects on the member.
#[derive(Clone, Default, PartialEq)]
pub struct Member {
    pub account: Option<ServiceAccount>,
    pub binding: Option<ClusterRoleBinding>,
    pub tokens: Secrets,
    /// The token that an import brings. Nothing revokes it.
    pub administrators: Option<String>,
    /// The account that `rotate --leaked` goes through.
    pub interim: Option<Box<Member>>,
}

impl Snapshot {
    pub fn clusters(&self) -> impl Iterator<Item = (&String, &Secret)> {
        self.hub.iter().filter(|(_, secret)| is_cluster(secret))
    }

    pub fn cluster(&self, name: &str) -> Option<&Secret> {
        self.hub.get(name).filter(|secret| is_cluster(secret))
    }

    /// The keys of every annotation and finalizer on the hub, and of our own labels.
    pub fn marks(&self) -> BTreeSet<String> {
        let marks = self.hub.values().flat_map(|secret| {
            (secret.labels().keys())
                .filter(|key| key.starts_with("kubectl-fleet.dev/"))
                .chain(secret.annotations().keys())
                .chain(secret.finalizers())
        });
        marks.cloned().collect()
    }
}

impl Member {
    /// Whether the token signs in and has its role. A request cannot tell, because the API server
    /// remembers a good token for 10 s.
    pub fn accepts(&self, token: &str) -> bool {
        if self.administrators.as_deref() == Some(token)
            || self.interim.iter().any(|it| it.accepts(token))
        {
            return true;
        }
        let (Some(account), Some(binding)) = (&self.account, &self.binding) else {
            return false;
        };
        let mut subjects = binding.subjects.iter().flatten();
        subjects.any(|subject| subject.name == account.name_any())
            && binding.role_ref.name == "cluster-admin"
            && (self.tokens.values())
                .any(|secret| token_in(secret) == Some(token) && self.has_account_of(secret))
    }

    /// Whether the controller manager has nothing left to fill in or to collect.
    pub fn is_at_rest(&self) -> bool {
        let is_owned = |object: &ObjectMeta| {
            let owners = object.owner_references.as_deref().unwrap_or_default();
            owners.is_empty()
                || (owners.iter())
                    .any(|owner| self.objects().any(|it| it.uid.as_ref() == Some(&owner.uid)))
        };
        self.interim.iter().all(|it| it.is_at_rest())
            && self
                .objects()
                .all(|object| object.deletion_timestamp.is_none() && is_owned(object))
            && (self.tokens.values())
                .all(|secret| token_in(secret).is_some() && self.has_account_of(secret))
    }

    pub fn account_uid(&self) -> Option<&String> {
        self.account.as_ref()?.metadata.uid.as_ref()
    }

    fn has_account_of(&self, token: &Secret) -> bool {
        let uid = token.annotations().get("kubernetes.io/service-account.uid");
        uid.is_some() && uid == self.account_uid()
    }

    fn objects(&self) -> impl Iterator<Item = &ObjectMeta> {
        (self.account.iter().map(|account| &account.metadata))
            .chain(self.binding.iter().map(|binding| &binding.metadata))
            .chain(self.tokens.values().map(|secret| &secret.metadata))
    }
}

pub fn is_cluster(secret: &Secret) -> bool {
    secret.labels().contains_key(CREDENTIAL_TYPE)
}

/// The token in a cluster's Secret, or in a token Secret.
pub fn token_in(secret: &Secret) -> Option<&str> {
    str::from_utf8(&secret.data.as_ref()?.get("token")?.0).ok()
}
