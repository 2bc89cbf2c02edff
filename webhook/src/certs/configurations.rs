//! The two webhook configurations: what they call this server, and what they trust.

use anyhow::{Context, Result};
use fleet_client::query::{self, Form, Query};
use fleet_core::keys::WEBHOOK;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Client;
use kube::api::{Patch, PatchParams};
use serde::Deserialize;
use serde_json::json;

use crate::util::describe;

const API: &str = "/apis/admissionregistration.k8s.io/v1";
const RESOURCES: [&str; 2] = [
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
];

/// The part that both kinds have in common.
#[derive(Deserialize)]
pub struct Configuration {
    #[serde(skip)]
    resource: &'static str,
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Configuration {
    pub fn queries() -> [Query; 2] {
        RESOURCES
            .map(|resource| Query::new(format!("{API}/{resource}"), Form::Metadata).named(WEBHOOK))
    }

    /// Those that exist: the server may start before they are applied.
    pub async fn read_all(client: &Client) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for resource in RESOURCES {
            let path = format!("{API}/{resource}/{WEBHOOK}");
            let read = query::get(client, &path, |object| object.decode::<Self>()).await;
            let read = read.with_context(|| format!("cannot read {resource}/{WEBHOOK}"))?;
            found.extend(read.flatten().map(|configuration| Self {
                resource,
                ..configuration
            }));
        }
        Ok(found)
    }

    /// The names that the API server will look for in the certificate.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.webhooks
            .iter()
            .filter_map(|hook| match &hook.client_config {
                WebhookClientConfig {
                    service: Some(service),
                    ..
                } => Some(format!("{}.{}.svc", service.name, service.namespace)),
                WebhookClientConfig { url, .. } => {
                    let url: http::Uri = url.as_ref()?.parse().ok()?;
                    Some(url.host()?.trim_matches(['[', ']']).to_owned())
                }
            })
    }

    /// Each hook's `caBundle`.
    pub fn bundles(&self) -> impl Iterator<Item = &str> {
        self.webhooks.iter().map(|hook| {
            let bundle = hook.client_config.ca_bundle.as_ref();
            bundle
                .and_then(|bundle| str::from_utf8(&bundle.0).ok())
                .unwrap_or_default()
        })
    }

    /// Fails if the configuration has changed since it was read.
    pub async fn publish(&self, client: &Client, bundle: &str) -> Result<()> {
        let config = json!({"caBundle": ByteString(bundle.into())});
        let hooks: Vec<_> = self
            .webhooks
            .iter()
            .map(|hook| json!({"name": hook.name, "clientConfig": config}))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": self.metadata.resource_version}, "webhooks": hooks});
        let params = PatchParams {
            field_manager: Some(WEBHOOK.into()),
            ..PatchParams::default()
        };
        let request = kube::core::Request::new(format!("{API}/{}", self.resource));
        let request = request.patch(WEBHOOK, &params, &Patch::Strategic(patch))?;
        let patched = client.request_text(request).await.map_err(describe);
        patched.with_context(|| format!("cannot set caBundle in {}/{WEBHOOK}", self.resource))?;
        tracing::info!(resource = self.resource, "published the CA bundle");
        Ok(())
    }
}
