//! The `fleet-policy` ConfigMap, edited while the webhook runs.

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::{CREDENTIAL_TYPE, REGISTRY, cluster_secret};
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{eventually, kinds};
use serde_json::json;

use crate::hubs::{Hub, POLICY, UNKNOWN, denied, metric_becomes, own_hub, refused, secret};
use crate::writes::typed;

#[tokio::test]
async fn an_edit_takes_effect_and_a_broken_one_leaves_the_last_good_policy() -> Result<()> {
    let hub = own_hub().await?;
    let webhook = hub.webhook().start().await?;
    let mut plain = cluster_secret("hq", &hub)?;
    plain["metadata"]["labels"] = json!({});
    hub.create(&plain).await?;
    let label = format!("label secret -n {REGISTRY} hq {CREDENTIAL_TYPE}=ServiceAccountToken");

    hub.set_policy("{reservedNames: [hq], allowDynamicCredentials: true}")
        .await?;
    let dynamic = typed(
        "dynamic",
        "Dynamic",
        json!({"endpoint": hub.server(), "exec": r#"{"command":"x"}"#}),
    );
    eventually("the policy to apply", || hub.create(&dynamic)).await?;
    hub.kubectl(&label)
        .fails("reserved by the hub's policy")
        .await?;

    hub.set_policy("mode: sometimes").await?;
    metric_becomes(&webhook, "fleet_policy_valid", &[], 0.0).await?;
    webhook.logged("the policy is broken").await?;
    eventually("an event", || async {
        let events = hub.list(kinds::EVENT, SYSTEM_NAMESPACE).await?;
        events
            .into_iter()
            .find(|event| event["message"].to_string().contains("sometimes"))
            .context("there is none")
    })
    .await?;
    hub.kubectl(&label)
        .fails("reserved by the hub's policy")
        .await?;
    hub.try_detach("dynamic").await?.success()?;

    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    hub.apply_manifests().await?;
    metric_becomes(&webhook, "fleet_policy_valid", &[], 1.0).await?;
    hub.kubectl(&label).ok().await.map(drop)
}

#[tokio::test]
async fn a_deleted_policy_counts_as_a_broken_one() -> Result<()> {
    let hub = own_hub().await?;
    hub.set_policy("reservedNames: [hq]").await?;
    let webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    // A detach reads the policy afresh.
    hub.try_detach(&name).await?.success()?;
    refused(hub.create(&cluster_secret("hq", &hub)?).await, "reserved")?;
    assert_eq!(webhook.metric("fleet_policy_valid", &[]).await?, 0.0);

    webhook.restart().await?;
    denied(hub.try_detach(&name).await?, 503, "fleet-policy is missing").map(drop)
}

#[tokio::test]
async fn a_rule_past_the_limits_is_a_broken_policy_in_the_plugin_too() -> Result<()> {
    let hub = own_hub().await?;
    let _webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    let parentheses = format!("$[?{}@.a{}]", "(".repeat(3000), ")".repeat(3000));
    let filters = format!("${}{}", "[?@".repeat(32), "]".repeat(32));
    for (path, limit) in [
        (parentheses, "longer than 1024"),
        (filters, "more than 6 deep"),
    ] {
        let policy = json!({"usageRules": [{"resource": "pods", "jsonPath": path}]});
        hub.set_policy(&policy.to_string()).await?;
        hub.try_detach(&name).await?.success()?;
        hub.fleet("list").ok().await?.stderr_has(limit)?;
    }
    Ok(())
}

#[tokio::test]
async fn with_no_good_policy_usage_is_unknown() -> Result<()> {
    let hub = own_hub().await?;
    hub.set_policy("usageRules: [{resource: pods, jsonPath: '$.['}]")
        .await?;
    let _webhook = hub.webhook().start().await?;
    let name = hub.add_cluster().await?;
    let message = denied(hub.try_detach(&name).await?, 503, UNKNOWN)?.message();
    ensure!(message.contains("the policy is broken"), message);
    hub.set_policy("").await?;
    hub.delete(kinds::SECRET, &secret(&name)).await
}

#[tokio::test]
async fn warn_mode_lets_all_through_and_what_it_let_in_can_still_be_edited() -> Result<()> {
    let hub = own_hub().await?;
    hub.set_policy("mode: warn").await?;
    let webhook = hub.webhook().start().await?;
    let used = hub.add_used_cluster().await?;
    let deleted = hub
        .kubectl(format!("delete secret -n {REGISTRY} {used}"))
        .ok()
        .await?;
    deleted.stderr_has("warn mode")?.stderr_has("is in use")?;
    let invalid = typed("invalid", "Password", json!({"password": "x"}));
    hub.kubectl_on("create", &invalid)
        .ok()
        .await?
        .stderr_has("\"Password\" is unknown")?;
    assert_eq!(
        webhook
            .metric(
                "fleet_admission_reviews_total",
                &["verdict=\"warned\"", "rule=\"in-use\""]
            )
            .await?,
        1.0
    );
    let name = hub.add_cluster().await?;
    let unenforced = "mode is warn, so the webhook does not enforce the protection";
    let protected = hub.fleet(format!("protect {name}")).ok().await?;
    protected.stderr_has(unenforced)?;
    let described = hub.fleet(format!("describe {name}")).ok().await?;
    ensure!(described.stdout.contains(unenforced), described.stdout);
    hub.fleet(format!("detach {name}"))
        .fails("protected")
        .await?;
    // The webhook keeps its last good mode, which the plugin can no longer read.
    hub.set_policy("mode: warn\nmisspelt: true").await?;
    let described = hub.fleet(format!("describe {name}")).ok().await?;
    ensure!(
        described.stdout.contains("may not enforce the protection"),
        described.stdout
    );
    hub.delete(kinds::SECRET, &secret(&name)).await?;

    hub.set_policy("mode: enforce").await?;
    let local = cluster_secret("local", &hub)?;
    eventually("enforcement", || {
        hub.kubectl_on("create --dry-run=server", &local)
            .fails("reserved")
    })
    .await?;
    hub.kubectl(format!("label secret -n {REGISTRY} invalid env=prod"))
        .ok()
        .await?;
    let edit = json!({"stringData": {"password": "y"}});
    refused(
        hub.patch(kinds::SECRET, &secret("invalid"), &edit).await,
        "is unknown",
    )
    .map(drop)
}
