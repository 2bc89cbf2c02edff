//! The reserved-name and credential-label rules, and the warnings.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{CREDENTIAL_TYPE, cluster_secret};
use fleet_tests::{base64, kinds, scratch, unique};
use serde_json::{Value, json};

use crate::hubs::{Fleet, Hub, fleet, handwritten, refused, secret};

#[tokio::test]
async fn the_name_local_is_refused_by_kubectl_and_the_plugin_alike() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let words = "the cluster name \"local\" is reserved for the hub";
    hub.kubectl_on("apply", &cluster_secret("local", member)?)
        .fails(words)
        .await?
        .stderr_has("denied the request")?;
    hub.fleet(format!("join {member} --name local"))
        .fails(words)
        .await?;
    ensure!(hub.find(kinds::SECRET, &secret("local")).await?.is_none());

    let name = unique("local");
    hub.kubectl_on("apply", &cluster_secret(&name, member)?)
        .ok()
        .await?;
    hub.fleet(format!("rename {name} local"))
        .fails(words)
        .await?;
    hub.fleet(format!("rename {name} {name}-2")).ok().await?;
    hub.get(kinds::SECRET, &secret(&format!("{name}-2")))
        .await
        .map(drop)
}

#[tokio::test]
async fn keys_that_do_not_fit_the_type_are_refused() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let (pair, other) = (member.ca().client("a", "g")?, member.ca().client("b", "g")?);
    let (url, crt) = (member.server(), &pair.certificate);
    let cases = [
        (
            "Password",
            json!({"endpoint": url, "token": "t"}),
            "\"Password\" is unknown",
        ),
        (
            "ServiceAccountToken",
            json!({"endpoint": url}),
            "needs the key token",
        ),
        (
            "ServiceAccountToken",
            json!({"token": "t"}),
            "the key endpoint is unusable",
        ),
        (
            "ServiceAccountToken",
            json!({"endpoint": url, "token": "t", "ca.crt": "junk"}),
            "not a PEM certificate",
        ),
        (
            "X509Certificate",
            json!({"endpoint": url, "token": "t"}),
            "needs the key tls.crt",
        ),
        (
            "X509Certificate",
            json!({"endpoint": url, "tls.crt": crt}),
            "needs the key tls.key",
        ),
        (
            "X509Certificate",
            json!({"endpoint": url, "tls.crt": crt, "tls.key": other.key}),
            "is not the certificate's",
        ),
        (
            "Dynamic",
            json!({"endpoint": url, "exec": r#"{"command":"x"}"#}),
            "allowDynamicCredentials",
        ),
    ];
    let name = unique("typed");
    for (kind, data, words) in cases {
        refused(hub.create(&typed(&name, kind, data)).await, words)?;
    }
    let good =
        json!({"endpoint": url, "ca.crt": member.ca_pem(), "tls.crt": crt, "tls.key": pair.key});
    hub.kubectl_on("apply", &typed(&name, "ServiceAccountToken", good.clone()))
        .fails("needs the key token")
        .await?;
    hub.kubectl_on("apply", &typed(&name, "X509Certificate", good))
        .ok()
        .await?;
    refused(
        hub.patch(kinds::SECRET, &secret(&name), &json!({"data": null}))
            .await,
        "needs the key",
    )
    .map(drop)
}

#[tokio::test]
async fn the_plugin_refuses_a_foreign_key_and_joins_with_the_right_one() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let (name, user) = (
        unique("certified"),
        member.certificate_user("ann", "system:masters")?,
    );
    let mut mixed = user.document();
    mixed["users"][0]["user"]["client-key-data"] =
        base64(member.ca().client("bob", "g")?.key).into();
    let mixed = scratch::file("kubeconfig", mixed.to_string())?;
    hub.fleet(format!(
        "join {} --name {name} --no-verify",
        mixed.display()
    ))
    .fails("is not the certificate's")
    .await?;

    hub.fleet(format!("join {user} --name {name} --allow-duplicate"))
        .ok()
        .await?;
    let stored = hub.get(kinds::SECRET, &secret(&name)).await?;
    assert_eq!(
        stored["metadata"]["labels"][CREDENTIAL_TYPE],
        "X509Certificate"
    );
    assert_eq!(
        stored["metadata"]["annotations"]["kubectl-fleet.dev/created-by"],
        "admin"
    );
    Ok(())
}

#[tokio::test]
async fn the_gateway_addons_secret_passes_without_an_endpoint() -> Result<()> {
    let Fleet { hub, member, .. } = fleet().await?;
    let mut addon = typed(
        &unique("addon"),
        "ServiceAccountToken",
        json!({"token": "t", "ca.crt": member.ca_pem()}),
    );
    addon["metadata"]["labels"]["cluster.core.oam.dev/cluster-endpoint-type"] =
        json!("ClusterProxy");
    hub.kubectl_on("create", &addon)
        .ok()
        .await?
        .lacks("Warning")
        .map(drop)
}

#[tokio::test]
async fn unwise_clusters_are_stored_with_a_warning() -> Result<()> {
    let Fleet {
        hub,
        member,
        webhook,
        ..
    } = fleet().await?;
    let expired = format!("e30.{}.c2ln", base64(r#"{"exp":1000000000}"#));
    let name = unique("expired");
    for (name, data, words) in [
        (
            unique("open"),
            json!({"endpoint": member.server(), "token": "t"}),
            "is not verified",
        ),
        (
            unique("plain"),
            json!({"endpoint": "http://127.0.0.1:1", "token": "t"}),
            "plain http",
        ),
        (
            name.clone(),
            json!({"endpoint": member.server(), "ca.crt": "", "token": expired}),
            "expired at 2001-09-09",
        ),
    ] {
        hub.kubectl_on("create", &typed(&name, "ServiceAccountToken", data))
            .ok()
            .await?
            .stderr_has(words)?;
    }

    let (expiry, cluster) = (
        "fleet_member_credential_expiry_timestamp_seconds",
        format!("cluster=\"{name}\""),
    );
    crate::hubs::metric_becomes(webhook, expiry, &[&cluster], 1e9).await?;
    hub.delete(kinds::SECRET, &secret(&name)).await?;
    crate::hubs::metric_becomes(webhook, expiry, &[&cluster], 0.0).await
}

pub fn typed(name: &str, kind: &str, data: Value) -> Value {
    let mut secret = handwritten(name, data);
    secret["metadata"]["labels"] = json!({CREDENTIAL_TYPE: kind});
    secret
}
