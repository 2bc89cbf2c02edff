use anyhow::Result;
use fleet_tests::proxy::Action;
use http::Method;

use super::*;
use crate::hub::FAULT;
use crate::lab::lab;

/// Waits until the Cluster has gone, and with it everything on the hub that was made for it.
async fn leaves_nothing(hub: &Kubeconfig, path: &str) -> Result<()> {
    let name = name_of(path);
    hub.gone(CLUSTER, path).await?;
    assert!(hub.find(VMC, &on_hub(name)).await?.is_none());
    assert!(hub.find(kinds::SECRET, &ca_secret(name)).await?.is_none());
    hub.gone(kinds::SECRET, &manifest_secret(name)).await?;
    hub.gone(
        kinds::SERVICE_ACCOUNT,
        &on_hub(&format!("verrazzano-cluster-{name}")),
    )
    .await
}

#[tokio::test]
async fn deleting_a_cluster_clears_the_workload_and_the_hub() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the CA").await?;
    let path = workload.register(hub).await?;
    workload.delete(kinds::SECRET, AGENT).await?;
    hub.delete(CLUSTER, &path).await?;
    leaves_nothing(hub, &path).await?;

    // Orphaning ends with the garbage collector, which the member lacks.
    let metadata = &workload.get(kinds::SECRET, REGISTRATION).await?["metadata"];
    assert!(metadata["deletionTimestamp"].is_string());
    assert_eq!(metadata["finalizers"], json!(["orphan"]));
    assert!(
        events(hub, &path)
            .await?
            .iter()
            .all(|event| event["type"] == "Normal")
    );
    Ok(())
}

#[tokio::test]
async fn deleting_a_cluster_whose_workload_is_gone_finishes_and_leaves_no_credential() -> Result<()>
{
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the CA").await?;
    let path = workload.register(hub).await?;
    drop(workload);
    hub.delete(CLUSTER, &path).await?;
    leaves_nothing(hub, &path).await?;
    told(hub, &path, "WorkloadNotCleared", "").await.map(drop)
}

#[tokio::test]
async fn a_missing_kubeconfig_or_manifest_does_not_keep_the_registration() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let missing: [fn(&str) -> String; 2] = [
        |path| format!("{path}-kubeconfig"),
        |path| manifest_secret(name_of(path)),
    ];
    for secret_of in missing {
        let path = workload.register(hub).await?;
        hub.delete(kinds::SECRET, &secret_of(&path)).await?;
        hub.delete(CLUSTER, &path).await?;
        leaves_nothing(hub, &path).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_finalizer_stays_until_everything_on_the_hub_has_gone() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.register(hub).await?;
    let vmc = on_hub(name_of(&path));
    let notes = format!("verrazzano-capi/{}-cluster-status", name_of(&path));
    hub.create(&secret(&notes, &[])).await?;
    let hold = |finalizers| json!({"metadata": {"finalizers": finalizers}});
    hub.patch(VMC, &vmc, &hold(json!(["managedcluster.verrazzano.io"])))
        .await?;
    let failing = hub.locate(kinds::SECRET, &notes).await?;
    hub.fail(Method::DELETE, &failing);

    hub.delete(CLUSTER, &path).await?;
    told(hub, &path, "UnregistrationFailed", FAULT).await?;
    hub.mend(&failing);
    told(hub, &path, "WaitingForManagedCluster", "being deleted").await?;
    assert!(hub.find(kinds::SECRET, &notes).await?.is_none());
    assert_eq!(
        hub.get(CLUSTER, &path).await?["metadata"]["finalizers"],
        json!([FINALIZER])
    );

    hub.patch(VMC, &vmc, &hold(Value::Null)).await?;
    leaves_nothing(hub, &path).await
}

#[tokio::test]
async fn a_hung_workload_times_out_and_its_cluster_can_still_be_deleted() -> Result<()> {
    let (hub, workload) = (lab().await?, workload().await?);
    let _pod = hub
        .controllers()
        .arg("--verrazzano-timeout=1s")
        .start()
        .await?;
    let path = workload.register(&hub).await?;
    workload.proxy.intercept(|_| Action::Hang);
    touch(&hub, CLUSTER, &path).await?;
    told(&hub, &path, "RegistrationFailed", "no answer within 1s").await?;

    hub.delete(CLUSTER, &path).await?;
    hub.gone(CLUSTER, &path).await?;
    assert!(hub.find(VMC, &on_hub(name_of(&path))).await?.is_none());
    told(&hub, &path, "WorkloadNotCleared", "no answer within 1s")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_cluster_can_be_deleted_after_verrazzano_was_removed_from_the_hub() -> Result<()> {
    let (hub, workload) = (lab().await?, workload().await?);
    let _pod = hub.controllers().start().await?;
    let path = workload.register(&hub).await?;
    hub.remove_crds(&[VMC_CRD]).await?;
    hub.delete(CLUSTER, &path).await?;
    hub.gone(CLUSTER, &path).await?;
    hub.install_crds(&[VMC_CRD]).await
}
