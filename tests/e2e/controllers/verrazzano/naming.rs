use anyhow::{Context, Result};

use super::*;

#[tokio::test]
async fn clusters_of_one_name_in_two_namespaces_share_nothing() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    workload.set_private_ca("the first CA").await?;
    let first = workload.register(hub).await?;
    let name = name_of(&first);
    let first_agent = workload.get(kinds::SECRET, AGENT).await?;

    // The hub stands in for a second workload cluster, one that serves no Verrazzano API.
    hub.ensure_namespace("verrazzano-system").await?;
    for secret_name in ["verrazzano", "verrazzano-tls-ca", "verrazzano-tls"] {
        hub.apply(&secret(
            &format!("verrazzano-system/{secret_name}"),
            &[("ca.crt", "the second CA")],
        ))
        .await?;
    }
    let second = format!("{}/{name}", hub.new_namespace("team").await?);
    provision(hub, &second, hub).await?;
    let vmc = eventually("a second VMC", || async {
        let mut vmcs = hub.list(VMC, "verrazzano-mc").await?.into_iter();
        vmcs.find(|vmc| vmc["metadata"]["annotations"][OWNER] == second)
            .context("there is none")
    });
    let vmc = vmc.await?;
    let other_name = text(&vmc["metadata"]["name"])?;
    assert!(other_name.starts_with(&format!("{name}-")));
    let credential = admit(hub, other_name).await?;
    holds(hub, AGENT, "admin-kubeconfig", credential.token()?).await?;
    holds(hub, &ca_secret(other_name), "cacrt", "the second CA").await?;
    holds(hub, &ca_secret(name), "cacrt", "the first CA").await?;
    assert_eq!(workload.get(kinds::SECRET, AGENT).await?, first_agent);

    // The second keeps its own, and does not move into the name that has come free.
    hub.delete(CLUSTER, &first).await?;
    hub.gone(CLUSTER, &first).await?;
    publish_manifest(hub, other_name, &manifest(other_name, "later")).await?;
    holds(hub, AGENT, "admin-kubeconfig", "later").await?;
    assert_eq!(
        hub.get(VMC, &on_hub(other_name)).await?["metadata"]["uid"],
        vmc["metadata"]["uid"]
    );
    assert!(hub.find(VMC, &on_hub(name)).await?.is_none());

    hub.delete(CLUSTER, &second).await?;
    hub.gone(VMC, &on_hub(other_name)).await
}

#[tokio::test]
async fn a_manifest_left_by_an_earlier_vmc_of_the_name_is_not_applied() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = workload.declare(hub).await?;
    let name = name_of(&path);
    hub.create(&secret(
        &manifest_secret(name),
        &[("yaml", &manifest(name, "someone else's"))],
    ))
    .await?;
    set_ready(hub, name, "True", "Ready").await?;
    told(
        hub,
        &path,
        "RegistrationFailed",
        "left from another registration",
    )
    .await?;
    assert!(workload.proxy.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_hand_made_vmc_is_neither_changed_nor_deleted() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = new_path(hub).await?;
    let vmc = on_hub(name_of(&path));
    let theirs = hub
        .create(&object(
            VMC,
            &vmc,
            json!({"spec": {"description": "by hand"}}),
        ))
        .await?;
    provision(hub, &path, workload.proxy.admin()).await?;
    told(hub, &path, "RegistrationFailed", &format!("{OWNER}={path}")).await?;
    hub.delete(CLUSTER, &path).await?;
    hub.gone(CLUSTER, &path).await?;
    assert_eq!(hub.get(VMC, &vmc).await?, theirs);
    Ok(())
}

#[tokio::test]
async fn a_vmc_can_be_handed_over_even_if_it_waits_for_rancher() -> Result<()> {
    let (hub, workload) = (hub().await?, workload().await?);
    let path = new_path(hub).await?;
    let name = name_of(&path);
    let labelled = json!({"metadata": {"labels": {"app.kubernetes.io/created-by": "verrazzano"}}});
    hub.create(&object(VMC, &on_hub(name), labelled)).await?;
    let credential = admit(hub, name).await?;
    provision(hub, &path, workload.proxy.admin()).await?;
    told(hub, &path, "RegistrationFailed", "made by someone else").await?;

    annotate(hub, VMC, &on_hub(name), OWNER, json!(path)).await?;
    holds(&workload, AGENT, "admin-kubeconfig", credential.token()?)
        .await
        .map(drop)
}
