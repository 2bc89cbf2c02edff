//! Where a token that `join` minted comes from.
//!
//! Its claims name its account and its Secret on the member, so they survive a rename, a backup
//! and an edit.

use serde::Deserialize;

use crate::{Credential, credential::CredentialType, name::is_dns_label, secret::SecretView};

/// Where accounts and their tokens are made on a member, unless the user names another namespace.
pub const DEFAULT_NAMESPACE: &str = "kube-system";
pub const NAME_PREFIX: &str = "kubectl-fleet-";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Minted {
    #[serde(rename = "kubernetes.io/serviceaccount/namespace")]
    pub namespace: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.name")]
    pub account: String,
    /// Tells apart the accounts of one name on different members.
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    pub account_uid: String,
    #[serde(rename = "kubernetes.io/serviceaccount/secret.name")]
    pub secret: String,
}

/// Where a ServiceAccount is on a member. Its binding has the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountRef {
    pub namespace: String,
    pub name: String,
}

impl Minted {
    pub fn account_ref(&self) -> AccountRef {
        AccountRef {
            namespace: self.namespace.clone(),
            name: self.account.clone(),
        }
    }

    pub fn of(secret: SecretView<'_>) -> Option<Self> {
        let kind = CredentialType::ServiceAccountToken;
        secret
            .credential_type()
            .ok()
            .filter(|&found| found == kind)?;
        Self::of_credential(&secret.credential(kind).ok()??)
    }

    pub fn of_credential(credential: &Credential) -> Option<Self> {
        let Credential::Token(token) = credential else {
            return None;
        };
        let minted: Self = token.claims()?;
        // The claims are unverified, and these names go into paths and into commands that are printed.
        let is_ours = |name: &str| name.starts_with(NAME_PREFIX) && is_dns_label(name);
        (is_dns_label(&minted.namespace) && is_ours(&minted.account) && is_ours(&minted.secret))
            .then_some(minted)
    }
}
