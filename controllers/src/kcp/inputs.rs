//! What the templates need from the hub: a CA bundle, and a port for each webhook server.

use std::num::NonZeroU16;

use anyhow::Context as _;
use fleet_core::connection::CaBundle;
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::core::PartialObjectMeta;
use kube::{Api, Client};

use super::outcome::ApplyError;
use super::settings::{Config, Host, Server};
use crate::runtime::{Change, Context, Key};

const CONFIG_MAP: &str = "ca-bundle-configmap";
const CA_KEY: &str = "ca-bundle.crt";

pub struct Inputs {
    pub ca: CaBundle,
    pub registration: Address,
    pub work: Address,
}

/// Where kcp will call a webhook server. It displays as in a URL.
pub struct Address {
    pub role: &'static str,
    pub host: Host,
    pub port: NonZeroU16,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Changes to the objects of these three names, in any namespace.
pub fn changes(context: &Context, config: &Config) -> BoxStream<'static, Change> {
    let config_maps = Api::<PartialObjectMeta<ConfigMap>>::all(context.client.clone());
    let services = Api::<PartialObjectMeta<Service>>::all(context.client.clone());
    stream::select_all([
        context.changes(config_maps, Some(CONFIG_MAP)),
        context.changes(services.clone(), Some(&config.registration.service())),
        context.changes(services, Some(&config.work.service())),
    ])
    .boxed()
}

/// All that [`read`] may read.
pub fn keys(config: &Config, namespaces: &[String]) -> Vec<Key> {
    let names = [
        CONFIG_MAP.to_owned(),
        config.registration.service(),
        config.work.service(),
    ];
    let within = |namespace| {
        names
            .iter()
            .map(move |name| Key::namespaced(namespace, name))
    };
    namespaces.iter().flat_map(within).collect()
}

/// Reads them from the first of `namespaces` that has the ConfigMap.
pub async fn read(
    hub: &Client,
    config: &Config,
    namespaces: &[String],
) -> Result<Inputs, ApplyError> {
    for namespace in namespaces {
        let found = Api::<ConfigMap>::namespaced(hub.clone(), namespace)
            .get_opt(CONFIG_MAP)
            .await;
        let place = format!("ConfigMap {namespace}/{CONFIG_MAP}");
        let Some(config_map) = found.with_context(|| format!("cannot read {place}"))? else {
            continue;
        };
        let pem = config_map.data.unwrap_or_default().remove(CA_KEY);
        let ca = CaBundle::new(pem.unwrap_or_default().as_bytes()).map_err(|_| {
            ApplyError::Ca(format!("{place} has no PEM certificate under {CA_KEY}; check OCM's operator, which writes it"))
        })?;
        return Ok(Inputs {
            ca,
            registration: address(hub, namespace, &config.registration).await?,
            work: address(hub, namespace, &config.work).await?,
        });
    }
    Err(ApplyError::Ca(format!(
        "there is no ConfigMap {CONFIG_MAP} in namespace {}; check OCM's operator, which writes it",
        namespaces.join(" or ")
    )))
}

async fn address(hub: &Client, namespace: &str, server: &Server) -> Result<Address, ApplyError> {
    let (role, name) = (server.role, server.service());
    let place = format!("Service {namespace}/{name}");
    let found = Api::<Service>::namespaced(hub.clone(), namespace)
        .get_opt(&name)
        .await;
    let Some(service) = found.with_context(|| format!("cannot read {place}"))? else {
        return Err(ApplyError::Service(format!(
            "there is no {place}; create it, or check OCM's operator"
        )));
    };
    let ports = service.spec.and_then(|spec| spec.ports).unwrap_or_default();
    let node_port = ports
        .first()
        .and_then(|port| NonZeroU16::new(port.node_port?.try_into().ok()?));
    let port = node_port.or(server.fallback_port).ok_or_else(|| {
        let lack = if ports.is_empty() {
            "ports"
        } else {
            "node port"
        };
        ApplyError::Service(format!(
            "{place} has no {lack}; make it a NodePort Service, or set --{role}-webhook-port"
        ))
    })?;
    Ok(Address {
        role,
        host: server.host.clone(),
        port,
    })
}
