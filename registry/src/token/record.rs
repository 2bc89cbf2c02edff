//! What a token's Secret on the member says about who needs it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{api::Revision, progress::Dependent, snapshot::Snapshot, token_index::IndexedSecret};

/// A label: the account that the token belongs to.
pub const ACCOUNT: &str = "kubectl-fleet.dev/account";
pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
pub const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// The cluster that the token was made for.
pub const CLUSTER_NAME: &str = "kubectl-fleet.dev/cluster-name";
/// The [`Revision`] of the hub's Secret that the token is to be stored on.
pub const MINTED_FOR: &str = "kubectl-fleet.dev/minted-for";
/// The Secret of the token that this one is to replace, which after a rename bears another name.
pub const REPLACES: &str = "kubectl-fleet.dev/replaces";
/// On a token until the command that minted it has seen it stored. No backup holds such a token.
pub const UNSTORED: &str = "kubectl-fleet.dev/unstored";
/// Followed by the account name of another hub that restored the token from a backup.
pub const HELD_BY: &str = "kubectl-fleet.dev/held-by.";

pub struct TokenRecord(pub ObjectMeta);

impl TokenRecord {
    pub fn name(&self) -> &str {
        self.0.name.as_deref().unwrap_or_default()
    }

    /// The name that its cluster had when the token was made.
    pub fn cluster_name(&self) -> &str {
        self.annotation(CLUSTER_NAME).unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Who holds the token or may yet store it. `hub` must have been listed after the token was.
    pub fn dependent(&self, hub: Option<&Snapshot>) -> Option<Dependent> {
        let mut keys = self.0.annotations.iter().flat_map(|all| all.keys());
        if keys.any(|key| key.starts_with(HELD_BY)) {
            return Some(Dependent::OtherHub);
        }
        self.dependent_on(hub)
    }

    /// [`Self::dependent`], among this hub's clusters alone.
    pub fn dependent_on(&self, hub: Option<&Snapshot>) -> Option<Dependent> {
        let Some(hub) = hub else {
            return Some(Dependent::Unknown);
        };
        let account = self.annotation(ACCOUNT_UID).unwrap_or_default();
        if let Some(cluster) = hub.holders_of(account, self.name()).next() {
            return Some(Dependent::Cluster(cluster.to_owned()));
        }
        self.pending_on(hub).map(|_| Dependent::PendingJoin)
    }

    /// The name of a Secret on the hub that may yet be given this token.
    pub fn pending_on<'a>(&self, hub: &'a Snapshot) -> Option<&'a str> {
        self.revisions()
            .find_map(|it| hub.at(&Revision(it.to_owned())))
    }

    /// Those of the hub's Secrets that it is to be stored on.
    fn revisions(&self) -> impl Iterator<Item = &str> {
        let annotations = self.0.annotations.iter().flatten();
        let revisions = annotations.filter(|(key, _)| key.starts_with(MINTED_FOR));
        revisions.map(|(_, revision)| revision.as_str())
    }

    fn predecessor<'a>(&self, among: &'a [Self]) -> Option<&'a Self> {
        among
            .iter()
            .find(|other| Some(other.name()) == self.annotation(REPLACES))
    }
}

/// Chooses the clusters that the `dependent` of any of `tokens` goes by, and all others that hold a
/// token of their accounts.
pub fn bears_on<'a>(
    tokens: impl IntoIterator<Item = &'a TokenRecord>,
) -> impl Fn(&IndexedSecret) -> bool {
    let (mut accounts, mut revisions) = (BTreeSet::new(), BTreeSet::new());
    for token in tokens {
        accounts.insert(token.annotation(ACCOUNT_UID).unwrap_or_default());
        revisions.extend(token.revisions());
    }
    move |cluster| {
        (cluster.token.as_ref()).is_some_and(|(account, _)| accounts.contains(account.as_str()))
            || (cluster.revision.as_ref()).is_some_and(|it| revisions.contains(it.0.as_str()))
    }
}

/// Where a restore records its revision: one key for each hub Secret, so that none hides another's.
pub fn claim_key(Revision(revision): &Revision) -> String {
    format!(
        "{MINTED_FOR}.{}",
        revision.split('/').next().unwrap_or_default()
    )
}

/// Each token after the one that it replaced. Revoked in this order, those that a cut-off run
/// leaves still form a chain.
pub fn oldest_first(tokens: &[TokenRecord]) -> Vec<&TokenRecord> {
    let mut sorted: Vec<_> = tokens.iter().collect();
    sorted.sort_by_cached_key(|&token| {
        let ancestors = std::iter::successors(Some(token), |token| token.predecessor(tokens));
        ancestors.take(tokens.len()).count()
    });
    sorted
}

/// The names of the tokens that were once `cluster`'s or meant for it: the one that it `held`,
/// those made for its name, and those that any of these replaced. A token that was never stored
/// counts too, since its cluster may have had any name.
///
/// Others are not its to revoke, even if no cluster holds them: a backup may.
pub fn lineage<'a>(
    tokens: &'a [TokenRecord],
    cluster: &str,
    held: Option<&str>,
) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    let mut next: Vec<_> = tokens
        .iter()
        .filter(|token| {
            token.annotation(CLUSTER_NAME) == Some(cluster) || Some(token.name()) == held
        })
        .collect();
    while let Some(token) = next.pop() {
        if names.insert(token.name()) {
            next.extend(token.predecessor(tokens));
        }
    }
    let unstored = tokens.iter().filter(|it| it.annotation(UNSTORED).is_some());
    names.extend(unstored.map(TokenRecord::name));
    names
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_URL_SAFE_NO_PAD};
    use fleet_core::keys::label;
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn token(name: &str, mut annotations: Value) -> TokenRecord {
        annotations[ACCOUNT_UID] = json!("account");
        TokenRecord(from_value(json!({"name": name, "annotations": annotations})).unwrap())
    }

    /// A hub whose cluster `prod`, at revision `u/7`, holds the token `kubectl-fleet-held`.
    fn hub() -> Snapshot {
        let claims = json!({
            "kubernetes.io/serviceaccount/namespace": "kube-system",
            "kubernetes.io/serviceaccount/service-account.name": "kubectl-fleet-x",
            "kubernetes.io/serviceaccount/service-account.uid": "account",
            "kubernetes.io/serviceaccount/secret.name": "kubectl-fleet-held",
        });
        let jwt = format!(
            "e30.{}.c2ln",
            BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
        );
        let secret: Secret = from_value(json!({
            "metadata": {"name": "prod", "uid": "u", "resourceVersion": "7", "labels": {label::CREDENTIAL_TYPE: "ServiceAccountToken"}},
            "data": {"token": BASE64_STANDARD.encode(jwt)},
        }))
        .unwrap();
        Snapshot::new(Vec::new(), vec![secret.into()])
    }

    #[test]
    fn a_token_is_needed_while_it_is_held_or_can_still_be_stored() {
        let hub = hub();
        let dependent = |name, annotations| token(name, annotations).dependent(Some(&hub));
        let held = dependent("kubectl-fleet-held", json!({MINTED_FOR: "u/6"}));
        assert_eq!(held, Some(Dependent::Cluster("prod".into())));
        assert_eq!(
            dependent("t", json!({MINTED_FOR: "u/7"})),
            Some(Dependent::PendingJoin)
        );
        assert_eq!(
            dependent("t", json!({format!("{HELD_BY}x"): "true"})),
            Some(Dependent::OtherHub)
        );
        assert_eq!(dependent("t", json!({MINTED_FOR: "u/6"})), None);
        assert_eq!(dependent("t", json!({MINTED_FOR: "other/7"})), None);
        assert_eq!(dependent("t", json!({})), None);
    }

    #[test]
    fn without_a_list_no_token_is_known_to_be_spare() {
        assert_eq!(
            token("t", json!({})).dependent(None),
            Some(Dependent::Unknown)
        );
    }

    #[test]
    fn a_token_comes_after_the_one_that_it_replaced() {
        let tokens = [
            token("a", json!({REPLACES: "c"})),
            token("b", json!({REPLACES: "a"})),
            token("c", json!({})),
        ];
        let names: Vec<_> = oldest_first(&tokens)
            .into_iter()
            .map(TokenRecord::name)
            .collect();
        assert_eq!(names, ["c", "a", "b"]);
    }

    #[test]
    fn a_lineage_crosses_renames_and_leaves_out_other_clusters() {
        let tokens = [
            token("first", json!({CLUSTER_NAME: "a", REPLACES: "second"})),
            token("second", json!({CLUSTER_NAME: "b", REPLACES: "first"})),
            token("spare", json!({CLUSTER_NAME: "c"})),
            token("stranger", json!({CLUSTER_NAME: "d"})),
            token("unstored", json!({CLUSTER_NAME: "e", UNSTORED: "true"})),
        ];
        assert_eq!(
            lineage(&tokens, "c", Some("second")),
            ["first", "second", "spare", "unstored"].into()
        );
    }
}
