//! The workloads rule: each refusal, and its twin that passes.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, argocd, flux};
use fleet_tests::{Kind, eventually, kinds, unique};
use serde_json::{Value, json};

use crate::world::*;

/// One object of each kind that deploys to `cluster`, with that cluster's namespace made.
async fn one_of_each(hub: &fleet_tests::Kubeconfig, cluster: &str) -> Result<Vec<Stored>> {
    hub.ensure_namespace(cluster).await?;
    let Kind(version, kind) = CAPI_CLUSTER;
    let objects = [
        application(ARGOCD, cluster),
        kustomization(cluster, cluster),
        flux::helm_release(FLUX, cluster, &format!("fleet-kubeconfig-{cluster}")),
        fixtures::application("default", cluster, &[cluster]),
        manifest_work(cluster),
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": cluster, "namespace": "default"}, "spec": {"paused": false}}),
    ];
    futures::future::try_join_all(objects.iter().map(|it| Stored::create(hub, it))).await
}

#[tokio::test]
async fn each_kind_is_held_while_its_cluster_is_protected_and_both_ways_out_work() -> Result<()> {
    let World { hub, webhook, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let objects = one_of_each(hub, &cluster).await?;
    for object in &objects {
        object.try_delete(hub, "").await?.success()?;
    }
    hub.fleet(format!("protect {cluster} --reason shop"))
        .ok()
        .await?;
    for object in &objects {
        let refusal = object.is_held(hub).await?;
        ensure!(
            refusal.contains(&format!("cluster \"{cluster}\", which is protected (shop)")),
            refusal
        );
        follow(hub, &refusal, "To remove them").await?;
        object.try_delete(hub, "").await?.success()?;

        let lapsed = json!({"metadata": {"annotations": {ALLOW_DELETE: "2001-01-01T00:00:00Z"}}});
        object.patch(hub, &lapsed).await?;
        ensure!(
            object
                .is_held(hub)
                .await?
                .contains("its allow-delete is neither")
        );
        if object.0["kind"] == "Cluster" {
            let moved = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
            object
                .patch(hub, &json!({"metadata": {"annotations": moved}}))
                .await?;
        } else {
            follow(hub, &refusal, "To keep them").await?;
        }
        object.try_delete(hub, "").await?.success()?;
    }
    let held = webhook.metric(
        "fleet_admission_reviews_total",
        &[r#"rule="workloads""#, "refused"],
    );
    ensure!(held.await? >= 12.0);
    Ok(())
}

#[tokio::test]
async fn a_set_is_held_for_its_applications_and_its_allowance_outlasts_it() -> Result<()> {
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let (set, generated) = add_set(hub, ARGOCD, &cluster).await?;
    set.try_delete(hub, "").await?.success()?;
    hub.fleet(format!("protect {cluster}")).ok().await?;
    set.is_held(hub).await?;
    set.try_delete(hub, "propagationPolicy=Orphan")
        .await?
        .success()?;

    let refusal = generated.is_held(hub).await?;
    ensure!(
        refusal.contains(&format!(
            "annotate applicationsets.argoproj.io -n {ARGOCD} {}",
            set.name()
        )),
        refusal
    );
    follow(hub, &refusal, "To remove them").await?;
    generated.may_go(hub).await?;
    // The garbage collector comes when the set has gone.
    set.delete(hub).await?;
    generated.finalize(hub).await.map(drop)
}

#[tokio::test]
async fn an_application_whose_owner_is_missing_is_held_from_the_garbage_collector() -> Result<()> {
    let World { hub, webhook, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    hub.fleet(format!("protect {cluster}")).ok().await?;
    // As after a restore, which gives the set a new UID.
    let stale =
        json!({"metadata": {"name": unique("set"), "namespace": ARGOCD, "uid": "an-earlier-one"}});
    let restored = Stored::create(
        hub,
        &argocd::generated(&stale, &cluster, &server_of(&cluster)),
    )
    .await?;
    webhook
        .logged(&format!(
            "deleting Application.argoproj.io {ARGOCD}/{}",
            restored.name()
        ))
        .await?;
    restored.is_untouched(hub).await?;
    follow(hub, &restored.is_held(hub).await?, "To remove them").await?;
    restored.delete(hub).await
}

#[tokio::test]
async fn a_namespace_and_a_crd_are_held_for_what_is_in_them() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (cluster, team) = (add_cluster(hub).await?, hub.new_namespace("team").await?);
    let inside = Stored::create(hub, &fixtures::application(&team, "shop", &[&cluster])).await?;
    add_set(hub, ARGOCD, &cluster).await?;
    let namespace = Stored(hub.get(kinds::NAMESPACE, &team).await?);
    namespace.try_delete(hub, "").await?.success()?;
    hub.fleet(format!("protect {cluster}")).ok().await?;
    for name in ["applications.core.oam.dev", "applications.argoproj.io"] {
        let crd = Stored(hub.get(kinds::CRD, name).await?);
        follow(hub, &crd.is_held(hub).await?, "To remove them").await?;
        crd.try_delete(hub, "").await?.success()?;
    }

    let sets = Stored(hub.get(kinds::CRD, "applicationsets.argoproj.io").await?);
    let refusal = sets.is_held(hub).await?;
    ensure!(
        refusal.contains("--cascade=orphan") && refusal.contains("--all -A"),
        refusal
    );

    follow(hub, &namespace.is_held(hub).await?, "To remove them").await?;
    inside.is_held(hub).await?;
    namespace.delete(hub).await?;
    hub.gone(kinds::NAMESPACE, &team).await
}

#[tokio::test]
async fn a_protection_counts_at_once_though_every_watch_has_stalled() -> Result<()> {
    let hub = bare_hub().await?;
    install(&hub).await?;
    let proxy = fleet_tests::Proxy::start(&hub)?;
    let (_webhook, _controllers) = tokio::try_join!(
        hub.webhook().through(&proxy).start(),
        hub.controllers().start()
    )?;
    let known = add_guarded(&hub).await?;
    let on_known = Stored::create(&hub, &application(GUARDED, &known)).await?;
    let protect = |name: String| hub.fleet(format!("protect {name}")).ok();

    // Once the watches know, a held deletion asks the API server for nothing.
    protect(format!("{GUARDED}/cluster-{known}")).await?;
    let from_memory = || async {
        proxy.forget();
        on_known.is_held(&hub).await?;
        let asked = Vec::from_iter(proxy.requests().into_iter().filter(|it| !it.is_watch()));
        ensure!(asked.is_empty(), "{asked:?}");
        Ok(())
    };
    eventually("an answer from memory", from_memory).await?;
    hub.fleet(format!("unprotect {GUARDED}/cluster-{known}"))
        .ok()
        .await?;
    on_known.may_go(&hub).await?;

    proxy.hold_watches();
    let (member, own, managed) = (
        add_cluster(&hub).await?,
        add_guarded(&hub).await?,
        unique("spoke"),
    );
    let Kind(version, kind) = kinds::MANAGED_CLUSTER;
    hub.create(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": managed}, "spec": {"hubAcceptsClient": true}})).await?;
    hub.ensure_namespace(&managed).await?;
    let create = async |object: Value| Stored::create(&hub, &object).await;
    for (cluster, object) in [
        (format!("{GUARDED}/cluster-{known}"), on_known),
        (
            format!("{GUARDED}/cluster-{own}"),
            create(application(GUARDED, &own)).await?,
        ),
        (member.clone(), create(application(ARGOCD, &member)).await?),
        (managed.clone(), create(manifest_work(&managed)).await?),
        (
            "local".to_owned(),
            create(application(ARGOCD, "in-cluster")).await?,
        ),
    ] {
        object.try_delete(&hub, "").await?.success()?;
        protect(cluster.clone()).await?;
        let refusal = object.is_held(&hub).await?;
        ensure!(refusal.contains(&format!("cluster \"{cluster}\"")), refusal);
    }
    let described = hub.fleet("describe local -o json").ok().await?.json()?;
    ensure!(described["protected"] == true);
    Ok(())
}

#[tokio::test]
async fn a_protection_covers_what_reaches_the_member_by_its_address_or_shows_only_in_a_tracker()
-> Result<()> {
    let World { hub, .. } = world().await?;
    let (cluster, own) = tokio::try_join!(add_cluster(hub), add_guarded(hub))?;
    let server = fleet_tests::base64(format!("https://{cluster}.invalid"));
    hub.patch(
        kinds::SECRET,
        &format!("{GUARDED}/cluster-{own}"),
        &json!({"data": {"server": server}}),
    )
    .await?;
    let through_argocds_own = Stored::create(hub, &application(GUARDED, &own)).await?;
    let restarted = Stored::create(
        hub,
        &fixtures::application("default", &cluster, &["another"]),
    )
    .await?;
    hub.create(&tracker(&cluster, &cluster)).await?;

    let refusal = hub.fleet(format!("detach {cluster} --drain -y"));
    refusal
        .fails(&format!("detach {GUARDED}/cluster-{own} --drain"))
        .await?;
    hub.fleet(format!("protect {cluster}")).ok().await?;
    through_argocds_own.is_held(hub).await?;
    restarted.is_held(hub).await.map(drop)
}
