use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use fleet_tests::objects::text;
use fleet_tests::{Cmd, ControlPlane, crds, eventually, fixtures, kinds, unbase64};
use http::Method;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};

use crate::{config_map, planes};

#[tokio::test]
async fn control_planes_share_no_data_credential_or_service_range() -> Result<()> {
    let (one, other) = (&planes().await?.plain, &planes().await?.managed);
    let namespace = one.new_namespace("apart").await?;
    assert_eq!(other.find(kinds::NAMESPACE, &namespace).await?, None);
    assert_eq!(
        other
            .with_token(one.token()?)?
            .request(Method::GET, "/api", &Value::Null)
            .await?
            .status,
        401
    );

    let mut ranges = Vec::new();
    for plane in [one, other] {
        let service = eventually("the Service", || {
            plane.get(kinds::SERVICE, "default/kubernetes")
        })
        .await?;
        let address: Ipv4Addr = text(&service["spec"]["clusterIP"])?.parse()?;
        assert!(address.is_loopback(), "{address}");
        ranges.push(address.to_bits() >> 8);
    }
    assert_ne!(ranges[0], ranges[1]);
    Ok(())
}

#[tokio::test]
async fn kubectl_is_who_each_kubeconfig_says_and_has_only_its_rights() -> Result<()> {
    let plane = &planes().await?.plain;
    plane
        .kubectl("auth whoami")
        .ok()
        .await?
        .stdout_has("system:masters")?;
    plane
        .certificate_user("ada", "ops")?
        .kubectl("auth whoami")
        .ok()
        .await?
        .stdout_has("ada")?;

    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]);
    let reader = plane.user("reader", &rules).await?;
    reader.kubectl("get configmaps").ok().await?;
    reader.kubectl("get secrets").fails("Forbidden").await?;
    Ok(())
}

#[tokio::test]
async fn a_command_inherits_nothing_but_path() -> Result<()> {
    let output = Cmd::new("env").ok().await?;
    let mut names: Vec<_> = output
        .stdout
        .lines()
        .filter_map(|line| line.split('=').next())
        .collect();
    names.sort();
    assert_eq!(names, ["HOME", "KUBECACHEDIR", "PATH", "TMPDIR"]);
    output.stdout_has(&format!(
        "HOME={}/",
        fleet_tests::scratch::root()?.display()
    ))?;
    Ok(())
}

#[test]
fn a_client_outlives_the_runtime_that_first_used_it() -> Result<()> {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    let namespaces = runtime()?.block_on(async {
        let namespaces = kube::Api::<Namespace>::all(planes().await?.plain.client()?);
        namespaces.get("default").await?;
        anyhow::Ok(namespaces)
    })?;
    let again = runtime()?.block_on(namespaces.get("default"))?;
    assert_eq!(again.metadata.name.as_deref(), Some("default"));
    Ok(())
}

#[tokio::test]
async fn the_controller_manager_fills_in_tokens_and_empties_namespaces() -> Result<()> {
    let plane = &planes().await?.managed;
    let namespace = plane.new_namespace("managed").await?;
    let account = json!({"name": "robot", "namespace": namespace});
    plane
        .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}))
        .await?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/service-account-token",
        "metadata": {
            "name": "robot",
            "namespace": namespace,
            "annotations": {"kubernetes.io/service-account.name": "robot"},
        },
    });
    plane.create(&secret).await?;
    let token = eventually("a token", || async {
        unbase64(
            &plane
                .get(kinds::SECRET, &format!("{namespace}/robot"))
                .await?["data"]["token"],
        )
    })
    .await?;
    plane
        .with_token(&token)?
        .kubectl("auth whoami")
        .ok()
        .await?
        .stdout_has(":robot")?;

    plane.delete(kinds::NAMESPACE, &namespace).await?;
    plane.gone(kinds::NAMESPACE, &namespace).await
}

#[tokio::test]
async fn installed_crds_take_objects_until_they_are_removed() -> Result<()> {
    let plane = &planes().await?.plain;
    plane
        .install_crds(&[crds::KUBEVELA, crds::OCM].concat())
        .await?;
    plane
        .apply(&fixtures::application("default", "shop", &["prod"]))
        .await?;
    plane
        .kubectl("get applications")
        .ok()
        .await?
        .stdout_has("shop")?;
    plane.remove_crds(&[crds::APPLICATIONS]).await?;
    assert_eq!(plane.find(kinds::APPLICATION, "default/shop").await?, None);

    let error = plane
        .install_crds(&["widgets.example.com"])
        .await
        .err()
        .context("it installed")?;
    assert_eq!(
        error.to_string(),
        "no file in tests/crds defines widgets.example.com"
    );
    Ok(())
}

#[tokio::test]
async fn a_restart_keeps_the_data_and_compaction_expires_old_watches() -> Result<()> {
    let plane = ControlPlane::builder("restarted")
        .flag("--watch-cache=false")
        .start()
        .await?;
    let old = plane.create(&config_map("default", "old")).await?;
    plane.create(&config_map("default", "new")).await?;
    plane.api_server().kill();
    assert!(plane.get(kinds::CONFIG_MAP, "default/old").await.is_err());

    plane.compact().await?;
    plane.restart().await?;
    assert_eq!(plane.get(kinds::CONFIG_MAP, "default/old").await?, old);
    let version = text(&old["metadata"]["resourceVersion"])?;
    let watch =
        format!("/api/v1/configmaps?watch=true&timeoutSeconds=60&resourceVersion={version}");
    assert_eq!(
        plane
            .request(Method::GET, &watch, &Value::Null)
            .await?
            .json()?["object"]["code"],
        410
    );
    Ok(())
}
