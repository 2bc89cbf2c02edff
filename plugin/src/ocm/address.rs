//! Where a member calls the hub, and the ConfigMap `kube-public/cluster-info` that publishes it.
//!
//! The agent keeps only an address and a CA. The proxy in the user's kubeconfig is the user's own
//! and may hold a password, so it is never passed on.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleet_client::found;
use fleet_core::{Endpoint, Server, Trust, connection::CaBundle, kubeconfig::Export, yaml};
use fleet_registry::DryRun;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};

use super::flags::OcmFlags;
use crate::{hub::Hub, object::Object, ui};

const PUBLIC: &str = "kube-public";
const CLUSTER_INFO: &str = "cluster-info";

pub struct Addresses {
    /// The one that the flags choose.
    pub chosen: Server,
    own: Server,
    is_published: bool,
}

impl Addresses {
    pub async fn find(hub: &Hub<'_>, flags: &OcmFlags) -> Result<Self> {
        let own = Server::new(hub.server.endpoint.clone(), own_trust(hub).await?);
        let info = public_value(hub, CLUSTER_INFO, "kubeconfig").await?;
        let chosen = match (flags.hub_endpoint()?, &info) {
            (Some(endpoint), _) => Server::new(endpoint, own.trust.clone()),
            (None, Some(info)) if flags.in_cluster_bootstrap != Some(false) => {
                parse(info, &own.trust).context(
                    "cannot use kube-public/cluster-info (--in-cluster-bootstrap=false skips it)",
                )?
            }
            (None, _) => own.clone(),
        };
        ensure!(
            chosen.endpoint.is_https(),
            "the agent signs in with a certificate, so it cannot use {}; give the hub's https address with --hub-endpoint",
            chosen.endpoint
        );
        let login = &hub.server;
        if chosen.endpoint == login.endpoint
            && (login.tls_server_name.is_some() || login.proxy.is_some())
        {
            ui::warn(format_args!(
                "members call {} without your kubeconfig's tls-server-name and proxy-url; if they need another address, give it with --hub-endpoint",
                chosen.endpoint
            ));
        }
        Ok(Self {
            chosen,
            own,
            is_published: info.is_some(),
        })
    }

    /// Creates cluster-info if the hub has none.
    pub async fn publish(&self, hub: &Hub<'_>, dry_run: DryRun) -> Result<()> {
        if self.is_published || !self.own.endpoint.is_https() {
            return Ok(());
        }
        let mut export = Export::default();
        export.add_context("", &self.own, None, None);
        let mut kubeconfig = export.finish(None);
        kubeconfig["contexts"] = json!([]);
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": CLUSTER_INFO, "namespace": PUBLIC},
            "data": {"kubeconfig": yaml::to_string(&kubeconfig)?},
        });
        Object::new(&hub.client, &manifest)?
            .create_if_absent(dry_run)
            .await
    }
}

/// Whether the hub goes by this address, in the user's kubeconfig or in cluster-info.
pub async fn is_hubs(hub: &Hub<'_>, endpoint: &Endpoint) -> Result<bool> {
    if *endpoint == hub.server.endpoint {
        return Ok(true);
    }
    let info = public_value(hub, CLUSTER_INFO, "kubeconfig").await?;
    Ok(info.is_some_and(|info| {
        parse(&info, &Trust::SystemRoots).is_ok_and(|server| server.endpoint == *endpoint)
    }))
}

/// The server of a kubeconfig's first cluster entry, from inline data only.
pub fn parse(kubeconfig: &str, otherwise: &Trust) -> Result<Server> {
    let documents: Vec<Value> = yaml::documents(kubeconfig.as_bytes())?;
    let cluster = &documents.first().context("it is empty")?["clusters"][0]["cluster"];
    let endpoint = cluster["server"].as_str().context("it names no server")?;
    let trust = match cluster["certificate-authority-data"].as_str() {
        None | Some("") => otherwise.clone(),
        Some(data) => {
            let pem = BASE64_STANDARD.decode(data.trim());
            Trust::from_pem(&pem.context("its certificate authority is not base64")?)?
        }
    };
    Ok(Server::new(endpoint.parse()?, trust))
}

/// The certificates alone: a CA file may have a key pasted into it.
pub fn certificates_only(bundle: &CaBundle) -> String {
    let mut pem = String::new();
    for certificate in bundle.certificates() {
        pem += "-----BEGIN CERTIFICATE-----\n";
        // 48 bytes make a line of 64 characters.
        for line in certificate.chunks(48) {
            pem += &(BASE64_STANDARD.encode(line) + "\n");
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    pem
}

async fn own_trust(hub: &Hub<'_>) -> Result<Trust> {
    let server = &hub.server;
    let pem = match &server.trust {
        Trust::Ca(bundle) => certificates_only(bundle),
        Trust::SystemRoots if server.endpoint.is_https() => return Ok(Trust::SystemRoots),
        _ => {
            ui::warn(
                "your kubeconfig does not verify the hub, but the agent must; it gets the CA in kube-public/kube-root-ca.crt",
            );
            public_value(hub, "kube-root-ca.crt", "ca.crt")
                .await?
                .context("the hub publishes no CA; pass --certificate-authority")?
        }
    };
    Ok(Trust::from_pem(pem.as_bytes())?)
}

/// `None` only if there is no such ConfigMap.
async fn public_value(hub: &Hub<'_>, name: &str, key: &str) -> Result<Option<String>> {
    let config_maps = Api::<ConfigMap>::namespaced(hub.client.clone(), PUBLIC);
    let config_map = found(config_maps.get(name).await)
        .with_context(|| format!("cannot read {PUBLIC}/{name}"))?;
    Ok(config_map.map(|found| {
        let value = found.data.and_then(|mut data| data.remove(key));
        value.unwrap_or_default()
    }))
}
