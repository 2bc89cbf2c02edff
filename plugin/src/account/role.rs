//! The role that an account is bound to.

use anyhow::{Context, Result, bail, ensure};
use fleet_core::client::has_code;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Api;

use super::Account;
use crate::hub::visible;

/// The role that an account is to have.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub cluster_role: &'a str,
    /// An existing binding to another role is an error only if the user named this one.
    pub is_explicit: bool,
}

impl Account {
    /// The ClusterRole that the account is bound to.
    pub async fn role(&self) -> Result<String> {
        let binding = self
            .bindings
            .get(&self.name)
            .await
            .context("cannot read the account's ClusterRoleBinding")?;
        Ok(binding.role_ref.name)
    }

    /// A binding's role cannot be changed, and a wider one must not pass for the one asked for.
    pub async fn require_role(&self, grant: Grant<'_>) -> Result<()> {
        if grant.is_explicit {
            let (name, bound) = (&self.name, self.role().await?);
            ensure!(
                bound == grant.cluster_role,
                "the account {name} is already bound to {bound}; to change its role, delete clusterrolebinding/{name} on the member and join with --overwrite"
            );
        }
        Ok(())
    }

    /// RBAC binds a misspelt role without complaint, and the token then proves healthy with no rights.
    pub(super) async fn require_role_exists(&self, role: &str) -> Result<()> {
        ensure!(
            !role.contains(['/', '%', '?', '#']),
            "\"{role}\" is not the name of a ClusterRole; check --cluster-role"
        );
        match Api::<ClusterRole>::all(self.bindings.clone().into_client())
            .get_metadata(role)
            .await
        {
            Err(error) if has_code(&error, 404) => {
                bail!("the member has no ClusterRole {role}; check --cluster-role")
            }
            other => Ok(visible(other).map(drop)?),
        }
    }
}
