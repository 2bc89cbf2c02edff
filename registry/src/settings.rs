//! What a hub says about where and how its fleet is kept.

use fleet_client::{has_code, probe::Failure};
use fleet_core::{
    Policy,
    keys::{self, SYSTEM_NAMESPACE},
    policy::BrokenPolicy,
};
use fleet_tools::integrations::{BrokenIntegrations, Integrations};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::{api::optional, error::Result, gateway::Gateway, hooks::Hooks};

#[derive(Default)]
pub struct Settings {
    /// The hub's policy, or the defaults if it has none or a broken one.
    pub policy: Policy,
    pub broken_policy: Option<BrokenPolicy>,
    /// The hub's integrations, or none if the file is broken.
    pub integrations: Integrations,
    pub broken_integrations: Option<BrokenIntegrations>,
    pub gateway: Option<Gateway>,
}

impl Settings {
    pub async fn discover(hub: &Client) -> Result<Self> {
        let config_maps = Api::<ConfigMap>::namespaced(hub.clone(), SYSTEM_NAMESPACE);
        let config_map = async {
            match config_maps.get(keys::POLICY).await {
                Err(error) if has_code(&error, 404) => Ok((None, true)),
                other => optional(other).map(|found| (found, false)),
            }
        };
        let ((config_map, is_missing), gateway) =
            futures::try_join!(config_map, Gateway::find(hub)).map_err(Failure::from)?;
        let mut settings = Self {
            gateway,
            ..Self::default()
        };
        if let Some(config_map) = &config_map {
            match Integrations::from_config_map(config_map) {
                Ok(integrations) => settings.integrations = integrations,
                Err(broken) => settings.broken_integrations = Some(broken),
            }
            match Policy::from_config_map(config_map) {
                Ok(policy) => settings.policy = policy,
                Err(broken) => settings.broken_policy = Some(broken),
            }
        }
        if is_missing || settings.broken_policy.is_some() {
            // The webhook's selector still says where the clusters are.
            let hooks = Hooks::read(hub).await?;
            settings.policy.registry_namespace = hooks.namespace().map(str::to_owned);
            if is_missing && hooks.are_installed() {
                settings.broken_policy = Some(BrokenPolicy::missing());
            }
        }
        Ok(settings)
    }

    /// The registry namespace, if the policy or the gateway names one.
    pub fn namespace(&self) -> Option<&str> {
        let of_policy = self.policy.registry_namespace.as_deref();
        of_policy.or_else(|| self.gateway.as_ref()?.namespace.as_deref())
    }
}
