//! What reaches the webhook, and so what its outage blocks.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{REGISTRY, cluster_secret};
use fleet_tests::{Kubeconfig, crds, eventually, kinds, net, unique};
use serde_json::json;

use crate::hubs::{Hub, documented, handwritten, own_hub, secret};
use crate::in_use::managed_cluster;

/// Writes of every sort that are none of the webhook's business.
async fn go_about_other_business(hub: &Kubeconfig, spoke: &str) -> Result<()> {
    let name = unique("unrelated");
    let mut beside = handwritten(&name, json!({"kubeconfig": hub.text()?}));
    beside["metadata"]["labels"] = json!({"kubectl-fleet.dev/cluster": "false"});
    let mut elsewhere = cluster_secret("local", hub)?;
    elsewhere["metadata"]["namespace"] = json!("default");
    for (object, key) in [(beside, secret(&name)), (elsewhere, "default/local".into())] {
        let stored = hub.create(&object).await?;
        ensure!(
            stored["metadata"]["annotations"].is_null()
                && stored["metadata"]["labels"] == object["metadata"]["labels"]
        );
        hub.patch(kinds::SECRET, &key, &json!({"data": null}))
            .await?;
        hub.delete(kinds::SECRET, &key).await?;
    }
    hub.delete(kinds::NAMESPACE, &hub.new_namespace("other").await?)
        .await?;

    hub.patch_status(
        kinds::MANAGED_CLUSTER,
        spoke,
        &json!({"version": {"kubernetes": name}}),
    )
    .await?;
    let routine = json!({"metadata": {"labels": {"seen": name}, "annotations": {"note": name}}, "spec": {"leaseDurationSeconds": 30}});
    hub.patch(kinds::MANAGED_CLUSTER, spoke, &routine)
        .await
        .map(drop)
}

#[tokio::test]
async fn only_clusters_reach_it_and_one_command_frees_them_when_it_is_gone() -> Result<()> {
    let hub = own_hub().await?;
    hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
    let webhook = hub.webhook().start().await?;
    let (spoke, cluster) = (unique("spoke"), hub.add_used_cluster().await?);
    hub.create(&managed_cluster(&spoke)).await?;

    let reviews = async |phase| {
        webhook
            .metric("fleet_admission_reviews_total", &[phase])
            .await
    };
    let before = (reviews("mutate").await?, reviews("validate").await?);
    go_about_other_business(&hub, &spoke).await?;
    hub.create(&handwritten("written", json!({"kubeconfig": hub.text()?})))
        .await?;
    hub.patch(
        kinds::SECRET,
        &secret("written"),
        &json!({"metadata": {"labels": {"env": "prod"}}}),
    )
    .await?;
    // The third is the ManagedCluster's new label, which only goes on record.
    assert_eq!(
        (reviews("mutate").await?, reviews("validate").await?),
        (before.0 + 2.0, before.1 + 3.0)
    );

    webhook.kill();
    go_about_other_business(&hub, &spoke).await?;
    let delete = format!("delete secret -n {REGISTRY} {cluster}");
    hub.kubectl(&delete).fails("failed calling webhook").await?;
    ensure!(hub.add_cluster().await.is_err());

    let rescue = documented("kubectl delete validatingwebhookconfiguration")?;
    hub.kubectl(rescue.trim_start_matches("kubectl "))
        .ok()
        .await?;
    eventually("the hub to be free", || hub.add_cluster()).await?;
    eventually("the hub to be free", || hub.kubectl(&delete).ok())
        .await
        .map(drop)
}

#[tokio::test]
async fn installed_by_url_it_puts_that_host_in_its_certificate() -> Result<()> {
    let hub = own_hub().await?;
    // The server starts before there is any configuration to read its host from.
    for kind in [kinds::MUTATING, kinds::VALIDATING] {
        hub.delete(kind, "fleet-webhook").await?;
    }
    let address = net::reserve()?;
    let _webhook = hub.webhook().listen(address).start().await?;
    hub.fleet(format!("install --url https://{address} --no-wait"))
        .ok()
        .await?;
    eventually("admission by URL", || hub.admission_is_enforced()).await?;
    let configuration = hub.get(kinds::VALIDATING, "fleet-webhook").await?;
    assert_eq!(
        configuration["webhooks"][0]["clientConfig"]["url"],
        format!("https://{address}/validate")
    );
    Ok(())
}
