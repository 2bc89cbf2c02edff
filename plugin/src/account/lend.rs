//! Tokens that a backup has taken to another hub.
//!
//! The hubs cannot see each other, so the one that restores a token says so on the member. The one
//! that made it then leaves it valid, until the other rotates or detaches.

use fleet_core::client::found;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::Account;

/// On a token Secret, followed by the name of the other hub's account.
const HELD_BY: &str = "kubectl-fleet.dev/held-by.";

pub(super) fn is_lent(token: &Secret) -> bool {
    token
        .annotations()
        .keys()
        .any(|key| key.starts_with(HELD_BY))
}

impl Account {
    /// Says on the token whether the registry whose account is `borrower` holds it.
    pub async fn mark_borrowed(
        &self,
        secret: &str,
        borrower: &str,
        is_held: bool,
    ) -> kube::Result<()> {
        let mark = json!({"metadata": {"annotations": {format!("{HELD_BY}{borrower}"): is_held.then_some("true")}}});
        found(
            self.tokens
                .patch_metadata(secret, &PatchParams::default(), &Patch::Merge(mark))
                .await,
        )
        .map(drop)
    }
}
