//! `detach --drain`.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{self, REGISTRY, argocd};
use fleet_tests::{Kubeconfig, Proxy, eventually, kinds, unique};
use serde_json::json;

use crate::world::*;

fn secret(cluster: &str) -> String {
    format!("{REGISTRY}/{cluster}")
}

async fn add_kustomization(hub: &Kubeconfig, cluster: &str, needs: &[&Stored]) -> Result<Stored> {
    let mut object = with_finalizer(kustomization(&unique("flux"), cluster), FLUX_FINALIZER);
    object["spec"]["dependsOn"] = needs.iter().map(|it| json!({"name": it.name()})).collect();
    Stored::create(hub, &object).await
}

#[tokio::test]
async fn it_shows_its_plan_deletes_dependents_first_and_keeps_sets_from_refilling() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (cluster, other) = tokio::try_join!(add_cluster(hub), add_cluster(hub))?;
    let base = add_kustomization(hub, &cluster, &[]).await?;
    let dependent = add_kustomization(hub, &cluster, &[&base]).await?;
    let (_, generated) = add_set(hub, ARGOCD, &cluster).await?;
    let drain = |flags: &str| hub.fleet(format!("detach {cluster} --drain {flags}"));
    (drain("--dry-run=server").ok().await?)
        .stdout_has(&format!(
            "1. Kustomization.kustomize.toolkit.fluxcd.io {FLUX}/{}, with its",
            dependent.name()
        ))?
        .stdout_has(&format!(
            "2. Kustomization.kustomize.toolkit.fluxcd.io {FLUX}/{}",
            base.name()
        ))?;
    drain("").fails("pass -y").await?;
    ensure!(
        !hub.get(kinds::SECRET, &secret(&cluster))
            .await?
            .to_string()
            .contains("draining")
    );

    let tools = async {
        generated.finalize(hub).await?;
        let again = hub.create(&application(ARGOCD, &cluster)).await;
        ensure!(again.is_err_and(|it| it.to_string().contains("is being drained")));
        hub.create(&application(ARGOCD, &other)).await?;
        dependent.terminating(hub).await?;
        base.is_untouched(hub).await?;
        dependent.finalize(hub).await?;
        base.terminating(hub).await?;
        hub.get(kinds::SECRET, &format!("{FLUX}/fleet-kubeconfig-{cluster}"))
            .await?;
        base.finalize(hub).await
    };
    let (output, _) = tokio::try_join!(drain("-y -o json").ok(), tools)?;
    ensure!(
        output.json()?["items"] == json!([{"name": cluster, "outcome": "detached", "error": null}])
    );
    hub.gone(kinds::SECRET, &format!("{ARGOCD}/fleet-cluster-{cluster}"))
        .await?;
    // A set may be in the middle of a run that began before the detach.
    let late = hub.create(&application(ARGOCD, &cluster)).await;
    ensure!(late.is_err_and(|it| it.to_string().contains("is being drained")));
    Ok(())
}

#[tokio::test]
async fn each_tool_is_told_in_its_own_way_to_keep_the_workloads() -> Result<()> {
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    hub.ensure_namespace(&cluster).await?;
    let mut argo = application(ARGOCD, &cluster);
    argo["metadata"]["finalizers"] = json!([
        argocd::RESOURCES_FINALIZER,
        "post-delete-finalizer.argocd.argoproj.io",
        "example.com/test"
    ]);
    let argo = Stored::create(hub, &argo).await?;
    let flux = add_kustomization(hub, &cluster, &[]).await?;
    let vela = Stored::create(
        hub,
        &fixtures::application("default", &cluster, &[&cluster]),
    )
    .await?;
    let work = Stored::create(
        hub,
        &with_finalizer(manifest_work(&cluster), "example.com/test"),
    )
    .await?;
    let report = async |generation: i64| {
        let applied = json!({"type": "Applied", "status": "True", "observedGeneration": generation, "reason": "Done", "message": "", "lastTransitionTime": "2001-01-01T00:00:00Z"});
        hub.patch_status(
            kinds::MANIFEST_WORK,
            &format!("{cluster}/web"),
            &json!({"conditions": [applied]}),
        )
        .await
    };
    report(1).await?;

    let tools = async {
        ensure!(argo.finalize(hub).await?["metadata"]["finalizers"] == json!(["example.com/test"]));
        ensure!(flux.finalize(hub).await?["spec"]["suspend"] == true);
        ensure!(
            vela.finalize(hub).await?["metadata"]["finalizers"]
                == json!(["app.oam.dev/orphan-resource"])
        );
        let is_told = || async {
            let now = work.find(hub).await?.unwrap_or_default();
            ensure!(now["spec"]["deleteOption"]["propagationPolicy"] == "Orphan");
            Ok(now)
        };
        let told = eventually("the option", is_told).await?;
        ensure!(
            told["metadata"]["deletionTimestamp"].is_null(),
            "deleted before its agent knew"
        );
        report(2).await?;
        work.finalize(hub).await
    };
    let drain = hub.fleet(format!("detach {cluster} --drain --keep-workloads -y"));
    tokio::try_join!(drain.ok(), tools)?;
    hub.gone(kinds::SECRET, &secret(&cluster)).await
}

#[tokio::test]
async fn with_one_user_that_must_stay_it_deletes_nothing_and_says_what_to_edit() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (cluster, other) = tokio::try_join!(add_cluster(hub), add_cluster(hub))?;
    let mut from_git = kustomization(&cluster, &cluster);
    from_git["metadata"]["labels"] = json!({"kustomize.toolkit.fluxcd.io/name": "apps"});
    let mut objects = Vec::new();
    for object in [
        application(ARGOCD, &cluster),
        from_git,
        fixtures::application("default", &cluster, &[&cluster, &other]),
        fixtures::application("default", &other, &[&cluster]),
        tracker(&other, &other),
    ] {
        objects.push(Stored::create(hub, &object).await?);
    }
    let (set, generated) = add_set(hub, ARGOCD, &cluster).await?;
    let list = json!({"list": {"elements": [{"name": cluster, "server": server_of(&cluster)}]}});
    set.patch(hub, &json!({"spec": {"generators": [list]}}))
        .await?;

    (hub.fleet(format!("detach {cluster} --drain -y"))
        .fails("may not delete 4")
        .await?)
        .stderr_has("Kustomization apps would bring it back")?
        .stderr_has("unless you first set its spec.suspend")?
        .stderr_has(&format!("still has resources on \"{other}\""))?
        .stderr_has(&format!("also deploys to \"{other}\""))?
        .stderr_has(&format!("{} may generate it", set.name()))?;
    for object in objects.iter().chain([&generated]) {
        object.is_untouched(hub).await?;
    }
    Ok(())
}

#[tokio::test]
async fn when_a_tool_does_not_finish_the_cluster_stays_and_the_way_out_works() -> Result<()> {
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let stuck = Stored::create(hub, &application(ARGOCD, &cluster)).await?;
    let way_out = format!("detach {cluster} --drain --keep-workloads");
    // On a busy machine the time may run out before the deletion.
    let gives_up = || {
        hub.fleet(format!("detach {cluster} --drain -y --timeout 3s"))
            .fails(stuck.name())
    };
    eventually("the drain to give up", gives_up)
        .await?
        .stderr_has(&way_out)?;
    hub.get(kinds::SECRET, &secret(&cluster)).await?;
    hub.fleet(format!("{way_out} -y"))
        .ok()
        .await?
        .stderr_has("began before this drain")?;
    hub.gone(kinds::SECRET, &secret(&cluster)).await
}

#[tokio::test]
async fn a_user_that_moves_to_another_cluster_just_before_its_deletion_stays() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (cluster, other) = tokio::try_join!(add_cluster(hub), add_cluster(hub))?;
    let moving = Stored::create(hub, &application(ARGOCD, &cluster)).await?;
    let proxy = Proxy::start(hub)?;
    let mut writes = proxy.hold_writes();
    let interfere = async {
        while let Some(write) = writes.recv().await {
            if write.request.method == http::Method::DELETE {
                moving
                    .patch(hub, &json!({"spec": {"destination": {"name": other}}}))
                    .await?;
            }
            write.release().await;
        }
        anyhow::Ok(())
    };
    let drain = proxy.admin().fleet(format!("detach {cluster} --drain -y"));
    tokio::select! {
        failed = drain.fails("has changed since the plan") => failed.map(drop)?,
        ended = interfere => ended?,
    }
    let now = moving.find(hub).await?.unwrap_or_default();
    ensure!(
        now["spec"]["destination"]["name"] == other
            && now["metadata"]["deletionTimestamp"].is_null()
    );
    Ok(())
}

#[tokio::test]
async fn killed_after_any_write_it_runs_again_and_spares_other_clusters() -> Result<()> {
    let World { hub, .. } = world().await?;
    let other = add_cluster(hub).await?;
    let bystanders = [
        add_set(hub, ARGOCD, &other).await?.1,
        add_kustomization(hub, &other, &[]).await?,
    ];
    for flags in ["", "--keep-workloads"] {
        for writes in 1.. {
            let cluster = add_cluster(hub).await?;
            let (_, generated) = add_set(hub, ARGOCD, &cluster).await?;
            let base = add_kustomization(hub, &cluster, &[]).await?;
            let dependent = add_kustomization(hub, &cluster, &[&base]).await?;
            let words = format!("detach {cluster} --drain -y --ignore-not-found {flags}");
            let proxy = Proxy::start(hub)?;
            proxy.cut_after_writes(writes);
            let drains = async {
                let first = proxy.admin().fleet(&words).spawn()?;
                let has_ended = || async {
                    ensure!(proxy.is_refusing() || first.status().is_some());
                    Ok(())
                };
                eventually("the cut", has_ended).await?;
                first.kill();
                hub.fleet(&words).ok().await
            };
            let tools = async {
                if flags.is_empty() {
                    generated.finalize(hub).await?;
                }
                for object in [&dependent, &base] {
                    let is_suspended = object.finalize(hub).await?["spec"]["suspend"] == true;
                    ensure!(is_suspended != flags.is_empty());
                }
                Ok(())
            };
            tokio::try_join!(drains, tools)?;
            ensure!(generated.find(hub).await?.is_none());
            hub.gone(kinds::SECRET, &secret(&cluster)).await?;
            if !proxy.is_refusing() {
                ensure!(writes > 5, "only {writes} writes were seen");
                break;
            }
        }
    }
    for bystander in &bystanders {
        bystander.is_untouched(hub).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_second_secret_for_the_server_keeps_its_applications() -> Result<()> {
    let World { hub, .. } = world().await?;
    let (own, twin) = tokio::try_join!(add_guarded(hub), add_guarded(hub))?;
    let server = json!({"data": {"server": fleet_tests::base64(server_of(&own))}});
    hub.patch(kinds::SECRET, &format!("{GUARDED}/cluster-{twin}"), &server)
        .await?;
    let (_, generated) = add_set(hub, GUARDED, &own).await?;
    let drain = hub.fleet(format!("detach {GUARDED}/cluster-{own} --drain -y"));
    drain
        .fails(&format!("cluster-{twin} has its destination too"))
        .await?;
    generated.is_untouched(hub).await
}

#[tokio::test]
async fn a_protection_stops_it_and_it_says_what_it_has_deleted() -> Result<()> {
    let World { hub, .. } = world().await?;
    let cluster = add_cluster(hub).await?;
    let base = add_kustomization(hub, &cluster, &[]).await?;
    let dependent = add_kustomization(hub, &cluster, &[&base]).await?;
    let protect = async {
        dependent.terminating(hub).await?;
        hub.fleet(format!("protect {cluster}")).ok().await
    };
    let drain = hub.fleet(format!("detach {cluster} --drain -y"));
    let (stopped, _) = tokio::try_join!(drain.fails("is protected"), protect)?;
    stopped.stderr_has(&format!(
        "the drain deleted Kustomization.kustomize.toolkit.fluxcd.io {FLUX}/{}",
        dependent.name()
    ))?;
    ensure!(
        !hub.get(kinds::SECRET, &secret(&cluster)).await?["metadata"]["annotations"]
            .to_string()
            .contains("draining")
    );
    base.is_untouched(hub).await
}
