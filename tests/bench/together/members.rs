//! Thousands of members, each with an address, a CA and a minted token of its own.
//!
//! A cache that keeps equal values once would gain from members that share any of those. No API
//! server has so many identities, so one TLS server gives each member's answers.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use fleet_tests::objects::text;
use fleet_tests::pki::Authority;
use fleet_tests::proxy::Action;
use fleet_tests::{ControlPlane, Proxy, base64};
use http::Method;
use serde_json::{Value, json};

use crate::bench::cluster;

pub struct Members {
    pub server: Proxy,
    ca: String,
    /// The Secret of a cluster that has really joined.
    model: Value,
}

impl Members {
    pub async fn start(real: &ControlPlane, model: Value) -> Result<Self> {
        let version = real.request(Method::GET, "/version", &Value::Null).await?;
        let (version, server) = (version.json()?, Proxy::start(real)?);
        server.intercept(move |seen| {
            let (name, path) = seen.path[1..].split_once('/').unwrap_or_default();
            Action::Reply(match path {
                "version" => version.clone(),
                "apis/authentication.k8s.io/v1/selfsubjectreviews" => {
                    json!({"status": {"userInfo": {"username": name}}})
                }
                "api/v1/namespaces/kube-system" => json!({"metadata": {"uid": uid(name)}}),
                "api/v1/namespaces/kube-system/secrets" => json!({"metadata": {}, "items": []}),
                _ => return Action::Fail(404, "not found".into()),
            })
        });
        let ca = real.ca_pem().to_owned();
        Ok(Self { server, ca, model })
    }

    /// As large as that of a member whose CA and token are of RSA keys.
    pub fn secret(&self, number: usize) -> Result<Value> {
        let (name, made) = (cluster(number), &self.model["metadata"]);
        let account = text(&made["annotations"]["kubectl-fleet.dev/account"])?;
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "kubernetes.io/serviceaccount/namespace": "kube-system",
            "kubernetes.io/serviceaccount/secret.name": format!("{account}-{number:05}"),
            "kubernetes.io/serviceaccount/service-account.name": account,
            "kubernetes.io/serviceaccount/service-account.uid": uid(&name),
            "sub": format!("system:serviceaccount:kube-system:{account}"),
        });
        let header = json!({"alg": "RS256", "kid": format!("{number:043}")});
        let parts = [
            header.to_string(),
            claims.to_string(),
            format!("{number:0256}"),
        ];
        let token = parts
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
            .join(".");

        let mut secret = self.model.clone();
        secret["metadata"] = json!({
            "name": name,
            "namespace": made["namespace"],
            "labels": made["labels"],
            "annotations": made["annotations"],
        });
        secret["metadata"]["labels"]["region"] = json!(format!("region-{}", number % 20));
        secret["metadata"]["annotations"]["kubectl-fleet.dev/cluster-id"] = json!(uid(&name));
        secret["data"] = json!({
            "endpoint": base64(format!("{}/{name}", self.server.url())),
            "ca.crt": base64(Authority::lasting(&name, 3_650)?.pem() + &self.ca),
            "token": base64(token),
        });
        Ok(secret)
    }
}

/// As long as a UUID.
fn uid(name: &str) -> String {
    format!("{name:0>36}")
}
