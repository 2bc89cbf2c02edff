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
            "\n  To retire the cluster, run `kubectl fleet detach {name} --drain`"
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
    hub.fleet("rotate self").ok().await?;

    // Its entry could not be installed, which a restore says before it turns to any cluster.
    hub.fleet("unprotect local").ok().await?;
    for flags in ["--dry-run", "-y"] {
        let restore = hub.fleet(format!("restore --no-wait {flags}")).arg(&file);
        let refused = restore.fails("create namespace flux-system").await?;
        refused.lacks("\"self\"")?.lacks("protected")?;
    }
    hub.fleet("restore -y")
        .arg(&file)
        .arg("self")
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn describe_shows_a_drain_until_its_mark_lapses() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (member, own) = tokio::try_join!(add_cluster(hub), add_guarded(hub))?;
    let guarded = format!("{GUARDED}/cluster-{own}");
    for (name, secret) in [
        (&member, &format!("vela-system/{member}")),
        (&guarded, &guarded),
    ] {
        for minutes in [2, -2] {
            let until = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes);
            let mark = json!({"kubectl-fleet.dev/draining-until": format!("{until:.0}")});
            hub.patch(
                kinds::SECRET,
                secret,
                &json!({"metadata": {"annotations": mark}}),
            )
            .await?;
            let shown = hub.fleet(format!("describe {name}")).ok().await?.stdout;
            ensure!(shown.contains("being drained") == (minutes > 0), shown);
        }
    }
    Ok(())
}

#[tokio::test]
async fn list_points_to_status_while_no_cluster_has_joined() -> Result<()> {
    const HINT: &str = "kubectl fleet status";
    let hub = bare_hub().await?;
    hub.fleet("list").ok().await?.lacks(HINT)?;
    hub.install("--guard argocd").await?;
    let listed = hub.fleet("list -o name").ok().await?;
    hub.fleet("list -l team=none").ok().await?.lacks(HINT)?;
    assert_eq!(listed.stderr_has(HINT)?.stdout, "local\n");

    let World { hub, .. } = world().await?;
    add_cluster(hub).await?;
    hub.fleet("list").ok().await?.lacks(HINT).map(drop)
}
