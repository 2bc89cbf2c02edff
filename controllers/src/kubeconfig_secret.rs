//! Secrets that hold a kubeconfig, as Flux and Cluster API write them.
//!
//! They are watched by name alone and read when needed, so none is kept in memory. Whoever wrote
//! one is not trusted: only inline data counts.

use anyhow::Context as _;
use fleet_client::Options;
use fleet_core::{kubeconfig, login::Access};
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};

use crate::runtime::{Change, Context};

/// In order of preference.
const KEYS: [&str; 2] = ["value", "value.yaml"];

/// The names of the hub's Secrets, as they change.
pub fn changes(context: &Context) -> BoxStream<'static, Change> {
    let secrets = Api::<PartialObjectMeta<Secret>>::all(context.client.clone());
    context.changes(secrets, None)
}

/// A client for the current context of the kubeconfig in `secret`.
pub fn connect(secret: &Secret) -> anyhow::Result<Client> {
    let stored = kubeconfig::Stored::parse(text(secret)?).with_context(|| refusal(secret))?;
    let client =
        fleet_client::for_stored(&stored, &Options::default()).with_context(|| refusal(secret))?;
    Ok(fleet_client::untrusted(&client, None))
}

/// The server and the login of that context. As in kubectl, a token and a certificate are sent together.
pub fn access(secret: &Secret) -> anyhow::Result<Access> {
    let stored = kubeconfig::Stored::parse(text(secret)?).with_context(|| refusal(secret))?;
    Ok(stored.0)
}

fn text(secret: &Secret) -> anyhow::Result<&[u8]> {
    let name = secret.name_any();
    KEYS.iter()
        .find_map(|key| value(secret, key))
        .with_context(|| {
            format!("Secret {name} has no kubeconfig; put one under the key value or value.yaml")
        })
}

fn refusal(secret: &Secret) -> String {
    format!("the kubeconfig in Secret {} is refused", secret.name_any())
}

/// What `secret` has under `key`, unless that is blank.
pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    let bytes = secret.data.as_ref()?.get(key)?.0.as_slice();
    (!bytes.trim_ascii().is_empty()).then_some(bytes)
}
