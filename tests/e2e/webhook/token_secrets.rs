//! Nobody becomes a ServiceAccount by the mere right to write Secrets beside it.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{ControlPlane, eventually, kinds};
use serde_json::{Value, json};

use crate::hubs::refused;

const ACCOUNT: &str = "kubernetes.io/service-account.name";
const FORBIDDEN: &str = "may not request";

fn token_secret(namespace: &str, name: &str, account: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {"namespace": namespace, "name": name, "annotations": {ACCOUNT: account}},
    })
}

#[tokio::test]
async fn a_token_secret_takes_the_right_to_that_token_and_no_other_secret_waits() -> Result<()> {
    let hub = ControlPlane::builder("tokens")
        .controller_manager()
        .start()
        .await?;
    hub.install("--controllers rotate").await?;
    for (namespace, account) in [
        (REGISTRY, "kubevela"),
        (REGISTRY, "own"),
        ("default", "kubevela"),
    ] {
        hub.kubectl(format!("create serviceaccount {account} -n {namespace}"))
            .ok()
            .await?;
    }
    let secrets = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]});
    let tokens =
        json!({"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]});
    let mut own_token = tokens.clone();
    own_token["resourceNames"] = json!(["own"]);
    let operator = hub.user("operator", &json!([own_token, secrets])).await?;
    let user = format!("system:serviceaccount:{SYSTEM_NAMESPACE}:fleet-controllers");
    hub.grant(&user, &json!([tokens, secrets])).await?;
    let controllers = hub
        .service_account(SYSTEM_NAMESPACE, "fleet-controllers")
        .await?;
    let webhook = hub.webhook().start().await?;

    let stolen = |namespace| token_secret(namespace, "stolen", "kubevela");
    refused(operator.create(&stolen(REGISTRY)).await, FORBIDDEN)?;
    for namespace in [REGISTRY, "default"] {
        refused(controllers.create(&stolen(namespace)).await, FORBIDDEN)?;
    }
    operator
        .create(&token_secret(REGISTRY, "own", "own"))
        .await?;
    let (own, repoint) = (
        format!("{REGISTRY}/own"),
        json!({"metadata": {"annotations": {ACCOUNT: "kubevela"}}}),
    );
    refused(
        operator.patch(kinds::SECRET, &own, &repoint).await,
        FORBIDDEN,
    )?;

    // Nothing else asks the webhook, so all of this passes without it.
    webhook.kill();
    for writer in [&operator, &controllers] {
        let mut plain = stolen(REGISTRY);
        (plain["type"], plain["metadata"]) = (
            json!("Opaque"),
            json!({"namespace": REGISTRY, "generateName": "plain-"}),
        );
        writer.create(&plain).await?;
        let relabel = json!({"metadata": {"labels": {"team": "a"}}});
        writer.patch(kinds::SECRET, &own, &relabel).await?;
    }
    operator
        .create(&token_secret("default", "elsewhere", "kubevela"))
        .await?;
    operator
        .create(&token_secret(REGISTRY, "own-too", "own"))
        .await?;
    hub.create(&token_secret(REGISTRY, "administrators", "kubevela"))
        .await?;
    eventually("the token controller to fill it in", || async {
        let secret = hub
            .get(kinds::SECRET, &format!("{REGISTRY}/administrators"))
            .await?;
        ensure!(secret["data"]["token"].is_string());
        Ok(())
    })
    .await?;
    ensure!(operator.create(&stolen(REGISTRY)).await.is_err());
    Ok(())
}
