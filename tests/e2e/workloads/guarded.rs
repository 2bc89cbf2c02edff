//! Argo CD's own clusters, as `NAMESPACE/SECRET`, and advice that works for whoever gets it.

use anyhow::{Result, ensure};
use fleet_tests::{kinds, unique};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn it_is_described_protected_relabelled_and_drained_without_an_import() -> Result<()> {
    let World { hub, .. } = world().await?;
    let own = add_guarded(hub).await?;
    let name = format!("{GUARDED}/cluster-{own}");
    let (_, generated) = add_set(hub, GUARDED, &own).await?;
    let fleet = |verb: &str, flags: &str| hub.fleet(format!("{verb} {name} {flags}"));

    fleet("protect", "--reason shop").ok().await?;
    let described = fleet("describe", "-o json")
        .ok()
        .await?
        .lacks(hub.token()?)?
        .json()?;
    ensure!(
        described["name"] == name && described["endpoint"] == server_of(&own),
        described
    );
    ensure!(described["protected"] == true && described["usedBy"][0]["name"] == generated.name());
    let unprotect = format!("kubectl fleet unprotect {name}");
    fleet("detach", "--force").fails(&unprotect).await?;
    fleet("detach", "--drain -y").fails(&unprotect).await?;
    let raw = || hub.kubectl(format!("delete secret -n {GUARDED} cluster-{own}"));
    raw().fails(&unprotect).await?;
    fleet("unprotect", "").ok().await?;
    raw()
        .fails(&format!(
            "\n  To retire it, run `kubectl fleet detach {name} --drain`"
        ))
        .await?;

    fleet("rotate", "").fails("import argocd").await?;
    fleet("label", "team=a").ok().await?;
    fleet("label", "env-")
        .fails(&format!(
            "\n  To remove them, run `kubectl fleet label {name}"
        ))
        .await?;
    fleet("label", "env- --force --dry-run=server")
        .ok()
        .await?
        .stderr_has("Argo CD deletes")?;
    fleet("detach", "").fails("is in use").await?;
    tokio::try_join!(fleet("detach", "--drain -y").ok(), generated.finalize(hub))?;
    hub.gone(kinds::SECRET, &name).await?;
    fleet("detach", "")
        .fails("no cluster has that name")
        .await?;
    fleet("detach", "--ignore-not-found").ok().await.map(drop)
}

#[tokio::test]
async fn a_copy_and_a_secret_that_nothing_guards_are_refused_with_the_reason() -> Result<()> {
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let copy = hub.fleet(format!("protect {ARGOCD}/fleet-cluster-{cluster}"));
    copy.fails(&format!("a copy of cluster \"{cluster}\""))
        .await?;
    hub.create(&fleet_tests::fixtures::argocd::cluster_secret(
        "default", &cluster, hub,
    )?)
    .await?;
    let unguarded = hub.fleet(format!("protect default/cluster-{cluster}"));
    unguarded.fails("--guard argocd=default").await.map(drop)
}

#[tokio::test]
async fn an_operator_who_may_not_read_argo_cd_can_follow_the_advice_to_force_a_label() -> Result<()>
{
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let (set, _) = add_set(hub, ARGOCD, &cluster).await?;
    let name = unique("operator");
    let operator = hub.user(&name, &json!([])).await?;
    let bind = format!(
        "create rolebinding {name} -n vela-system --clusterrole fleet-operator --serviceaccount default:{name}"
    );
    hub.kubectl(bind).ok().await?;
    let relabel = |flags| operator.fleet(format!("label {cluster} env=dev {flags}"));
    fleet_tests::eventually("the binding", || relabel("").fails("--force")).await?;
    relabel("--force")
        .ok()
        .await?
        .stderr_has(set.name())
        .map(drop)
}

#[tokio::test]
async fn a_restore_gives_back_every_protection_and_a_deleted_namespace_stops_no_rotation()
-> Result<()> {
    let World { hub, .. } = &World::on(bare_hub().await?).await?;
    hub.fleet(format!(
        "join {hub} --name self --allow-duplicate --service-account"
    ))
    .ok()
    .await?;
    let names = format!("local {GUARDED}/cluster-{}", add_guarded(hub).await?);
    hub.fleet(format!("protect {names} --reason shop"))
        .ok()
        .await?;
    let file = fleet_tests::scratch::folder("backup")?.join("fleet.json");
    hub.fleet("backup --plaintext").arg(&file).ok().await?;
    hub.fleet(format!("unprotect {names}")).ok().await?;
    hub.fleet("restore -y --no-wait").arg(&file).ok().await?;
    for name in names.split(' ') {
        hub.fleet(format!("describe {name}"))
            .ok()
            .await?
            .stdout_has("shop")?;
    }

    // A namespace that has gone holds no copy, so no rotation waits for one there.
    hub.delete(kinds::NAMESPACE, FLUX).await?;
    hub.gone(kinds::NAMESPACE, FLUX).await?;
    hub.fleet("rotate self").ok().await.map(drop)
}
