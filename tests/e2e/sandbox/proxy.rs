use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, kinds};
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, WatchEvent, WatchParams};

use crate::{config_map, planes};

#[tokio::test]
async fn a_cut_lets_the_last_write_land_and_nothing_after_it() -> Result<()> {
    let (hub, member) = (&planes().await?.plain, &planes().await?.managed);
    let namespace = hub.new_namespace("cut").await?;
    member.ensure_namespace(&namespace).await?;
    let to_hub = Proxy::start(hub)?;
    let to_member = to_hub.twin(member)?;
    to_hub.cut_after_writes(2);

    to_hub
        .admin()
        .kubectl(format!(
            "create configmap dry -n {namespace} --dry-run=server"
        ))
        .ok()
        .await?;
    to_hub
        .admin()
        .create(&config_map(&namespace, "first"))
        .await?;
    assert!(
        to_member
            .admin()
            .create(&config_map(&namespace, "second"))
            .await
            .is_err()
    );
    assert!(
        to_hub
            .admin()
            .create(&config_map(&namespace, "third"))
            .await
            .is_err()
    );

    assert!(to_hub.is_refusing());
    assert_eq!(to_hub.writes().len(), 2);
    member
        .get(kinds::CONFIG_MAP, &format!("{namespace}/second"))
        .await?;
    to_hub.restore();
    assert_eq!(
        to_hub
            .admin()
            .find(kinds::CONFIG_MAP, &format!("{namespace}/third"))
            .await?,
        None
    );
    Ok(())
}

#[tokio::test]
async fn held_watch_events_arrive_after_the_restore_and_a_refusal_ends_the_watch() -> Result<()> {
    let plane = &planes().await?.plain;
    let namespace = plane.new_namespace("held").await?;
    let proxy = Proxy::start(plane)?;
    let (params, api) = (WatchParams::default().disable_bookmarks(), |client| {
        Api::<ConfigMap>::namespaced(client, &namespace)
    });
    let mut held = api(proxy.admin().client()?)
        .watch(&params, "0")
        .await?
        .boxed();
    let mut direct = api(plane.client()?).watch(&params, "0").await?.boxed();

    proxy.hold_watches();
    plane.create(&config_map(&namespace, "late")).await?;
    direct.try_next().await?;
    proxy
        .admin()
        .get(kinds::CONFIG_MAP, &format!("{namespace}/late"))
        .await?;
    let early = held.next().now_or_never();
    assert!(early.is_none(), "{early:?}");

    proxy.restore();
    assert!(matches!(held.try_next().await?, Some(WatchEvent::Added(_))));
    proxy.refuse();
    assert!(!matches!(held.next().await, Some(Ok(_))));
    Ok(())
}

#[tokio::test]
async fn a_prefix_routes_to_another_server_and_a_rule_answers_in_its_place() -> Result<()> {
    let (root, workspace) = (&planes().await?.plain, &planes().await?.managed);
    let namespace = workspace.new_namespace("routed").await?;
    let proxy = Proxy::start(root)?;
    proxy.route("/clusters/root", root);
    proxy.route("/clusters/root:team", workspace);
    let at = |path: &str| {
        proxy
            .admin()
            .with_server(&format!("{}/clusters/{path}", proxy.url()))
    };

    at("root:team")?
        .kubectl(format!("get namespace {namespace}"))
        .ok()
        .await?;
    assert_eq!(at("root")?.find(kinds::NAMESPACE, &namespace).await?, None);

    proxy.intercept(|seen| {
        if seen.is_write() {
            Action::Fail(403, "not today".into())
        } else {
            Action::Forward
        }
    });
    let error = at("root")?
        .ensure_namespace(&namespace)
        .await
        .err()
        .context("the write passed")?;
    assert_eq!(error.to_string(), "HTTP 403: not today");
    Ok(())
}

#[tokio::test]
async fn a_list_is_repeated_while_the_server_is_busy() -> Result<()> {
    let proxy = Proxy::start(&planes().await?.plain)?;
    let is_first = AtomicBool::new(true);
    proxy.intercept(move |seen| {
        match seen.path.ends_with("/namespaces") && is_first.swap(false, Ordering::Relaxed) {
            true => Action::RetryAfter {
                code: 429,
                seconds: 1,
            },
            false => Action::Forward,
        }
    });
    assert!(!proxy.admin().list(kinds::NAMESPACE, "").await?.is_empty());
    Ok(())
}
