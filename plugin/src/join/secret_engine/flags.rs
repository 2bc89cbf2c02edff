//! The flags of the default engine.

use anyhow::{Context, Result, ensure};
use fleet_core::{login::Unstorable, text::first_few};

use super::route::RouteFlags;
use crate::{account::Grant, exit::Misuse, join::Source, ui};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Options of the cluster-gateway engine")]
pub struct SecretFlags {
    /// The address to store, if the hub needs another than the kubeconfig's
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The proxy through which the member is reached; empty for none
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// Make a ServiceAccount on the member and store its token, not the kubeconfig's credential
    #[arg(long, conflicts_with_all = ["no_verify", "via_gateway"])]
    pub service_account: bool,
    /// That account's ClusterRole [default: cluster-admin]
    #[arg(long, value_name = "ROLE")]
    cluster_role: Option<String>,
    /// Renew the credential of a member that has already joined
    #[arg(long)]
    pub overwrite: bool,
    /// Store the credential without trying it
    #[arg(long)]
    pub no_verify: bool,
    /// Try the credential through KubeVela's cluster gateway, for a member that only the hub reaches
    #[arg(long, conflicts_with = "no_verify")]
    pub via_gateway: bool,
}

impl SecretFlags {
    pub fn any_given(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn route(&self, is_batch: bool) -> Result<RouteFlags> {
        ensure!(
            !is_batch || self.endpoint.is_none(),
            Misuse("--endpoint is for one cluster; join the clusters one by one")
        );
        let proxy = |url: &str| (!url.is_empty()).then(|| url.parse()).transpose();
        Ok(RouteFlags {
            endpoint: self
                .endpoint
                .as_deref()
                .map(str::parse)
                .transpose()
                .context("--endpoint")?,
            proxy: self
                .proxy_url
                .as_deref()
                .map(proxy)
                .transpose()
                .context("--proxy-url")?,
        })
    }

    pub(super) fn grant(&self) -> Grant<'_> {
        Grant {
            cluster_role: self.cluster_role.as_deref().unwrap_or("cluster-admin"),
            is_explicit: self.cluster_role.is_some(),
        }
    }

    /// Whether a role was named although the kubeconfig's own credential, with all its rights, is to be stored.
    pub(super) fn ignores_role(&self) -> bool {
        self.cluster_role.is_some() && !self.service_account
    }

    /// Asks once for all the logins that cannot be stored. `-y` does not answer: this grants a role.
    pub(super) fn ask_to_mint(&self, sources: &[Source]) -> bool {
        let candidates = sources
            .iter()
            .filter_map(|source| source.candidate.as_ref().ok());
        let unstorable = candidates.filter(|candidate| {
            candidate
                .access
                .login
                .storable()
                .is_err_and(|why| why != Unstorable::Anonymous)
        });
        let names: Vec<_> = unstorable.map(|candidate| &candidate.name).collect();
        if names.is_empty() || self.service_account || self.no_verify || self.via_gateway {
            return false;
        }
        let (names, role) = (first_few(&names, 10), self.grant().cluster_role);
        ui::ask(format_args!(
            "The credential of {names} cannot be stored. Make a ServiceAccount with the role {role} there, and store its token?"
        )) == Some(true)
    }
}
