//! Removing a token, or a whole account.

use fleet_core::client::found;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use serde_json::json;

use super::{ACCOUNT_LABEL, Account};

impl Account {
    pub(super) async fn all_tokens(&self) -> kube::Result<Vec<Secret>> {
        Ok(self
            .tokens
            .list(&ListParams::default().labels(&format!("{ACCOUNT_LABEL}={}", self.name)))
            .await?
            .items)
    }

    pub async fn revoke_token(&self, secret: &str) -> kube::Result<()> {
        found(self.tokens.delete(secret, &DeleteParams::default()).await).map(drop)
    }

    /// Removes the binding and the account, whose tokens go with it.
    ///
    /// The client may be the account itself, which either delete would cut off before the other.
    /// So the account is made the binding's dependent, and the garbage collector finishes.
    pub async fn remove(&self) -> kube::Result<()> {
        let Some(binding) = found(self.bindings.get_metadata(&self.name).await)? else {
            return found(
                self.accounts
                    .delete(&self.name, &DeleteParams::default())
                    .await,
            )
            .map(drop);
        };
        let owner = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "name": self.name, "uid": binding.metadata.uid});
        let adopt = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
        found(
            self.accounts
                .patch_metadata(&self.name, &PatchParams::default(), &adopt)
                .await,
        )?;
        found(
            self.bindings
                .delete(&self.name, &DeleteParams::background())
                .await,
        )
        .map(drop)
    }
}
