//! Agents of other hubs, which neither a join nor a detach may touch.

use anyhow::Result;
use fleet_tests::{ControlPlane, kinds, net, unique};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn an_agent_that_is_not_shown_to_be_this_hubs_is_left_as_it_is() -> Result<()> {
    let name = &unique("moved");
    let (hub, member) = tokio::try_join!(hub(), ControlPlane::start(name))?;
    let join = || hub.fleet(format!("join {member} -t ocm --timeout 60s"));
    let detach = || hub.fleet(format!("detach {name} -p {member}"));
    member.install_crds(&[KLUSTERLET_CRD]).await?;
    member.ensure_namespace(AGENT_NAMESPACE).await?;
    let elsewhere = net::dead_url()?;
    let theirs = json!({"stringData": cluster_info(&elsewhere, hub.ca_pem())["data"]});
    let secret = member
        .create(&object(kinds::SECRET, BOOTSTRAP_SECRET, theirs))
        .await?;
    let hub_id = &hub.get(kinds::NAMESPACE, "kube-system").await?["metadata"]["uid"];
    let marked = json!({"annotations": {"kubectl-fleet.dev/cluster-name": name, "kubectl-fleet.dev/hub-id": hub_id}});
    let spec = json!({"clusterName": name});

    // Under another name, beside an operator that a join left.
    member
        .create(&object(KLUSTERLET, "theirs", json!({"spec": spec})))
        .await?;
    member
        .create(&object(
            kinds::CLUSTER_ROLE,
            "klusterlet",
            json!({"metadata": marked}),
        ))
        .await?;
    join()
        .fails("klusterlet/theirs already runs an agent")
        .await?;
    detach()
        .ok()
        .await?
        .stderr_has("klusterlet/theirs needs it")?;
    assert_eq!(member.get(kinds::SECRET, BOOTSTRAP_SECRET).await?, secret);
    member.delete(KLUSTERLET, "theirs").await?;

    // Joined here, then moved by replacing its bootstrap Secret.
    let moved = json!({"metadata": marked, "spec": spec});
    member
        .create(&object(KLUSTERLET, "klusterlet", moved))
        .await?;
    let member_id = &member.get(kinds::NAMESPACE, "kube-system").await?["metadata"]["uid"];
    let mut cluster = managed_cluster(name, false);
    cluster["metadata"]["annotations"] = json!({CLUSTER_ID: member_id});
    let is_left_alone = async |refusal: &str| {
        let before = member.get(KLUSTERLET, "klusterlet").await?;
        join().fails(refusal).await?;
        hub.create(&cluster).await?;
        detach().ok().await?.stderr_has("was left as it is")?;
        detach().fails("no cluster has that name").await?;
        assert_eq!(member.get(KLUSTERLET, "klusterlet").await?, before);
        anyhow::Ok(())
    };
    is_left_alone(&format!("of the hub at {elsewhere}")).await?;

    // With its bootstrap kubeconfigs in other Secrets, nothing names its hub.
    member.delete(kinds::SECRET, BOOTSTRAP_SECRET).await?;
    let unmarked = json!({"metadata": {"annotations": null}});
    member.patch(KLUSTERLET, "klusterlet", &unmarked).await?;
    is_left_alone("its agent is already registered as").await
}
