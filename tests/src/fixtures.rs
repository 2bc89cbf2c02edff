//! Objects that many suites need, as another tool would write them.
//!
//! Keys are spelled out and not taken from the product, so that a change there fails a test.

pub mod argocd;
pub mod flux;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Kubeconfig, base64, objects::text, unbase64};

/// The default registry namespace.
pub const REGISTRY: &str = "vela-system";
/// The label that makes a Secret a cluster.
pub const CREDENTIAL_TYPE: &str = "cluster.core.oam.dev/cluster-credential-type";

/// The Secret of a member with a token, in the default registry namespace.
pub fn cluster_secret(name: &str, member: &Kubeconfig) -> Result<Value> {
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": REGISTRY, "labels": {CREDENTIAL_TYPE: "ServiceAccountToken"}},
        "type": "Opaque",
        "data": {
            "endpoint": base64(member.server()),
            "ca.crt": base64(member.ca_pem()),
            "token": base64(member.token()?),
        },
    }))
}

/// The size of a [`helm_release`]'s data.
pub const HELM_RELEASE_BYTES: usize = 150_000;

/// The Secret in which Helm keeps one revision of a release.
pub fn helm_release(namespace: &str, number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": format!("sh.helm.release.v1.app-{number}.v1"),
            "namespace": namespace,
            "labels": {"owner": "helm", "name": format!("app-{number}"), "status": "deployed"},
        },
        "type": "helm.sh/release.v1",
        "stringData": {"release": "H4sI".repeat(HELM_RELEASE_BYTES / 4)},
    })
}

/// A KubeVela Application whose topology policy names `clusters`.
pub fn application(namespace: &str, name: &str, clusters: &[&str]) -> Value {
    json!({
        "apiVersion": "core.oam.dev/v1beta1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "components": [{"name": "web", "type": "webservice", "properties": {"image": "web:1"}}],
            "policies": [{"name": "placement", "type": "topology", "properties": {"clusters": clusters}}],
        },
    })
}

/// The token in a copy for Argo CD or Flux.
pub fn token_in_copy(copy: &Value) -> Result<String> {
    let (key, place) = match copy["data"].get("config") {
        Some(_) => ("config", "/bearerToken"),
        None => ("value", "/users/0/user/token"),
    };
    let document: Value = unbase64(&copy["data"][key])?.parse()?;
    Ok(text(document.pointer(place).context("it has no token")?)?.to_owned())
}
