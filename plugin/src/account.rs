//! The ServiceAccount that `join --service-account` makes on a member.
//!
//! A registry has one account and one binding on each member, and each of its clusters there has
//! a token Secret of its own. Nothing about them is recorded on the hub: a minted token's claims
//! name its account and its Secret, so they survive a rename, a backup and an edit.

mod mint;
mod revoke;

use std::collections::HashMap;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use fleet_core::{Credential, Trust, credential::CredentialType, keys, secret::SecretView};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::ClusterRoleBinding,
};
use kube::{Api, Client};
use serde::Deserialize;

pub use self::mint::{Grant, Minting};
use crate::hub::{Entry, Hub};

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

/// The name of this registry's account, the same on every member.
pub async fn name_for(hub: &Hub<'_>) -> Result<String> {
    let server = &hub.login.access.server;
    let identity = match (hub.id().await?, &server.trust) {
        (Some(id), _) => id.as_bytes().to_vec(),
        (None, Trust::Ca(bundle)) => {
            [server.endpoint.to_string().as_bytes(), bundle.pem()].concat()
        }
        (None, _) => server.endpoint.to_string().into_bytes(),
    };
    let hash = digest(
        &SHA256,
        &[&identity, b"/".as_slice(), hub.namespace.as_bytes()].concat(),
    );
    Ok(hash
        .as_ref()
        .iter()
        .take(6)
        .fold(NAME_PREFIX.to_owned(), |name, byte| {
            format!("{name}{byte:02x}")
        }))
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

    /// What an administrator runs on the member to remove the whole account.
    pub fn account_removal_command(&self) -> String {
        format!(
            "kubectl -n {NAMESPACE} delete --ignore-not-found serviceaccount/{0} clusterrolebinding/{0}",
            self.account
        )
    }

    pub fn token_removal_command(&self) -> String {
        format!(
            "kubectl -n {NAMESPACE} delete --ignore-not-found secret/{}",
            self.secret
        )
    }
}

/// Which of the hub's clusters hold minted tokens, by account.
pub struct Holders(HashMap<String, Vec<(String, Minted)>>);

impl Holders {
    pub fn among(entries: &[Entry]) -> Self {
        let mut by_account = HashMap::<_, Vec<_>>::new();
        for (entry, minted) in entries
            .iter()
            .filter_map(|entry| Some((entry, Minted::of(entry.secret()?)?)))
        {
            by_account
                .entry(minted.account_uid.clone())
                .or_default()
                .push((entry.name().to_owned(), minted));
        }
        Self(by_account)
    }

    /// The clusters, other than `cluster`, that use the account; each with its token.
    pub fn others<'a>(
        &'a self,
        account_uid: &str,
        cluster: &'a str,
    ) -> impl Iterator<Item = &'a (String, Minted)> {
        self.0
            .get(account_uid)
            .into_iter()
            .flatten()
            .filter(move |(name, _)| name != cluster)
    }
}
