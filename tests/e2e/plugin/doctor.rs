//! `doctor` on the registry.

mod guard;

use anyhow::Result;
use fleet_tests::{base64, fixtures::CREDENTIAL_TYPE, objects::items, pki};
use serde_json::json;

use crate::world::{World, registry};

#[tokio::test]
async fn each_kind_of_trouble_is_found() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let at = |host: &str| member.with_server(&format!("https://{host}.invalid"));
    let mut params = pki::Authority::client_params("short", "none")?;
    params.not_after = time::OffsetDateTime::now_utc() + time::Duration::days(3);
    let short_lived = member.ca().issue(&params, &pki::key()?)?;

    registry
        .fleet(format!("join {member} {other}"))
        .ok()
        .await?;
    registry.store("twin", other, |_| {}).await?;
    registry
        .store("keyless", &at("keyless")?, |secret| {
            secret["data"]["token"] = json!("")
        })
        .await?;
    registry
        .store(
            "rancher",
            &member.with_server("https://rancher.invalid/k8s/clusters/c-1:443")?,
            |_| {},
        )
        .await?;
    registry
        .store(
            "plain-http",
            &member.with_server("http://plain.invalid")?,
            |_| {},
        )
        .await?;
    registry
        .store("forgotten", member, |secret| {
            secret["metadata"]["labels"] = json!({})
        })
        .await?;
    registry
        .store("unrelated", member, |secret| {
            (secret["metadata"]["labels"], secret["data"]) = (json!({}), json!({"token": "dA=="}))
        })
        .await?;
    registry
        .store("expiring", &at("expiring")?, |secret| {
            secret["metadata"]["labels"][CREDENTIAL_TYPE] = json!("X509Certificate");
            (secret["data"]["tls.crt"], secret["data"]["tls.key"]) = (
                json!(base64(&short_lived.certificate)),
                json!(base64(&short_lived.key)),
            );
        })
        .await?;

    let report = registry
        .fleet("doctor -o json")
        .run()
        .await?
        .exited(1)?
        .json()?;
    let mut found: Vec<_> = items(&report["items"])
        .map(|item| {
            format!(
                "{}: {} {}",
                item["severity"].as_str().unwrap_or("none"),
                item["check"].as_str().unwrap(),
                item["subject"].as_str().unwrap()
            )
        })
        .collect();
    found.sort();
    assert_eq!(
        found,
        [
            "error: invalid keyless",
            "error: invalid rancher",
            "error: webhook fleet-webhook",
            "warning: duplicate twin",
            "warning: expiry expiring",
            "warning: transport plain-http",
            "warning: unlabelled forgotten"
        ]
    );
    Ok(())
}
