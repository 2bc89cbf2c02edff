//! `rename`, `alias` and `labels`.

use anyhow::Result;
use fleet_tests::{Proxy, fixtures::CREDENTIAL_TYPE, proxy::Action};
use http::Method;
use serde_json::{Value, json};

use crate::world::{ALIAS, LAST_APPLIED, World, keys, registry};

#[tokio::test]
async fn rename_keeps_labels_owners_and_annotations() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let old = registry.store("old", member, |secret| {
        secret["immutable"] = json!(true);
        secret["metadata"]["labels"]["env"] = json!("prod");
        secret["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "1"}]);
        secret["metadata"]["annotations"] = json!({
            ALIAS: "Prod", "team": "a", LAST_APPLIED: "{}",
            "kubectl-fleet.dev/created-by": "someone", "kubectl-fleet.dev/force-detach-until": "2000-01-01T00:00:00Z",
        });
    }).await?;
    registry
        .fleet("rename old new --dry-run=server")
        .ok()
        .await?;
    assert_eq!(registry.names().await?, ["old"]);

    registry.fleet("rename old new").ok().await?;
    assert_eq!(registry.names().await?, ["new"]);
    let new = registry.secret("new").await?;
    for field in [
        "/data",
        "/type",
        "/immutable",
        "/metadata/labels",
        "/metadata/ownerReferences",
    ] {
        assert_eq!(new.pointer(field), old.pointer(field), "{field}");
    }
    assert_eq!(
        keys(&new["metadata"]["annotations"]),
        [
            ALIAS,
            "kubectl-fleet.dev/first-uid",
            "kubectl-fleet.dev/renamed-from",
            "team"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_refused_rename_leaves_the_old_name_alone() -> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    registry.store("old", member, |_| {}).await?;
    registry.store("taken", other, |_| {}).await?;
    let before = registry.secrets().await?;
    for (words, message) in [
        ("old taken", "is taken"),
        ("old local", "reserved"),
        ("old New", "not a legal"),
        ("local x", "the hub itself"),
        ("absent x", "no cluster"),
    ] {
        registry
            .fleet(format!("rename {words}"))
            .fails(message)
            .await?;
    }
    assert_eq!(registry.secrets().await?, before);

    let proxy = Proxy::start(hub)?;
    proxy.intercept(|seen| {
        let is_real = !String::from_utf8_lossy(&seen.body).contains("dryRun");
        if seen.method == Method::DELETE && seen.path.ends_with("/old") && is_real {
            Action::Fail(403, "not today".into())
        } else {
            Action::Forward
        }
    });
    registry
        .fleet_as(proxy.admin(), "rename old new")
        .fails("not today")
        .await?;
    // The old Secret was marked and unmarked.
    let unversioned = |mut secrets: Vec<Value>| {
        for secret in &mut secrets {
            secret["metadata"]["resourceVersion"].take();
        }
        secrets
    };
    assert_eq!(unversioned(registry.secrets().await?), unversioned(before));
    Ok(())
}

#[tokio::test]
async fn an_alias_is_set_and_removed() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry.store("prod", member, |_| {}).await?;
    for (alias, stored) in [("Prod (EU)", json!("Prod (EU)")), ("", Value::Null)] {
        registry.fleet("alias prod").arg(alias).ok().await?;
        registry
            .fleet("alias prod unwritten --dry-run=server")
            .ok()
            .await?;
        assert_eq!(
            registry.secret("prod").await?["metadata"]["annotations"][ALIAS],
            stored
        );
    }
    registry
        .fleet("alias local hub")
        .fails("the hub itself")
        .await?;
    Ok(())
}

#[tokio::test]
async fn labels_change_by_name_or_selector_but_never_the_systems() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    for name in ["a", "b"] {
        registry.store(name, member, |_| {}).await?;
    }
    for command in [
        "add a env=prod,tier=1",
        "add -l env=prod region=eu -y",
        "del a tier",
        "del a tier",
    ] {
        registry.fleet(format!("labels {command}")).ok().await?;
    }
    registry
        .fleet(format!("labels del a {CREDENTIAL_TYPE}"))
        .fails("belongs to the system")
        .await?;
    registry
        .fleet("labels add a kubectl-fleet.dev/cluster=false")
        .fails("belongs to the system")
        .await?;
    registry
        .fleet("labels add local a=b")
        .fails("the hub itself")
        .await?;
    assert_eq!(
        registry.secret("a").await?["metadata"]["labels"],
        json!({CREDENTIAL_TYPE: "ServiceAccountToken", "env": "prod", "region": "eu"})
    );
    assert_eq!(
        keys(&registry.secret("b").await?["metadata"]["labels"]),
        [CREDENTIAL_TYPE]
    );
    Ok(())
}
