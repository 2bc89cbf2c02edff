//! What holds a detach back, and how it ends with a dead member.

use anyhow::Result;
use fleet_tests::{fixtures, kinds, net, unique};
use serde_json::json;

use crate::support::kubelet::Runs;
use crate::support::*;

#[tokio::test]
async fn works_and_a_wrong_kubeconfig_hold_a_detach_back_before_anything_is_touched() -> Result<()>
{
    let member = Member::start().await?;
    let (hub, name) = (member.hub, &member.name);
    member.join("").ok().await?;
    member
        .deploy("addon", json!({ADDON_LABEL: "metrics"}))
        .await?;
    member.deploy("shop", json!({})).await?;

    let in_use = format!("in use by 1 object (ManifestWork {name}/shop)");
    for words in ["", "--dry-run", "--dry-run=server"] {
        member.detach(words).fails(&in_use).await?;
    }
    let detach = |words: &str| hub.fleet(format!("detach {name} {words}"));
    detach("--hub-only").fails(&in_use).await?;
    detach("--force")
        .fails("--kubeconfig-path, or --hub-only")
        .await?;
    detach(&format!("--force -p {hub}"))
        .fails("leads to another cluster")
        .await?;
    member
        .detach("--force --dry-run=server")
        .ok()
        .await?
        .stdout_has("detached (server dry run)")?;
    let cluster = member.managed_cluster().await?;
    assert!(!is_going(&cluster));
    assert!(cluster["metadata"]["annotations"]["kubectl-fleet.dev/force-detach-until"].is_null());

    // As another client leaves them: with no ids, the Klusterlet's name and hub must tell.
    let work = format!("{name}/shop");
    hub.delete(kinds::MANIFEST_WORK, &work).await?;
    hub.gone(kinds::MANIFEST_WORK, &work).await?;
    let no_id = json!({"metadata": {"annotations": {CLUSTER_ID: null}}});
    hub.patch(kinds::MANAGED_CLUSTER, name, &no_id).await?;
    member
        .patch(
            KLUSTERLET,
            "klusterlet",
            &json!({"metadata": {"annotations": null}}),
        )
        .await?;
    detach(&format!("-p {hub}")).fails("nothing shows").await?;

    // The gateway's add-on hides the ManagedCluster behind a Secret.
    let labels = json!({fixtures::CREDENTIAL_TYPE: "ServiceAccountToken", "cluster.core.oam.dev/cluster-endpoint-type": "ClusterProxy"});
    let secret = format!("vela-system/{name}");
    let fields = json!({"metadata": {"labels": labels}, "stringData": {"token": unique("token"), "ca.crt": member.ca_pem()}});
    hub.create(&object(kinds::SECRET, &secret, fields)).await?;

    member.detach("").ok().await?.stdout_has("detached")?;
    member.require_detached().await?;
    assert!(hub.find(kinds::SECRET, &secret).await?.is_none());
    assert!(hub.list(kinds::MANIFEST_WORK, name).await?.is_empty());
    member.detach("").fails("no cluster has that name").await?;
    member.detach("--ignore-not-found").ok().await?;
    Ok(())
}

#[tokio::test]
async fn a_dead_member_leaves_the_hub_alone_and_is_cleaned_up_when_it_is_back() -> Result<()> {
    let member = Member::start().await?;
    let (hub, name) = (member.hub, &member.name);
    member.join("--mode default").ok().await?;
    member.deploy("shop", json!({})).await?;
    member.kubelet.run(Runs::Nothing).await?;

    let dead = member.with_server(&net::dead_url()?)?;
    hub.fleet(format!("detach {name} --force -p {dead}"))
        .fails("--hub-only")
        .await?;
    assert!(!is_going(&member.managed_cluster().await?));

    // For minutes more, the hub takes the agent for alive.
    let stuck = times_out(
        member.detach("--force"),
        "has not let go of ManifestWork shop",
    )
    .await?;
    stuck.stderr_has("--hub-only")?;
    member.join("").fails("is being detached").await?;
    hub.fleet(format!("detach {name} --hub-only"))
        .ok()
        .await?
        .stderr_has("certificate stays valid")?;
    assert!(hub.find(kinds::MANAGED_CLUSTER, name).await?.is_none());
    assert!(!is_going(&member.get(KLUSTERLET, "klusterlet").await?));

    let stuck = times_out(member.detach(""), "klusterlet-cleanup").await?;
    stuck.stderr_has("MinimumReplicasUnavailable")?;
    member.kubelet.run(Runs::Everything).await?;
    member.detach("").ok().await?.stdout_has("detached")?;
    member.require_detached().await
}

#[tokio::test]
async fn the_name_of_a_lost_member_goes_to_another_only_by_force() -> Result<()> {
    let (lost, other) = tokio::try_join!(Member::start(), Member::start())?;
    let (hub, name) = (lost.hub, &lost.name);
    lost.join("").ok().await?;
    hub.fleet(format!("detach {name} --hub-only")).ok().await?;
    let join = |flags| {
        hub.fleet(format!(
            "join {} --engine ocm --name {name} {flags}",
            other.plane
        ))
    };
    join("").fails("would get its permissions back").await?;
    assert!(hub.find(kinds::MANAGED_CLUSTER, name).await?.is_none());
    lost.join("--dry-run=server").ok().await?;
    join("--force").ok().await.map(drop)
}
