//! The in-use rule: deleting a cluster, and each detach in disguise.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{CREDENTIAL_TYPE, REGISTRY, application};
use fleet_tests::{eventually, kinds, unique};
use serde_json::{Value, json};

use crate::hubs::{Fleet, Hub, denied, fleet, own_hub, refused, secret};

const CLUSTER_ID: &str = "kubectl-fleet.dev/cluster-id";

#[tokio::test]
async fn kubectl_cannot_delete_or_unlabel_a_cluster_until_its_user_is_gone() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_used_cluster().await?;
    let words = format!("cluster \"{name}\" is in use by 1 object (Application default/{name})");
    let (delete, unlabel) = (
        format!("delete secret -n {REGISTRY} {name}"),
        format!("label secret -n {REGISTRY} {name} {CREDENTIAL_TYPE}-"),
    );
    hub.kubectl(&delete).fails(&words).await?;
    hub.kubectl(&unlabel)
        .fails(&words)
        .await?
        .stderr_has("removing its credential-type label")?;
    hub.kubectl(format!("label secret -n {REGISTRY} {name} env=prod"))
        .ok()
        .await?;

    hub.delete(kinds::APPLICATION, &format!("default/{name}"))
        .await?;
    hub.becomes_detachable(&name).await?;
    hub.kubectl(format!("{unlabel} --dry-run=server"))
        .ok()
        .await?;
    assert_eq!(hub.kubectl(&delete).ok().await?.stderr, "");
    Ok(())
}

#[tokio::test]
async fn the_plugin_leaves_the_rule_to_the_webhook_and_so_needs_no_right_to_applications()
-> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_used_cluster().await?;
    let operator = hub
        .user(
            &unique("operator"),
            &json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]),
        )
        .await?;
    let user = format!("Application default/{name}");
    operator
        .fleet(format!("detach {name}"))
        .fails(&user)
        .await?;
    operator
        .fleet(format!("rename {name} {name}-2"))
        .fails(&user)
        .await?
        .stderr_has("To rename the cluster, first move those objects elsewhere")?;
    ensure!(
        hub.find(kinds::SECRET, &secret(&format!("{name}-2")))
            .await?
            .is_none()
    );

    hub.delete(kinds::APPLICATION, &format!("default/{name}"))
        .await?;
    hub.becomes_detachable(&name).await?;
    operator.fleet(format!("detach {name}")).ok().await?;
    hub.gone(kinds::SECRET, &secret(&name)).await
}

#[tokio::test]
async fn a_refusal_names_the_first_few_users_and_the_total() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_cluster().await?;
    for index in 0..7 {
        hub.create(&application(
            "default",
            &format!("{name}-{index}"),
            &[&name],
        ))
        .await?;
    }
    let all_seen = || async { denied(hub.try_detach(&name).await?, 403, "by 7 objects") };
    let message = eventually("all users to be counted", all_seen)
        .await?
        .message();
    ensure!(message.contains(&format!("{name}-4 and 2 more")), message);
    Ok(())
}

#[tokio::test]
async fn the_id_of_a_cluster_in_use_can_be_recorded_but_not_changed() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let id = |id: Value| json!({"metadata": {"annotations": {CLUSTER_ID: id}}});
    let (used, unused) = (
        secret(&hub.add_used_cluster().await?),
        secret(&hub.add_cluster().await?),
    );
    for cluster in [&used, &unused] {
        hub.patch(kinds::SECRET, cluster, &id(json!(unique("id"))))
            .await?;
    }
    for other in [json!(unique("id")), Value::Null] {
        refused(
            hub.patch(kinds::SECRET, &used, &id(other.clone())).await,
            "changing its cluster-id",
        )?;
        hub.patch(kinds::SECRET, &unused, &id(other)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_finalizer_can_be_removed_though_a_user_came_after_the_delete() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = hub.add_cluster().await?;
    hub.patch(
        kinds::SECRET,
        &secret(&name),
        &json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    )
    .await?;
    hub.delete(kinds::SECRET, &secret(&name)).await?;
    hub.create(&application("default", &name, &[&name])).await?;
    hub.delete(kinds::SECRET, &secret(&name)).await?;
    hub.patch(
        kinds::SECRET,
        &secret(&name),
        &json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    hub.gone(kinds::SECRET, &secret(&name)).await
}

#[tokio::test]
async fn deleting_all_secrets_or_their_namespace_spares_a_cluster_in_use() -> Result<()> {
    let hub = own_hub().await?;
    let _webhook = hub.webhook().start().await?;
    let (used, unused) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    let words = format!("cluster \"{used}\" is in use");

    hub.kubectl(format!("delete secret --all -n {REGISTRY}"))
        .fails(&words)
        .await?;
    ensure!(hub.find(kinds::SECRET, &secret(&unused)).await?.is_none());
    // A true collection delete, whose reviews have no name.
    hub.kubectl(format!(
        "delete --raw /api/v1/namespaces/{REGISTRY}/secrets"
    ))
    .fails(&words)
    .await?;
    hub.kubectl(format!("delete namespace {REGISTRY}"))
        .fails(&words)
        .await?
        .stderr_has("deleting the registry namespace")?;
    hub.get(kinds::SECRET, &secret(&used)).await?;

    hub.delete(kinds::APPLICATION, &format!("default/{used}"))
        .await?;
    hub.becomes_detachable(&used).await?;
    let delete = || hub.kubectl(format!("delete namespace {REGISTRY} --dry-run=server"));
    delete().ok().await?;

    // As in a registry namespace that was deleted and made again.
    hub.kubectl(format!(
        "delete rolebinding -n {REGISTRY} fleet-webhook-registry"
    ))
    .ok()
    .await?;
    eventually("the right to go", || {
        delete().fails("run `kubectl fleet install`")
    })
    .await?;
    hub.apply_manifests().await?;
    eventually("the right to return", || delete().ok())
        .await
        .map(drop)
}

#[tokio::test]
async fn a_cluster_cannot_claim_to_be_terminating() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    let name = secret(&hub.add_used_cluster().await?);
    let sly = json!({"metadata": {"labels": {CREDENTIAL_TYPE: null}, "deletionTimestamp": "2020-01-01T00:00:00Z"}});
    ensure!(hub.patch(kinds::SECRET, &name, &sly).await.is_err());
    let stored = hub.get(kinds::SECRET, &name).await?;
    ensure!(stored["metadata"]["labels"][CREDENTIAL_TYPE].is_string());
    Ok(())
}

#[tokio::test]
async fn a_managed_cluster_is_held_to_the_same_rules() -> Result<()> {
    let Fleet { hub, .. } = fleet().await?;
    refused(
        hub.create(&managed_cluster("local")).await,
        "reserved for the hub",
    )?;

    let name = hub.new_namespace("spoke").await?;
    hub.create(&managed_cluster(&name)).await?;
    let work = |work: &str, labels: Value| {
        let metadata = json!({"name": work, "namespace": name, "labels": labels});
        json!({"apiVersion": "work.open-cluster-management.io/v1", "kind": "ManifestWork", "metadata": metadata, "spec": {}})
    };
    hub.create(&work(
        "agent",
        json!({"open-cluster-management.io/addon-name": "search"}),
    ))
    .await?;
    hub.create(&work("shop", json!({}))).await?;

    let words = format!("in use by 1 object (ManifestWork {name}/shop)");
    let stop = json!({"spec": {"hubAcceptsClient": false}});
    let other_id = json!({"metadata": {"annotations": {CLUSTER_ID: "other"}}});
    hub.kubectl(format!("delete managedcluster {name}"))
        .fails(&words)
        .await?;
    refused(
        hub.patch(kinds::MANAGED_CLUSTER, &name, &stop).await,
        "turning hubAcceptsClient off",
    )?;
    refused(
        hub.patch(kinds::MANAGED_CLUSTER, &name, &other_id).await,
        "changing its cluster-id",
    )?;

    hub.delete(kinds::MANIFEST_WORK, &format!("{name}/shop"))
        .await?;
    eventually("the cluster to be free", || {
        hub.patch(kinds::MANAGED_CLUSTER, &name, &stop)
    })
    .await?;
    hub.delete(kinds::MANAGED_CLUSTER, &name).await
}

pub fn managed_cluster(name: &str) -> Value {
    json!({
        "apiVersion": "cluster.open-cluster-management.io/v1",
        "kind": "ManagedCluster",
        "metadata": {"name": name, "annotations": {CLUSTER_ID: format!("id-of-{name}")}},
        "spec": {"hubAcceptsClient": true},
    })
}
