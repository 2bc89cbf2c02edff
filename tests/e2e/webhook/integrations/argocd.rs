//! `guard: argocd`: no write to Argo CD's own Secret costs an Application its cluster.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::argocd::{APPLICATION, SECRET_TYPE, application};
use fleet_tests::{base64, kinds, unique};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{DOOMED, GUARDED, Integrated, Known, attempt, data, integrated, labels};
use crate::hubs::{denied, refused};

#[tokio::test]
async fn each_write_that_strands_an_application_is_refused_and_passes_without_one() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let [by_name, by_server, unused] = [(); 3].map(|()| Known::own(hub, GUARDED));
    let (by_name, by_server, unused) = tokio::try_join!(by_name, by_server, unused)?;
    // Applications may live in any namespace, and Argo CD cuts a server's trailing slash.
    let server = format!("{}/", by_server.server);
    hub.create(&application(
        "default",
        &by_name.name,
        json!({"name": by_name.name}),
    ))
    .await?;
    hub.create(&application(
        GUARDED,
        &by_server.name,
        json!({"server": server}),
    ))
    .await?;

    for (write, harms_name, harms_server) in [
        (Value::Null, true, true),
        (labels(json!({SECRET_TYPE: null})), true, true),
        (labels(json!({SECRET_TYPE: "repository"})), true, true),
        (data("config", "{"), true, true),
        (data("name", &unique("other")), true, false),
        (data("server", "https://other.invalid"), false, true),
        (
            data("config", r#"{"awsAuthConfig":{"clusterName":"renewed"}}"#),
            false,
            false,
        ),
        (
            labels(json!({"argocd.argoproj.io/kubernetes-version": "1.34"})),
            false,
            false,
        ),
        (
            json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "now"}}}),
            false,
            false,
        ),
    ] {
        for (cluster, is_harmed) in [
            (&by_name, harms_name),
            (&by_server, harms_server),
            (&unused, false),
        ] {
            let reply = attempt(hub, &cluster.secret, write.clone()).await?;
            if is_harmed {
                let message =
                    denied(reply, 403, "is in use by 1 object (Application.argoproj.io")?.message();
                ensure!(
                    message.contains("--cascade=false") && !message.contains(hub.token()?),
                    message
                );
            } else {
                ensure!(reply.status == 200, "{write}: {reply}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_second_secret_may_take_over_a_server_but_not_share_a_name() -> Result<()> {
    let Integrated { hub, webhook, .. } = integrated().await?;
    let first = Known::own(hub, GUARDED).await?;
    let key = format!("{GUARDED}/{}", first.name);
    hub.create(&application(
        GUARDED,
        &first.name,
        json!({"name": first.name}),
    ))
    .await?;
    let mut twin = first.manifest(hub)?;
    twin["metadata"]["name"] = json!(unique("twin"));
    let path = format!("/api/v1/namespaces/{GUARDED}/secrets?dryRun=All");
    webhook
        .until("the watch to meet the name", || async {
            denied(
                hub.request(http::Method::POST, &path, &twin).await?,
                403,
                "two clusters of that name",
            )
        })
        .await?;

    twin["data"]["name"] = json!(base64(unique("renamed")));
    hub.create(&twin).await?;
    let by_server = json!({"spec": {"destination": {"name": null, "server": first.server}}});
    hub.patch(APPLICATION, &key, &by_server).await?;
    attempt(hub, &first.secret, Value::Null).await?.success()?;

    // A set would delete the Application that it named after the first, and the workloads with it.
    let set = first.select(hub).await?;
    denied(
        attempt(hub, &first.secret, Value::Null).await?,
        403,
        &format!("of ApplicationSet {set}"),
    )
    .map(drop)
}

#[tokio::test]
async fn only_the_applications_of_that_argo_cd_count() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, GUARDED).await?;
    let mut foreign = application("default", &cluster.name, json!({"name": cluster.name}));
    foreign["status"] = json!({"controllerNamespace": "another"});
    hub.create(&foreign).await?;
    attempt(hub, &cluster.secret, Value::Null)
        .await?
        .success()?;

    let claimed = json!({"status": {"controllerNamespace": GUARDED}});
    hub.patch(APPLICATION, &format!("default/{}", cluster.name), &claimed)
        .await?;
    denied(
        attempt(hub, &cluster.secret, Value::Null).await?,
        403,
        "is in use",
    )
    .map(drop)
}

#[tokio::test]
async fn an_application_created_just_before_the_delete_blocks_it() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let round = |_| async {
        let cluster = Known::own(hub, GUARDED).await?;
        hub.create(&application(
            GUARDED,
            &cluster.name,
            json!({"server": cluster.server}),
        ))
        .await?;
        refused(
            hub.delete(kinds::SECRET, &cluster.secret).await,
            "is in use",
        )
    };
    try_join_all((0..20).map(round)).await.map(drop)
}

#[tokio::test]
async fn the_refusals_own_advice_forces_it_for_whoever_has_the_verb() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, GUARDED).await?;
    hub.create(&application(
        GUARDED,
        &cluster.name,
        json!({"name": cluster.name}),
    ))
    .await?;
    let message = denied(
        attempt(hub, &cluster.secret, Value::Null).await?,
        403,
        "annotate it ",
    )?
    .message();
    let advice = message.split("annotate it ").nth(1);
    let annotate = format!(
        "annotate secret -n {GUARDED} cluster-{} {}",
        cluster.name,
        advice.unwrap_or_default()
    );

    let rights = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "patch"]}]);
    let editor = hub.user(&unique("editor"), &rights).await?;
    editor.kubectl(&annotate).fails("may not force").await?;
    hub.kubectl(&annotate).ok().await?;
    hub.delete(kinds::SECRET, &cluster.secret).await
}

#[tokio::test]
async fn a_terminating_namespace_lets_its_secrets_go() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, DOOMED).await?;
    cluster.select(hub).await?;
    refused(
        hub.delete(kinds::SECRET, &cluster.secret).await,
        "is in use",
    )?;
    hub.delete(kinds::NAMESPACE, DOOMED).await?;
    hub.delete(kinds::SECRET, &cluster.secret).await
}

#[tokio::test]
async fn no_other_secret_there_reaches_the_webhook() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    // The webhook refuses this annotation on whatever it is shown.
    let mut secret = Known::new(GUARDED, "").manifest(hub)?;
    secret["metadata"]["annotations"] = json!({"kubectl-fleet.dev/force-detach-until": "never"});
    refused(hub.create(&secret).await, "RFC 3339")?;
    secret["metadata"]["labels"][SECRET_TYPE] = json!("repository");
    hub.create(&secret).await.map(drop)
}

#[tokio::test]
async fn an_import_can_be_undone_where_the_guard_takes_over() -> Result<()> {
    const COPY_OF: &str = "kubectl-fleet.dev/copy-of";
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::own(hub, GUARDED).await?;
    cluster.select(hub).await?;
    for value in [json!(cluster.name), Value::Null] {
        hub.patch(
            kinds::SECRET,
            &cluster.secret,
            &labels(json!({COPY_OF: value})),
        )
        .await?;
        refused(
            hub.delete(kinds::SECRET, &cluster.secret).await,
            "is in use",
        )?;
    }
    Ok(())
}
