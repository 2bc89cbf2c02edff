//! No credential leaves the webhook, however the Secret that holds it is wrong.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{REGISTRY, application};
use fleet_tests::{base64, kinds};
use serde_json::{Value, json};

use crate::direct::{Direct, ca_bundle, create_review};
use crate::hubs::{Hub, handwritten, own_hub, secret};
use crate::writes::typed;

const MARKER: &str = "planted0marker0credential0000";

#[tokio::test]
async fn a_planted_credential_appears_in_no_log_metric_event_or_denial() -> Result<()> {
    let hub = own_hub().await?;
    let webhook = hub.webhook().arg("--log-level=trace").start().await?;
    let url = hub.server();
    let kubeconfig = hub.with_token(MARKER)?.text()?;
    let pem = format!("-----BEGIN {MARKER}-----\n{MARKER}\n");
    let mut said = Vec::new();

    // `kubectl apply` also copies each of these into the last-applied annotation.
    for bad in [
        typed(
            "local",
            "ServiceAccountToken",
            json!({"endpoint": url, "token": MARKER}),
        ),
        typed("bad", "Password", json!({"endpoint": url, "token": MARKER})),
        typed(
            "bad",
            "ServiceAccountToken",
            json!({"endpoint": url, "token": format!("{MARKER}\n{MARKER}")}),
        ),
        typed(
            "bad",
            "ServiceAccountToken",
            json!({"endpoint": format!("https://ann:{MARKER}@a b"), "token": MARKER}),
        ),
        typed(
            "bad",
            "ServiceAccountToken",
            json!({"endpoint": url, "token": "t", "proxy-url": format!("x://a:{MARKER}@p")}),
        ),
        typed(
            "bad",
            "ServiceAccountToken",
            json!({"endpoint": url, "token": "t", "ca.crt": pem}),
        ),
        typed(
            "bad",
            "X509Certificate",
            json!({"endpoint": url, "tls.crt": hub.ca_pem(), "tls.key": pem}),
        ),
        typed("bad", "Dynamic", json!({"endpoint": url, "exec": MARKER})),
        handwritten("bad", json!({"kubeconfig": MARKER})),
        handwritten("bad", json!({"kubeconfig": format!("users: {MARKER}")})),
        handwritten("bad", json!({"kubeconfig": format!("users: *{MARKER}")})),
        handwritten(
            "bad",
            json!({"kubeconfig": kubeconfig.replace(MARKER, &format!("[{MARKER}"))}),
        ),
        handwritten(
            "bad",
            json!({"kubeconfig": kubeconfig.replace("token:", "client-key-data:")}),
        ),
    ] {
        said.push(
            hub.kubectl_on("apply --validate=false", &bad)
                .fails("denied the request")
                .await?
                .stderr,
        );
    }

    said.push(
        hub.kubectl_on(
            "apply",
            &handwritten("kept", json!({"kubeconfig": kubeconfig})),
        )
        .ok()
        .await?
        .stderr,
    );
    ensure!(
        hub.get(kinds::SECRET, &secret("kept")).await?["metadata"]["annotations"]
            .to_string()
            .contains(MARKER)
    );
    hub.create(&application("default", "kept", &["kept"]))
        .await?;
    said.push(
        hub.kubectl(format!("delete secret -n {REGISTRY} kept"))
            .fails("in use")
            .await?
            .stderr,
    );
    said.push(
        hub.kubectl(format!("delete namespace {REGISTRY}"))
            .fails("in use")
            .await?
            .stderr,
    );

    let malformed = create_review(json!({"kind": "Secret", "metadata": {}, "data": MARKER}));
    for body in [
        malformed.to_string(),
        json!({"request": MARKER}).to_string(),
        MARKER.into(),
    ] {
        let direct = Direct::connect(webhook.address()?, &ca_bundle(&hub).await?).await?;
        said.push(direct.post("/mutate", body.as_bytes()).await?.1);
    }

    let logs = webhook.logs();
    let lines: Vec<Value> = logs
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    ensure!(
        lines
            .iter()
            .any(|line| line["rule"] == "in-use" && line["user"] == "admin"),
        logs
    );
    said.extend([
        logs,
        webhook.metrics().await?,
        json!(hub.list(kinds::EVENT, "").await?).to_string(),
    ]);

    // In base64 the marker has three forms, by where it starts.
    let encoded = [0, 1, 2].map(|skip| base64(&MARKER[skip..][..24]));
    for text in said {
        ensure!(
            !text.contains(MARKER) && !encoded.iter().any(|form| text.contains(form)),
            "leaked in: {text}"
        );
    }
    Ok(())
}
