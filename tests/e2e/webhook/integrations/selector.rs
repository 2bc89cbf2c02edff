//! The selector rule, on Argo CD's own Secrets and on clusters that are published to it.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::application;
use fleet_tests::fixtures::argocd::{APPLICATION, APPLICATION_SET, application_set, generated};
use fleet_tests::{eventually, kinds};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{GUARDED, Integrated, Known, LEAVE, PUBLISHED, attempt, data, integrated, labels};
use crate::hubs::{denied, secret};

const DELETES: &str = "with the workloads";

fn leaving(sets: &str) -> Value {
    json!({"metadata": {"labels": {"env": null}, "annotations": {LEAVE: sets}}})
}

#[tokio::test]
async fn an_edit_that_ends_a_match_must_newly_name_the_set() -> Result<()> {
    let Integrated { hub, webhook, .. } = integrated().await?;
    let (own, ours) = tokio::try_join!(Known::own(hub, GUARDED), Known::published(hub))?;
    for (cluster, edited) in [
        (&own, own.secret.clone()),
        (&ours, secret(&ours.name)),
        (&ours, ours.secret.clone()),
    ] {
        let set = format!("{}/{}", cluster.namespace, cluster.name);
        if hub.find(APPLICATION_SET, &set).await?.is_none() {
            attempt(hub, &edited, labels(json!({"env": null})))
                .await?
                .success()?;
            cluster.select(hub).await?;
        }
        let message = denied(
            attempt(hub, &edited, labels(json!({"env": "dev"}))).await?,
            403,
            DELETES,
        )?
        .message();
        ensure!(
            message.contains(&format!("{LEAVE}={set}"))
                && message.contains("preserveResourcesOnDeletion"),
            message
        );
        attempt(hub, &edited, labels(json!({"team": "a"})))
            .await?
            .success()?;
        denied(
            attempt(hub, &edited, leaving("argocd/another")).await?,
            403,
            DELETES,
        )?;
        attempt(hub, &edited, leaving(&format!("argocd/another,{set}")))
            .await?
            .success()?;
    }

    let set = format!("{GUARDED}/{}", own.name);
    hub.patch(
        kinds::SECRET,
        &own.secret,
        &json!({"metadata": {"annotations": {LEAVE: set}}}),
    )
    .await?;
    denied(
        attempt(hub, &own.secret, leaving(&set)).await?,
        403,
        DELETES,
    )?;
    ensure!(
        webhook
            .metric("fleet_admission_reviews_total", &[r#"rule="selector""#])
            .await?
            >= 7.0
    );
    Ok(())
}

#[tokio::test]
async fn a_new_name_deletes_what_a_set_named_after_the_old_but_a_new_server_does_not() -> Result<()>
{
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, GUARDED).await?;
    cluster.select(hub).await?;
    denied(
        attempt(hub, &cluster.secret, data("name", "renamed")).await?,
        403,
        DELETES,
    )?;
    attempt(
        hub,
        &cluster.secret,
        data("server", "https://moved.invalid"),
    )
    .await?
    .success()
    .map(drop)
}

#[tokio::test]
async fn a_nested_negative_expression_counts_until_the_set_preserves_its_workloads() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, GUARDED).await?;
    let set = cluster.select(hub).await?;
    let selector = json!({"matchExpressions": [{"key": cluster.name, "operator": "DoesNotExist"}]});
    let list = json!({"list": {"elements": [{"app": "web"}]}});
    let inner = json!({"matrix": {"generators": [list, {"clusters": {"selector": selector}}]}});
    let nested = json!({"spec": {"generators": [{"merge": {"mergeKeys": ["app"], "generators": [inner, list]}}]}});
    hub.patch(APPLICATION_SET, &set, &nested).await?;
    let adding = || attempt(hub, &cluster.secret, labels(json!({&cluster.name: "x"})));
    denied(adding().await?, 403, DELETES)?;

    let preserving = json!({"spec": {"syncPolicy": {"preserveResourcesOnDeletion": true}}});
    hub.patch(APPLICATION_SET, &set, &preserving).await?;
    denied(adding().await?, 403, DELETES)?;
    let application = format!("{set}-{}", cluster.name);
    hub.patch(
        APPLICATION,
        &application,
        &json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    adding().await?.success().map(drop)
}

#[tokio::test]
async fn labels_shows_what_it_leaves_and_enters_and_force_lets_the_copy_follow() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::published(hub).await?;
    let (name, next) = (&cluster.name, format!("{}-next", cluster.name));
    let set = cluster.select(hub).await?;
    hub.create(&application_set(PUBLISHED, &next, json!({"env": next})))
        .await?;
    for env in [name, &next] {
        let mut selecting = application("default", env, &[]);
        selecting["spec"]["policies"][0]["properties"] =
            json!({"clusterLabelSelector": {"env": env}});
        hub.create(&selecting).await?;
    }

    let relabel = |flags: &str| hub.fleet(format!("labels add {name} env={next} {flags}"));
    for flags in ["", "--dry-run=client", "--dry-run=server"] {
        (relabel(flags).fails(DELETES).await?)
            .stderr_has(&format!("leaves ApplicationSet {set}\n"))?
            .stderr_has(&format!("enters ApplicationSet {PUBLISHED}/{next}\n"))?
            .stderr_has(&format!("leaves KubeVela Application default/{name}\n"))?
            .stderr_has(&format!("enters KubeVela Application default/{next}\n"))?;
    }
    relabel("--force --dry-run=server").ok().await?;
    let env_of = async |secret: &str| {
        anyhow::Ok(hub.get(kinds::SECRET, secret).await?["metadata"]["labels"]["env"].clone())
    };
    ensure!(env_of(&secret(name)).await? == **name);

    // What a run that was cut off left behind does not stop the next.
    hub.patch(
        kinds::SECRET,
        &secret(name),
        &json!({"metadata": {"annotations": {LEAVE: set}}}),
    )
    .await?;
    relabel("--force")
        .ok()
        .await?
        .stderr_has("Argo CD deletes")?;
    eventually("the copy to follow", || async {
        ensure!(env_of(&cluster.secret).await? == next);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_leaves_a_kubevela_application_only_by_force() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let name = Known::published(hub).await?.name;
    let lose = async |label: &str| attempt(hub, &secret(&name), labels(json!({label: null}))).await;
    let mut placed = application("default", &name, &[]);
    placed["spec"]["policies"][0]["properties"] = json!({"clusterLabelSelector": {"env": name}});
    hub.create(&placed).await?;
    lose("env").await?.success()?;

    let status = json!({"services": [{"name": "web", "cluster": name, "healthy": true}]});
    hub.patch_status(kinds::APPLICATION, &format!("default/{name}"), &status)
        .await?;
    let harm = format!("remove the workloads of Application default/{name}");
    denied(lose("env").await?, 403, &harm)?;
    lose("flux").await?.success()?;
    let relabel = |flags| hub.fleet(format!("label {name} env=prd {flags}"));
    relabel("--dry-run").fails(&harm).await?;
    relabel("--force")
        .ok()
        .await?
        .stderr_has("KubeVela removes")?;
    Ok(())
}

#[tokio::test]
async fn an_application_that_is_made_for_a_cluster_and_sent_to_the_hub_counts() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let (own, ours) = tokio::try_join!(Known::own(hub, GUARDED), Known::published(hub))?;
    for (cluster, edited) in [(&own, own.secret.clone()), (&ours, secret(&ours.name))] {
        let (server, selector) = (
            "https://kubernetes.default.svc",
            json!({"env": cluster.name}),
        );
        let mut set = application_set(cluster.namespace, &cluster.name, selector);
        set["spec"]["template"]["spec"]["destination"]["server"] = json!(server);
        hub.create(&generated(&hub.create(&set).await?, &cluster.name, server))
            .await?;
        denied(
            attempt(hub, &edited, labels(json!({"env": null}))).await?,
            403,
            DELETES,
        )?;
        denied(attempt(hub, &edited, Value::Null).await?, 403, "is in use")?;
        attempt(hub, &edited, labels(json!({"a": "b"})))
            .await?
            .success()?;
    }
    let unpublish = labels(json!({"argocd": null}));
    let unpublished = attempt(hub, &secret(&ours.name), unpublish).await?;
    denied(unpublished, 403, "is in use")?;
    let fleet = |verb| hub.fleet(format!("{verb} {}", ours.name));
    fleet("detach --dry-run=client").fails("is in use").await?;
    let described = fleet("describe").ok().await?.stdout;
    ensure!(described.contains("of ApplicationSet"), described);
    Ok(())
}

#[tokio::test]
async fn the_controller_cannot_take_workloads_away_for_an_edit_that_nobody_judged() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::new(PUBLISHED, "cluster-");
    let set = cluster.select(hub).await?;
    // As after a restore, or an import that a detach overtook: in use, and without its cluster.
    let mut copy = cluster.manifest(hub)?;
    copy["metadata"]["labels"]["kubectl-fleet.dev/copy-of"] = json!(cluster.name);
    hub.create(&copy).await?;
    let controller = hub
        .service_account("kubectl-fleet-system", "fleet-controllers")
        .await?;
    let write = |patch| attempt(&controller, &cluster.secret, patch);
    denied(write(Value::Null).await?, 403, "is in use")?;
    denied(write(labels(json!({"env": null}))).await?, 403, DELETES)?;
    write(leaving(&set)).await?.success()?;
    write(data("server", "https://moved.invalid"))
        .await?
        .success()
        .map(drop)
}

#[tokio::test]
async fn a_leave_lifts_the_rule_for_one_write_to_the_copy() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::published(hub).await?;
    let name = &cluster.name;
    cluster.select(hub).await?;
    let relabel = async |env: &str| {
        hub.fleet(format!("label {name} env={env} --force"))
            .ok()
            .await?;
        eventually("the copy to follow", || async {
            let copy = hub.get(kinds::SECRET, &cluster.secret).await?;
            ensure!(copy["metadata"]["labels"]["env"] == env);
            Ok(())
        })
        .await
    };
    relabel("dev").await?;
    relabel(name).await?;
    let controller = hub
        .service_account("kubectl-fleet-system", "fleet-controllers")
        .await?;
    let unjudged = attempt(&controller, &cluster.secret, labels(json!({"env": null})));
    denied(
        unjudged.await?,
        403,
        &format!("the Secret of cluster \"{name}\""),
    )?;
    relabel("dev").await
}

#[tokio::test]
async fn a_spent_leave_does_not_come_back_with_that_of_another_set() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::published(hub).await?;
    let (name, set) = (&cluster.name, cluster.select(hub).await?);
    let spent = format!("{set},2001-01-01T00:00:00Z");
    let annotations = json!({"metadata": {"annotations": {LEAVE: spent}}});
    hub.patch(kinds::SECRET, &secret(name), &annotations)
        .await?;
    eventually("the copy to follow", || async {
        let copy = hub.get(kinds::SECRET, &cluster.secret).await?;
        ensure!(copy["metadata"]["annotations"][LEAVE] == spent);
        Ok(())
    })
    .await?;
    let controller = hub
        .service_account("kubectl-fleet-system", "fleet-controllers")
        .await?;
    let write = |leave: String| attempt(&controller, &cluster.secret, leaving(&leave));
    let later = "2002-01-01T00:00:00Z";
    let of_another = write(format!("argocd/other,{later},{spent}")).await?;
    denied(of_another, 403, DELETES)?;
    write(format!("{set},{later}")).await?.success().map(drop)
}

#[tokio::test]
async fn forcing_a_new_address_does_not_lift_the_selector_rule() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::published(hub).await?;
    let set = cluster.select(hub).await?;
    let until = Timestamp::now() + SignedDuration::from_mins(4);
    let mut moved = data("endpoint", "https://moved.invalid");
    moved["metadata"] = json!({
        "labels": {"env": "dev"},
        "annotations": {"kubectl-fleet.dev/force-detach-until": format!("{until:.0}")},
    });
    let source = secret(&cluster.name);
    denied(attempt(hub, &source, moved.clone()).await?, 403, DELETES)?;
    moved["metadata"]["annotations"][LEAVE] = json!(set);
    attempt(hub, &source, moved).await?.success().map(drop)
}

#[tokio::test]
async fn join_and_label_say_what_will_deploy_and_who_gets_a_copy() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let name = fleet_tests::unique("new");
    hub.create(&application_set(PUBLISHED, &name, json!({"env": name})))
        .await?;
    let copy = format!("a copy for argocd in {PUBLISHED}, with the hub's own credential\n");
    // The sets of other tests may select it too.
    let set = format!("ApplicationSet {PUBLISHED}/{name}");
    let member = hub.with_server(&fleet_tests::net::dead_url()?)?;
    let join = |words: &str| {
        hub.fleet(format!(
            "join {member} --name {name} --no-verify --labels env={name}{words}"
        ))
    };
    let rehearsed = join(",argocd=yes --dry-run").ok().await?;
    rehearsed
        .stderr_has(&format!("{name}: gets {copy}"))?
        .stderr_has(&set)?;
    join("").ok().await?.lacks(&copy)?.lacks(&set)?;

    let label = |words: &str| hub.fleet(format!("label {name} {words}")).ok();
    let published = label("argocd=yes").await?;
    published
        .stderr_has(&format!("{name}: gets {copy}"))?
        .stderr_has(&set)?;
    label("other=1").await?.lacks(&copy)?;
    label("argocd-")
        .await?
        .stderr_has(&format!("{name}: loses {copy}"))?;
    Ok(())
}
