//! A large source is proved current instead of listed, with the same promise.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_tests::control_plane::Peer;
use fleet_tests::fixtures::application;
use fleet_tests::proxy::Action;
use fleet_tests::{ControlPlane, Pod, Proxy, crds, eventually, kinds};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::freshness::{lists_applications, race};
use crate::hubs::{Hub, UNKNOWN, bookmarking_hub, denied, metric_becomes, own_hub, secret};
use crate::sources::packed_tracker;

const APPLICATIONS: &str = "/apis/core.oam.dev/v1beta1/applications";

/// A webhook for which one Application makes a large hub.
async fn proving_webhook(hub: &ControlPlane, proxy: &Proxy) -> Result<Pod> {
    hub.create(&application("default", "standing", &["elsewhere"]))
        .await?;
    let webhook = hub
        .webhook()
        .through(proxy)
        .env("FLEET_USAGE_LIST_LIMIT", "0");
    webhook.start().await
}

async fn saw_proofs(webhook: &Pod, outcome: &str) -> Result<()> {
    let count = webhook
        .metric("fleet_usage_proofs_total", &[outcome])
        .await?;
    println!("{count} proofs with {outcome}");
    ensure!(count > 0.0, "no proof has {outcome}");
    Ok(())
}

/// [`race`], and how its rounds were decided. All those in one pass share its proof or its list.
async fn race_on(hub: &ControlPlane, webhook: &Pod) -> Result<()> {
    let counts = async || {
        tokio::try_join!(
            webhook.metric("fleet_usage_pass_duration_seconds_count", &[]),
            webhook.metric("fleet_usage_proofs_total", &["proved"]),
        )
    };
    let before = counts().await?;
    race(hub).await?;
    let after = counts().await?;
    let (passes, proved) = (after.0 - before.0, after.1 - before.1);
    println!("they took {passes} passes, {proved} of them by proof");
    Ok(())
}

/// Leaves the webhook's index as its first list found the hub. A proof's short watch passes.
fn stall_standing_watches(proxy: &Proxy) {
    proxy.intercept(|request| {
        let is_standing = request.is_watch() && request.query.contains("timeoutSeconds=60");
        if is_standing && request.path.contains("core.oam.dev") {
            Action::Hang
        } else {
            Action::Forward
        }
    });
}

/// A busy machine may miss a proof, so it asks until one comes.
async fn is_freed_without_a_list(hub: &ControlPlane, proxy: &Proxy, name: &str) -> Result<()> {
    eventually("a detach without a list", || async {
        proxy.forget();
        hub.try_detach(name).await?.success()?;
        ensure!(
            !proxy.requests().iter().any(lists_applications),
            "it listed them"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_small_hub_is_listed_and_a_large_one_is_not() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = hub.webhook().through(&proxy).start().await?;
    let (_used, name) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    proxy.forget();
    hub.try_detach(&name).await?.success()?;
    ensure!(proxy.requests().iter().any(lists_applications));

    let large = Vec::from_iter((0..18).map(|index| {
        let mut large = application("default", &format!("large-{index}"), &["elsewhere"]);
        large["spec"]["components"][0]["properties"]["image"] = json!("x".repeat(1_000_000));
        large
    }));
    let created = stream::iter(&large).then(|large| hub.create(large));
    created.try_for_each(async |_| Ok(())).await?;
    metric_becomes(&webhook, "fleet_usage_objects", &[], 19.0).await?;
    hub.add_cluster().await?;
    is_freed_without_a_list(&hub, &proxy, &name).await
}

#[tokio::test]
async fn no_race_is_lost() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = proving_webhook(&hub, &proxy).await?;
    race_on(&hub, &webhook).await?;
    is_freed_without_a_list(&hub, &proxy, &hub.add_cluster().await?).await?;
    saw_proofs(&webhook, "proved").await
}

#[tokio::test]
async fn no_race_is_lost_while_the_index_is_stalled() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let proxy = Proxy::start(&hub)?;
    stall_standing_watches(&proxy);
    let webhook = proving_webhook(&hub, &proxy).await?;
    let moved_to = hub.add_cluster().await?;
    let moved = json!({"spec": application("", "", &[&moved_to])["spec"]});
    hub.patch(kinds::APPLICATION, "default/standing", &moved)
        .await?;
    denied(hub.try_detach(&moved_to).await?, 403, "default/standing")?;

    race_on(&hub, &webhook).await?;
    hub.delete(kinds::APPLICATION, "default/standing").await?;
    is_freed_without_a_list(&hub, &proxy, &moved_to).await?;
    saw_proofs(&webhook, "proved").await
}

#[tokio::test]
async fn no_race_is_lost_while_every_watch_is_held_back() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = proving_webhook(&hub, &proxy).await?;
    proxy.hold_watches();
    race_on(&hub, &webhook).await?;
    hub.delete(kinds::SECRET, &secret(&hub.add_cluster().await?))
        .await?;
    saw_proofs(&webhook, "missed").await
}

#[tokio::test]
async fn no_race_is_lost_when_the_watches_go_to_an_api_server_that_lags() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let (peer, proxy) = (Peer::of(&hub).await?, Proxy::start(&hub)?);
    peer.crd_served(crds::APPLICATIONS).await?;
    proxy.route(
        APPLICATIONS,
        &peer.with_server(&format!("{}{APPLICATIONS}", peer.server()))?,
    );
    let webhook = proving_webhook(&hub, &proxy).await?;
    // Longer than the wait for a bookmark, so that one comes before the Application does.
    peer.lag_by(Duration::from_millis(2200));
    race_on(&hub, &webhook).await?;
    hub.delete(kinds::SECRET, &secret(&hub.add_cluster().await?))
        .await?;
    saw_proofs(&webhook, "outcome").await
}

#[tokio::test]
async fn an_unreadable_object_is_not_proved_harmless() -> Result<()> {
    let hub = bookmarking_hub().await?;
    hub.install_crds(&[crds::RESOURCE_TRACKERS]).await?;
    hub.create(&packed_tracker("damaged", "gzip", b"junk"))
        .await?;
    let proxy = Proxy::start(&hub)?;
    stall_standing_watches(&proxy);
    let webhook = proving_webhook(&hub, &proxy).await?;
    let name = hub.add_cluster().await?;
    let reply = hub.try_detach(&name).await;
    hub.delete(kinds::RESOURCE_TRACKER, "damaged").await?;

    let message = denied(reply?, 503, UNKNOWN)?.message();
    ensure!(message.contains("ResourceTracker damaged"), message);
    is_freed_without_a_list(&hub, &proxy, &name).await?;
    saw_proofs(&webhook, "proved").await
}

#[tokio::test]
async fn a_hub_that_sends_no_bookmark_is_listed() -> Result<()> {
    let hub = own_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let webhook = proving_webhook(&hub, &proxy).await?;
    hub.delete(kinds::SECRET, &secret(&hub.add_cluster().await?))
        .await?;
    saw_proofs(&webhook, "missed").await
}

/// After a restore, a watch from the old version misses what the new history has up to there.
#[tokio::test]
async fn an_index_from_before_a_restore_of_etcd_proves_nothing() -> Result<()> {
    let hub = bookmarking_hub().await?;
    let (proxy, version) = (Proxy::start(&hub)?, Arc::new(OnceLock::<Value>::new()));
    let latest = Arc::clone(&version);
    // The API server restarts again and again, and has no change to tell of.
    proxy.intercept(move |request| {
        if !(request.is_watch()
            && request.path == APPLICATIONS
            && request.query.contains("timeoutSeconds=60"))
        {
            return Action::Forward;
        }
        let metadata = json!({"resourceVersion": latest.get()});
        Action::Reply(json!({"type": "BOOKMARK", "object": {"metadata": metadata}}))
    });
    let _webhook = proving_webhook(&hub, &proxy).await?;
    let (used, unused) = (hub.add_used_cluster().await?, hub.add_cluster().await?);
    let mut missed = hub
        .get(kinds::APPLICATION, &format!("default/{used}"))
        .await?;
    version.get_or_init(|| missed["metadata"]["resourceVersion"].take());
    proxy.forget();
    eventually("the webhook to watch twice more", || async {
        let watches = proxy.requests().into_iter();
        ensure!(
            watches
                .filter(|it| it.is_watch() && it.path == APPLICATIONS)
                .count()
                >= 2
        );
        Ok(())
    })
    .await?;
    denied(hub.try_detach(&used).await?, 403, "is in use")?;
    hub.becomes_detachable(&unused).await
}
