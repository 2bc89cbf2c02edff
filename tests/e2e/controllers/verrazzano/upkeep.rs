use anyhow::Result;

use super::*;
use crate::lab::lab;

#[tokio::test]
async fn a_changed_manifest_is_applied_and_its_old_keys_go() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.register(hub).await?;
    let name = name_of(&path);
    publish_manifest(
        hub,
        name,
        &manifest(name, "rotated").replace("es-url", "new-key"),
    )
    .await?;
    holds(&workload, AGENT, "admin-kubeconfig", "rotated").await?;
    let registration = holds(&workload, REGISTRATION, "new-key", "").await?;
    assert!(registration["data"]["es-url"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_deleted_vmc_or_ca_secret_is_made_again() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the CA").await?;
    let path = workload.register(hub).await?;
    let name = name_of(&path);
    hub.delete(kinds::SECRET, &ca_secret(name)).await?;
    holds(hub, &ca_secret(name), "cacrt", "the CA").await?;

    hub.delete(VMC, &on_hub(name)).await?;
    hub.gone(kinds::SECRET, &manifest_secret(name)).await?;
    hub.gone(
        kinds::SERVICE_ACCOUNT,
        &on_hub(&format!("verrazzano-cluster-{name}")),
    )
    .await?;
    let credential = admit(hub, name).await?;
    holds(&workload, AGENT, "admin-kubeconfig", credential.token()?).await?;
    holds(hub, &ca_secret(name), "cacrt", "the CA")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_ca_secret_keeps_the_keys_of_others_throughout() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.register(hub).await?;
    let shared = ca_secret(name_of(&path));
    hub.create(&secret(&shared, &[("theirs", "kept")])).await?;
    workload.set_private_ca("the CA").await?;
    touch(hub, CLUSTER, &path).await?;
    let stored = holds(hub, &shared, "cacrt", "the CA").await?;
    assert!(stored["metadata"]["ownerReferences"].is_null());

    hub.delete(CLUSTER, &path).await?;
    hub.gone(CLUSTER, &path).await?;
    assert_eq!(
        hub.get(kinds::SECRET, &shared).await?["data"],
        json!({"theirs": base64("kept")})
    );
    Ok(())
}

#[tokio::test]
async fn a_ca_that_verrazzano_got_from_rancher_is_left_alone() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.register(hub).await?;
    let name = name_of(&path);
    apply_for(
        hub,
        name,
        secret(&ca_secret(name), &[("cacrt", "from Rancher")]),
    )
    .await?;
    hub.patch(
        VMC,
        &on_hub(name),
        &json!({"spec": {"caSecret": name_of(&ca_secret(name))}}),
    )
    .await?;
    for token in ["one pass", "and the next"] {
        publish_manifest(hub, name, &manifest(name, token)).await?;
        holds(&workload, AGENT, "admin-kubeconfig", token).await?;
    }
    assert!(hub.get(VMC, &on_hub(name)).await?["spec"]["caSecret"].is_string());
    hub.get(kinds::SECRET, &ca_secret(name)).await.map(drop)
}

#[tokio::test]
async fn changes_on_the_workload_cluster_are_found_by_the_timer() -> Result<()> {
    let (hub, workload) = (lab().await?, workload().await?);
    let _pod = hub
        .controllers()
        .arg("--verrazzano-resync=100ms")
        .start()
        .await?;
    workload.set_state("Reconciling").await?;
    workload.set_private_ca("the first CA").await?;
    let path = workload.declare(&hub).await?;
    let name = name_of(&path);
    told(&hub, &path, "WaitingForVerrazzano", "").await?;
    workload.set_state("Ready").await?;
    let credential = admit(&hub, name).await?;
    told(&hub, &path, "Registered", "").await?;

    workload.set_private_ca("the second CA").await?;
    holds(&hub, &ca_secret(name), "cacrt", "the second CA").await?;

    workload
        .patch(
            kinds::SECRET,
            AGENT,
            &json!({"data": {"admin-kubeconfig": base64("edited")}}),
        )
        .await?;
    workload.delete(kinds::SECRET, REGISTRATION).await?;
    holds(&workload, AGENT, "admin-kubeconfig", credential.token()?).await?;
    holds(&workload, REGISTRATION, "managed-cluster-name", name).await?;

    workload
        .delete(kinds::SECRET, "verrazzano-system/verrazzano-tls-ca")
        .await?;
    hub.gone(kinds::SECRET, &ca_secret(name)).await?;
    assert!(hub.get(VMC, &on_hub(name)).await?["spec"]["caSecret"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_key_added_to_our_ca_secret_outlasts_the_vmc() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the CA").await?;
    let path = workload.register(hub).await?;
    let (name, theirs) = (name_of(&path), json!({"theirs": base64("kept")}));
    hub.patch(kinds::SECRET, &ca_secret(name), &json!({"data": theirs}))
        .await?;

    hub.delete(CLUSTER, &path).await?;
    hub.gone(CLUSTER, &path).await?;
    let left = hub.get(kinds::SECRET, &ca_secret(name)).await?;
    assert!(left["metadata"]["ownerReferences"].is_null());
    assert_eq!(left["data"], theirs);
    Ok(())
}
