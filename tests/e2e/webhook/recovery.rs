//! After each kind of trouble the webhook recovers by itself, and never says yes in between.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::application;
use fleet_tests::proxy::Action;
use fleet_tests::{Kubeconfig, Pod, Proxy, eventually, kinds};
use serde_json::json;

use crate::hubs::{Hub, UNKNOWN, denied, metric_becomes, own_hub, secret};

const APPLICATIONS: &[&str] = &["applications.core.oam.dev"];

/// Asks to detach a cluster in use over and over while `trouble` runs, and fails on any yes.
async fn never_yes(
    hub: &Kubeconfig,
    used: &str,
    trouble: impl Future<Output = Result<()>>,
) -> Result<()> {
    let yes = eventually("nothing", || async {
        hub.try_detach(used).await?.success()
    });
    tokio::select! {
        outcome = trouble => outcome,
        Ok(_) = yes => anyhow::bail!("a cluster in use was let go"),
    }
}

async fn is_watching(webhook: &Pod, applications: f64) -> Result<()> {
    metric_becomes(webhook, "fleet_usage_objects", APPLICATIONS, applications).await?;
    metric_becomes(webhook, "fleet_usage_watch_up", APPLICATIONS, 1.0).await
}

#[tokio::test]
async fn it_recovers_from_an_api_server_restart() -> Result<()> {
    let hub = own_hub().await?;
    let webhook = hub.webhook().start().await?;
    let (used, unused) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    never_yes(&hub, &used, async {
        hub.restart().await?;
        let later = hub.add_used_cluster().await?;
        ensure!(hub.try_detach(&later).await?.success().is_err());
        is_watching(&webhook, 2.0).await
    })
    .await?;
    hub.becomes_detachable(&unused).await
}

#[tokio::test]
async fn it_recovers_when_the_history_it_missed_has_been_compacted() -> Result<()> {
    let hub = own_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = hub.webhook().through(&proxy).start().await?;
    let (freed, taken) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    is_watching(&webhook, 1.0).await?;

    // The webhook lists again, and then cannot watch from there until that version is compacted away.
    let (release, held) = std::sync::mpsc::channel::<()>();
    let (arrive, mut arrived) = tokio::sync::mpsc::unbounded_channel();
    let held = std::sync::Mutex::new(held);
    proxy.intercept(move |request| {
        if request.is_watch() && request.path.ends_with("/applications") && arrive.send(()).is_ok()
        {
            tokio::task::block_in_place(|| drop(held.lock().map(|held| held.recv())));
        }
        Action::Forward
    });
    proxy.disconnect();
    arrived.recv().await;
    hub.delete(kinds::APPLICATION, &format!("default/{freed}"))
        .await?;
    for name in ["one", "two"] {
        hub.create(&application("default", name, &[&taken])).await?;
    }
    hub.compact().await?;
    proxy.forget();

    never_yes(&hub, &taken, async {
        drop(release);
        is_watching(&webhook, 2.0).await
    })
    .await?;
    let listed_again = proxy
        .requests()
        .iter()
        .any(|request| request.path.ends_with("/applications") && request.query == "limit=250");
    ensure!(
        listed_again,
        "the watch resumed, so nothing had been compacted"
    );
    hub.delete(kinds::SECRET, &secret(&freed)).await
}

#[tokio::test]
async fn without_its_rights_it_refuses_detaches_but_not_joins_and_force_still_works() -> Result<()>
{
    let hub = own_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = hub.webhook().through(&proxy).start().await?;
    let (used, unused) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    never_yes(&hub, &used, async {
        let mut role = hub.get(kinds::CLUSTER_ROLE, "fleet-webhook").await?;
        role["rules"][0]["verbs"] = json!(["get"]);
        hub.replace(&role).await?;
        let unknown = || async { denied(hub.try_detach(&unused).await?, 503, UNKNOWN) };
        let message = eventually("the rights to go", unknown).await?.message();
        ensure!(
            message.contains("cannot read applications.core.oam.dev")
                && message.contains("forbidden"),
            message
        );

        // An open watch outlives its rights.
        proxy.disconnect();
        metric_becomes(&webhook, "fleet_usage_watch_up", APPLICATIONS, 0.0).await?;
        webhook.admin("/readyz").await?.success()?;
        let joined = hub.add_cluster().await?;
        hub.fleet(format!("detach {joined}")).fails(UNKNOWN).await?;
        hub.fleet(format!("detach {joined} --force")).ok().await?;

        hub.apply_manifests().await?;
        is_watching(&webhook, 1.0).await
    })
    .await?;
    hub.becomes_detachable(&unused).await
}

#[tokio::test]
async fn it_is_alive_but_not_ready_until_it_can_answer() -> Result<()> {
    let hub = own_hub().await?;
    let proxy = Proxy::start(&hub)?;
    proxy.refuse();
    let webhook = hub.webhook().through(&proxy).spawn().await?;
    webhook.logged("failed; retrying").await?;
    webhook
        .until("the admin port", || async {
            webhook.admin("/healthz").await?.success()
        })
        .await?;
    assert_eq!(webhook.admin("/readyz").await?.status, 503);
    proxy.restore();
    webhook.ready().await
}
