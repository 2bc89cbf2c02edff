//! The flags of the default engine.

use anyhow::{Context, Result, ensure};
use fleet_core::{login::Unstorable, minted::Minted, name::is_dns_label, text::first_few};
use fleet_registry::{
    Registry,
    join::{Candidate, DEFAULT_ROLE, JoinOptions, Mint, RouteOverrides, Verify},
};

use crate::{exit::Misuse, ui};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Options of the cluster-gateway engine")]
pub struct SecretFlags {
    /// The address to store, if the hub needs another than the kubeconfig's
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The proxy through which the member is reached; empty for none
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// Make a ServiceAccount on the member and store its token, not the kubeconfig's credential [default: true if the cluster has such a token]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    service_account: Option<bool>,
    /// That account's ClusterRole; a renewal keeps the one that it has [default: cluster-admin]
    #[arg(long, value_name = "ROLE")]
    cluster_role: Option<String>,
    /// The member's namespace for that account [default: where it is now, else kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    service_account_namespace: Option<String>,
    /// Renew the credential of a member that has already joined
    #[arg(long)]
    overwrite: bool,
    /// Put a rebuilt member under its old name, in use or not, keeping the labels, alias and role
    #[arg(long)]
    replace: bool,
    /// Store a credential that ends within a day
    #[arg(long)]
    allow_expiring: bool,
    /// Send the credential to a plain http address, unencrypted
    #[arg(long)]
    allow_http: bool,
    /// Store the credential without trying it at the address that is stored
    #[arg(long)]
    no_verify: bool,
    /// Try the credential through KubeVela's cluster gateway, for a member that only the hub reaches
    #[arg(long, conflicts_with = "no_verify")]
    via_gateway: bool,
}

impl SecretFlags {
    pub fn any_given(&self) -> bool {
        *self != Self::default()
    }

    /// The options that these flags stand for. It may ask a question.
    pub async fn options(
        &self,
        hub: &Registry,
        candidates: &[&Candidate],
        is_batch: bool,
    ) -> Result<JoinOptions> {
        ensure!(
            !(self.via_gateway && self.service_account == Some(true)),
            Misuse(
                "--service-account cannot be used with --via-gateway, since it works on the member from here"
            )
        );
        if let Some(name) = &self.service_account_namespace {
            ensure!(
                is_dns_label(name),
                "\"{name}\" is not a legal namespace; check --service-account-namespace"
            );
        }
        ensure!(
            !(is_batch && self.replace),
            Misuse("--replace is for one cluster; join the rebuilt members one by one")
        );
        let mut options = JoinOptions {
            account_namespace: self.service_account_namespace.clone(),
            overwrite: self.overwrite || self.replace,
            replace: self.replace,
            allow_expiring: self.allow_expiring,
            allow_http: self.allow_http,
            verify: match (self.no_verify, self.via_gateway) {
                (true, _) => Verify::Skip,
                (_, true) => Verify::ViaGateway,
                _ => Verify::Directly,
            },
            cluster_role: self.cluster_role.clone(),
            route: self.route(is_batch)?,
            ..JoinOptions::default()
        };
        options.mint = match self.service_account {
            Some(true) => Mint::Always,
            Some(false) => Mint::Never,
            None if ask_to_mint(hub, candidates, &options).await => Mint::IfUnstorable,
            None => Mint::IfMinted,
        };
        Ok(options)
    }

    fn route(&self, is_batch: bool) -> Result<RouteOverrides> {
        ensure!(
            !is_batch || self.endpoint.is_none(),
            Misuse("--endpoint is for one cluster; join the clusters one by one")
        );
        let endpoint = self.endpoint.as_deref().map(str::parse);
        let proxy = |url: &str| (!url.is_empty()).then(|| url.parse()).transpose();
        let proxy = self.proxy_url.as_deref().map(proxy);
        Ok(RouteOverrides {
            endpoint: endpoint.transpose().context("--endpoint")?,
            proxy: proxy.transpose().context("--proxy-url")?,
        })
    }
}

/// Asks once for all the logins that cannot be stored. `-y` does not answer: this grants a role.
async fn ask_to_mint(hub: &Registry, candidates: &[&Candidate], options: &JoinOptions) -> bool {
    if options.verify != Verify::Directly || !ui::can_ask() {
        return false;
    }
    let unstorable = candidates.iter().filter(|candidate| {
        let storable = candidate.access.login.storable();
        storable.is_err_and(|why| why != Unstorable::Anonymous)
    });
    let mut names = Vec::new();
    for Candidate { name, .. } in unstorable {
        // Renewing a minted token grants nothing new.
        let stays_minted = options.overwrite
            && (hub.deadline().run(hub.cluster(name.as_str())).await)
                .is_ok_and(|cluster| cluster.secret().and_then(Minted::of).is_some());
        names.extend((!stays_minted).then_some(name));
    }
    let role = options.cluster_role.as_deref().unwrap_or(DEFAULT_ROLE);
    !names.is_empty()
        && ui::ask(format_args!(
            "The credential of {} cannot be stored. Make a ServiceAccount with the role {role} there, and store its token?",
            first_few(&names, 10)
        )) == Some(true)
}
