//! The ServiceAccount that `join --service-account` makes on a member.
//!
//! A registry has one account and one binding on each member, and each of its clusters there has
//! a token Secret of its own. A minted token's claims name its account and its Secret, so they
//! survive a rename, a backup and an edit.

mod holders;
mod lend;
mod mint;
mod names;
mod release;
mod revoke;
mod role;

use fleet_core::{Credential, credential::CredentialType, keys, secret::SecretView};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Api, Client};
use serde::Deserialize;

pub use self::{
    holders::Holders,
    mint::Minting,
    names::OwnNames,
    release::{Departed, Release},
    role::Grant,
};

const NAMESPACE: &str = "kube-system";
const NAME_PREFIX: &str = "kubectl-fleet-";
/// On a token Secret: the account that it belongs to.
const ACCOUNT_LABEL: &str = "kubectl-fleet.dev/account";
/// On a token Secret: the cluster that it was made for.
const CLUSTER_ANNOTATION: &str = "kubectl-fleet.dev/cluster-name";

/// One account on one member.
pub struct Account {
    name: String,
    accounts: Api<ServiceAccount>,
    bindings: Api<ClusterRoleBinding>,
    tokens: Api<Secret>,
}

impl Account {
    pub fn on(member: &Client, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            accounts: Api::namespaced(member.clone(), NAMESPACE),
            bindings: Api::all(member.clone()),
            tokens: Api::namespaced(member.clone(), NAMESPACE),
        }
    }

    fn labels(&self) -> serde_json::Value {
        serde_json::json!({keys::label::MANAGED_BY: keys::MANAGER, ACCOUNT_LABEL: self.name})
    }
}

/// Where a token that `join` minted comes from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Minted {
    #[serde(rename = "kubernetes.io/serviceaccount/namespace")]
    namespace: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.name")]
    pub account: String,
    /// Tells apart the accounts of one name on different members.
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    pub account_uid: String,
    #[serde(rename = "kubernetes.io/serviceaccount/secret.name")]
    pub secret: String,
}

impl Minted {
    pub fn of(secret: SecretView<'_>) -> Option<Self> {
        let kind = secret
            .credential_type()
            .ok()
            .filter(|&kind| kind == CredentialType::ServiceAccountToken)?;
        let Credential::Token(token) = secret.credential(kind).ok()?? else {
            return None;
        };
        let minted: Self = token.claims()?;
        // The claims are unverified, and these names go into paths and into a command that we print.
        let is_ours =
            |name: &str| name.starts_with(NAME_PREFIX) && fleet_core::name::is_dns_label(name);
        (minted.namespace == NAMESPACE && is_ours(&minted.account) && is_ours(&minted.secret))
            .then_some(minted)
    }

    /// What an administrator runs to remove the whole account.
    pub fn account_removal_command(&self) -> String {
        removal_command(&format!(
            "serviceaccount/{0} clusterrolebinding/{0}",
            self.account
        ))
    }

    pub fn token_removal_command(&self) -> String {
        removal_command(&format!("secret/{}", self.secret))
    }
}

/// Pasted as it is, it fails for want of that context, and so cannot run on the hub by mistake.
fn removal_command(objects: &str) -> String {
    format!("kubectl --context MEMBER -n {NAMESPACE} delete {objects}")
}
