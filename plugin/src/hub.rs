//! The hub: a connection to it, and what it says about where and how the fleet is kept.

mod entry;
mod gateway;
mod guard;
mod registry;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_core::{
    Policy, client,
    keys::{self, SYSTEM_NAMESPACE},
    member::Member,
    name::is_dns_label,
    policy::BrokenPolicy,
    probe::{self, Failure},
    usage::{Usage, UsageUnknown},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::sync::OnceCell;

pub use self::{
    entry::Entry,
    gateway::Gateway,
    guard::Enforcement,
    registry::{NoSuchCluster, was_refused},
};
use crate::{
    flags::{Global, HubLogin},
    ui,
};

pub struct Hub<'a> {
    pub global: &'a Global,
    pub client: Client,
    pub login: HubLogin,
    /// The registry namespace.
    pub namespace: String,
    /// The hub's policy, or the defaults if it has none or a broken one.
    pub policy: Policy,
    pub broken_policy: Option<BrokenPolicy>,
    pub gateway: Option<Gateway>,
    id: OnceCell<Option<String>>,
    webhook_enforces: OnceCell<bool>,
    usage: OnceCell<Result<Usage, UsageUnknown>>,
}

impl<'a> Hub<'a> {
    pub async fn connect(global: &'a Global) -> Result<Self> {
        let chosen = chosen_namespace(global)?;
        let login = global.connection.hub_login()?;
        let client = client::connect(&login.access, &global.connection.hub_options())
            .await
            .context("cannot sign in to the hub")?;

        let policies = Api::<ConfigMap>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let settings = async {
            let both = futures::try_join!(
                async { visible(policies.get(keys::POLICY).await) },
                Gateway::find(&client)
            );
            both.map_err(Failure::from)
        };
        let (config_map, gateway) =
            global.deadline().run(settings).await.with_context(|| {
                format!("cannot reach the hub at {}", login.access.server.endpoint)
            })?;

        let (mut policy, broken_policy) =
            match config_map.as_ref().map(Policy::from_config_map).transpose() {
                Ok(policy) => (policy.unwrap_or_default(), None),
                Err(broken) => (Policy::default(), Some(broken)),
            };
        if let Some(broken) = &broken_policy {
            ui::warn(broken);
            // The webhook's selector still says where the clusters are.
            policy.registry_namespace = global
                .deadline()
                .run(guard::guarded_namespace(&client))
                .await?;
        }
        let own = policy
            .registry_namespace
            .clone()
            .or_else(|| gateway.as_ref()?.namespace.clone());
        Ok(Self {
            namespace: chosen
                .or(own)
                .unwrap_or_else(|| keys::DEFAULT_NAMESPACE.to_owned()),
            global,
            client,
            login,
            policy,
            broken_policy,
            gateway,
            id: OnceCell::new(),
            webhook_enforces: OnceCell::new(),
            usage: OnceCell::new(),
        })
    }

    /// The hub's own cluster id, if the user may read it.
    pub async fn id(&self) -> Result<Option<&str>> {
        let id = self
            .id
            .get_or_try_init(|| probe::cluster_id(&self.client))
            .await;
        Ok(id.context("cannot read the hub's id")?.as_deref())
    }

    /// The hub as the cluster `local`, with its version and id.
    pub async fn as_member(&self) -> Result<Member> {
        let ask = async {
            futures::try_join!(self.id(), async {
                probe::version(&self.client)
                    .await
                    .context("cannot read the hub's version")
            })
        };
        let (id, version) = self.global.deadline().run(ask).await?;
        Ok(Member {
            id: id.map(str::to_owned),
            version: version.map(|version| version.to_string()),
            ..Member::local()
        })
    }

    /// To vela, `-n` is the cluster's name. Taking it for a namespace would store a credential
    /// where nothing looks for it.
    pub fn refuse_stray_namespace_flag(&self) -> Result<()> {
        let own = self
            .policy
            .registry_namespace
            .as_deref()
            .or_else(|| self.gateway.as_ref()?.namespace.as_deref());
        match (self.namespace_flag(), own) {
            (Some(flag), Some(own)) if flag != own => {
                bail!(
                    "-n names the registry namespace, which on this hub is {own}; to call the cluster \"{flag}\", use --name {flag}"
                )
            }
            _ => Ok(()),
        }
    }

    fn namespace_flag(&self) -> Option<&str> {
        self.global
            .connection
            .namespace
            .as_deref()
            .filter(|flag| !flag.is_empty())
    }

    pub fn require_gateway(&self) -> Result<&Gateway> {
        self.gateway.as_ref().ok_or_else(|| anyhow!("the hub does not run KubeVela's cluster gateway; install it, or leave out --via-gateway"))
    }

    /// Options for a client of a member.
    pub fn member_options(&self) -> client::Options {
        client::Options {
            exec_timeout: Some(self.global.deadline().limit()),
            ..self.global.connection.member_options()
        }
    }
}

/// The registry namespace that the user named, by flag or environment.
pub fn chosen_namespace(global: &Global) -> Result<Option<String>> {
    let sources = [
        global.connection.namespace.clone(),
        std::env::var("FLEET_NAMESPACE").ok(),
    ];
    let Some(namespace) = sources.into_iter().flatten().find(|name| !name.is_empty()) else {
        return Ok(None);
    };
    ensure!(
        is_dns_label(&namespace),
        "\"{namespace}\" is not a legal namespace; check -n and FLEET_NAMESPACE"
    );
    ensure!(
        namespace != SYSTEM_NAMESPACE,
        "{SYSTEM_NAMESPACE} goes with the manifests, so it cannot hold clusters; choose another namespace"
    );
    Ok(Some(namespace))
}

/// For what a hub may lack and a user need not be allowed to read.
pub fn visible<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if client::has_code(&error, 403) => Ok(None),
        other => client::found(other),
    }
}
