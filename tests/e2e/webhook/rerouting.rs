//! Writes that would take a cluster from its users without deleting its own object.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{application, cluster_secret};
use fleet_tests::{Proxy, base64, crds, eventually, kinds, unique};
use serde_json::json;

use crate::hubs::{Fleet, Hub, denied, fleet, own_hub, refused, secret};
use crate::in_use::managed_cluster;

const ENDPOINT_TYPE: &str = "cluster.core.oam.dev/cluster-endpoint-type";

#[tokio::test]
async fn a_cluster_in_use_cannot_be_turned_away_from_its_endpoint() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    for edit in [
        json!({"metadata": {"labels": {ENDPOINT_TYPE: "Const"}}, "data": {"endpoint": null}}),
        json!({"metadata": {"labels": {ENDPOINT_TYPE: "ClusterProxy"}}}),
    ] {
        let (used, unused) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
        refused(
            hub.patch(kinds::SECRET, &secret(&used), &edit).await,
            "no longer go to its endpoint",
        )?;
        hub.patch(kinds::SECRET, &secret(&unused), &edit).await?;
    }
    Ok(())
}

#[tokio::test]
async fn only_the_gateway_add_ons_secret_may_share_a_name_with_a_managed_cluster_in_use()
-> Result<()> {
    const HIDES: &str = "would hide its ManagedCluster";
    let Fleet { hub, member, .. } = fleet().await?;
    let [used, unused, awaited] = ["used", "unused", "awaited"].map(unique);
    for name in [&used, &unused] {
        hub.create(&managed_cluster(name)).await?;
    }
    hub.create(&application("default", &used, &[&used, &awaited]))
        .await?;
    let hiding = cluster_secret(&used, member)?;
    refused(hub.create(&hiding).await, HIDES)?;
    for name in [&unused, &awaited] {
        hub.create(&cluster_secret(name, member)?).await?;
    }

    let mut addons = hiding.clone();
    addons["metadata"]["labels"][ENDPOINT_TYPE] = json!("Const");
    addons["data"]["endpoint"] = json!("");
    hub.create(&addons).await?;
    let renewal = json!({"metadata": {"labels": {ENDPOINT_TYPE: "ClusterProxy"}}, "data": {"token": base64("new")}});
    hub.patch(kinds::SECRET, &secret(&used), &renewal).await?;
    refused(hub.replace(&hiding).await, HIDES).map(drop)
}

#[tokio::test]
async fn the_managed_cluster_crd_stays_while_one_of_them_is_in_use() -> Result<()> {
    let hub = own_hub().await?;
    hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
    let _webhook = hub.webhook().start().await?;
    let name = unique("spoke");
    hub.create(&managed_cluster(&name)).await?;
    hub.create(&application("default", &name, &[&name])).await?;
    let path = hub.locate(kinds::CRD, crds::MANAGED_CLUSTERS).await?;
    let path = format!("{path}?dryRun=All");
    let delete = || hub.request(http::Method::DELETE, &path, &serde_json::Value::Null);
    let message = denied(delete().await?, 403, "deleting the ManagedCluster CRD")?.message();
    ensure!(message.contains(&name), message);

    hub.delete(kinds::APPLICATION, &format!("default/{name}"))
        .await?;
    eventually("the CRD to be free", || async { delete().await?.success() })
        .await
        .map(drop)
}

#[tokio::test]
async fn a_managed_cluster_that_no_watch_has_shown_yet_cannot_be_hidden() -> Result<()> {
    let hub = own_hub().await?;
    hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
    let proxy = Proxy::start(&hub)?;
    let _webhook = hub.webhook().through(&proxy).start().await?;
    // A webhook that went by a watch would trust it only once that had begun.
    hub.add_cluster().await?;
    proxy.hold_watches();
    let name = unique("spoke");
    hub.create(&managed_cluster(&name)).await?;
    hub.create(&application("default", &name, &[&name])).await?;
    refused(
        hub.create(&cluster_secret(&name, &hub)?).await,
        "would hide",
    )?;
    hub.add_cluster().await.map(drop)
}
