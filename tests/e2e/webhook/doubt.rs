//! A cache that is down or outdated decides nothing, for or against.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{REGISTRY, application, cluster_secret};
use fleet_tests::proxy::{Action, Seen};
use fleet_tests::{Proxy, crds, eventually, kinds, unique};
use serde_json::json;

use crate::hubs::{Hub, UNKNOWN, denied, metric_becomes, own_hub, refused};
use crate::in_use::managed_cluster;
use crate::sources::packed_tracker;

fn answer(proxy: &Proxy, matches: fn(&Seen) -> bool, code: u16) {
    proxy.intercept(move |request| {
        if matches(request) {
            Action::Fail(code, "not now".into())
        } else {
            Action::Forward
        }
    });
}

/// The reads that fill the mirror of Applications, and not those of a verdict.
fn fills_a_mirror(request: &Seen) -> bool {
    let is_whole = !format!("{:?}", request.headers.get("accept")).contains("Metadata");
    request.path.ends_with("/applications") && is_whole
}

#[tokio::test]
async fn a_stray_404_and_a_mirror_that_is_down_decide_nothing() -> Result<()> {
    let hub = own_hub().await?;
    let added = [crds::RESOURCE_TRACKERS, crds::MANAGED_CLUSTERS];
    hub.install_crds(&added).await?;
    let proxy = Proxy::start(&hub)?;
    answer(&proxy, fills_a_mirror, 500);
    let webhook = hub.webhook().through(&proxy).start().await?;
    let checks = async {
        let (name, managed) = (hub.add_cluster().await?, unique("managed"));
        let resources = json!([{"cluster": name}]).to_string();
        let mut tracker =
            packed_tracker(&name, "zstd", &zstd::encode_all(resources.as_bytes(), 1)?);
        tracker["metadata"]["labels"] =
            json!({"app.oam.dev/name": "addon-a", "app.oam.dev/namespace": REGISTRY});
        let mut addon = application(REGISTRY, "addon-a", &[]);
        addon["metadata"]["labels"] = json!({"addons.oam.dev/name": "a"});
        for object in [
            tracker,
            addon,
            managed_cluster(&managed),
            application("default", "web", &[&managed]),
        ] {
            hub.create(&object).await?;
        }
        metric_becomes(&webhook, "fleet_usage_objects", &["resourcetrackers"], 1.0).await?;
        hub.try_detach(&name).await?.success()?;
        refused(
            hub.create(&cluster_secret(&managed, &hub)?).await,
            "would hide",
        )?;

        // As from one of several API servers, which has not heard of the CRD.
        answer(&proxy, |it| it.path.ends_with("/applications"), 404);
        denied(hub.try_detach(&name).await?, 503, UNKNOWN).map(drop)
    };
    let outcome = checks.await;
    hub.delete(kinds::VALIDATING, "fleet-webhook").await?;
    hub.delete(kinds::APPLICATION, &format!("{REGISTRY}/addon-a"))
        .await?;
    hub.remove_crds(&[crds::RESOURCE_TRACKERS]).await?;
    let guarded = [crds::MANAGED_CLUSTERS];
    eventually("the hook to go", || hub.remove_crds(&guarded)).await?;
    outcome
}

#[tokio::test]
async fn a_store_that_went_back_in_time_is_read_again() -> Result<()> {
    let hub = own_hub().await?;
    let name = unique("cluster");
    // The first list is from before the restore: a later version, and a user that was then lost.
    let mut lost = application("default", "lost", &[&name]);
    lost["metadata"]["resourceVersion"] = json!("999999999");
    let future = json!({"metadata": {"resourceVersion": "999999999"}, "items": [lost]});
    let proxy = Proxy::start(&hub)?;
    proxy.intercept(
        move |request| match request.path.ends_with("/applications") {
            true if request.is_watch() => Action::Hang,
            true => Action::Reply(future.clone()),
            false => Action::Forward,
        },
    );
    let webhook = hub
        .webhook()
        .through(&proxy)
        .env("FLEET_USAGE_LIST_LIMIT", "0");
    let _webhook = webhook.start().await?;
    hub.create(&cluster_secret(&name, &hub)?).await?;
    let unused = hub.add_cluster().await?;
    denied(hub.try_detach(&name).await?, 403, "default/lost")?;
    eventually("its watch to hang", || async {
        ensure!(
            proxy
                .requests()
                .iter()
                .any(|it| it.query.contains("999999999"))
        );
        Ok(())
    })
    .await?;

    proxy.intercept(|_| Action::Forward);
    hub.try_detach(&unused).await?.success()?;
    hub.try_detach(&name).await?.success().map(drop)
}
