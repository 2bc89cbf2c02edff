//! ManagedClusters in the other commands, and before the webhook.

use anyhow::Result;
use fleet_tests::objects::items;
use fleet_tests::{ControlPlane, crds, kinds};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_managed_cluster_takes_part_in_every_command_and_rule() -> Result<()> {
    // A hub of its own: doctor judges the whole fleet, and the webhook is killed.
    let hub = ControlPlane::start("guarded").await?;
    hub.install_crds(crds::OCM).await?;
    hub.install("").await?;
    let webhook = hub.webhook().start().await?;
    let mut east = managed_cluster("east", true);
    east["metadata"]["annotations"] = json!({CLUSTER_ID: "east-id"});
    hub.create(&east).await?;
    let report = async |status: &str, reason: &str| {
        let status = json!({"version": {"kubernetes": "v1.30.0"}, "conditions": [condition(AVAILABLE, status, reason)]});
        hub.patch_status(kinds::MANAGED_CLUSTER, "east", &status)
            .await
    };
    report("True", "ManagedClusterAvailable").await?;
    hub.ensure_namespace("east").await?;
    hub.create(&manifest_work("east", "shop", json!({})))
        .await?;

    a_healthy_one_is_shown_and_edited(&hub).await?;

    report("Unknown", "ManagedClusterLeaseUpdateStopped").await?;
    hub.create(&managed_cluster("pending", false)).await?;
    hub.fleet("probe east")
        .run()
        .await?
        .exited(1)?
        .stdout_has("Unavailable")?;
    let findings = hub.fleet("doctor").run().await?.exited(1)?;
    findings
        .stdout_has("ManagedClusterLeaseUpdateStopped")?
        .stdout_has("has not accepted it")?;

    let local = managed_cluster("local", false).to_string();
    hub.kubectl("create -f -")
        .stdin(local)
        .fails("is reserved")
        .await?;
    hub.kubectl("delete managedcluster east")
        .fails("ManifestWork east/shop")
        .await?;
    let turn_off =
        r#"patch managedcluster east --type=merge -p {"spec":{"hubAcceptsClient":false}}"#;
    hub.kubectl(turn_off).fails("would cut it off").await?;
    let swap = format!("annotate managedcluster east --overwrite {CLUSTER_ID}=other");
    hub.kubectl(swap).fails("changing its cluster-id").await?;

    // It fails closed, so whatever passes now never goes to it.
    webhook.kill();
    hub.kubectl("delete managedcluster pending")
        .fails("failed calling webhook")
        .await?;
    report("True", "ManagedClusterAvailable").await?;
    let taint = json!({"key": "cluster.open-cluster-management.io/unreachable", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    let by_ocm = json!({"metadata": {"finalizers": ["example.com/x"], "labels": {"a": "b"}}, "spec": {"taints": [taint]}});
    hub.patch(kinds::MANAGED_CLUSTER, "east", &by_ocm).await?;
    Ok(())
}

async fn a_healthy_one_is_shown_and_edited(hub: &ControlPlane) -> Result<()> {
    hub.fleet("alias east Orient").ok().await?;
    hub.fleet("labels add east env=prod,old=yes").ok().await?;
    hub.fleet("labels del east old").ok().await?;
    let addons = "labels add east feature.open-cluster-management.io/addon-x=available";
    hub.fleet(addons).fails("belongs to the system").await?;

    let listed = hub.fleet("list -l env=prod -o json").ok().await?.json()?;
    let [east] = items(&listed["items"]).collect::<Vec<_>>()[..] else {
        anyhow::bail!("expected one cluster in {listed}");
    };
    let shown = [
        "name", "alias", "type", "accepted", "labels", "version", "id",
    ]
    .map(|key| east[key].clone());
    assert_eq!(
        Value::from(shown),
        json!(["east", "Orient", "ManagedCluster", true, {"env": "prod"}, "v1.30.0", "east-id"])
    );
    let described = hub.fleet("describe east").ok().await?;
    described
        .stdout_has(AVAILABLE)?
        .stdout_has("ManifestWork east/shop")?;
    let probed = hub.fleet("probe east -o json").ok().await?.json()?;
    assert_eq!(probed["items"][0]["healthy"], true);
    assert_eq!(probed["items"][0]["version"], "v1.30.0");
    hub.fleet("doctor").run().await?.lacks("east")?;
    hub.fleet("rename east west")
        .fails("has the name in its certificate")
        .await?;
    Ok(())
}
