//! `make image`, and the image that it builds.

use anyhow::Result;
use fleet_tests::objects::{items, text};
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{Cmd, ControlPlane, kinds, net, scratch};
use serde_json::json;

use crate::{make, required};

#[tokio::test]
async fn a_binary_that_could_not_run_in_the_image_is_refused() -> Result<()> {
    let folder = scratch::folder("dynamic")?;
    std::fs::copy("/bin/sh", folder.join("fleet-webhook"))?;
    let image = make("image", &folder)?.arg(format!("BIN_DIR={}", folder.display()));
    image
        .run()
        .await?
        .exited(2)?
        .stderr_has("needs shared libraries")?;
    Ok(())
}

/// buildah with the caller's own settings, which say where its images are.
fn buildah(words: &str) -> Cmd {
    let settings = [
        "HOME",
        "XDG_RUNTIME_DIR",
        "STORAGE_DRIVER",
        "CONTAINERS_STORAGE_CONF",
    ];
    let inherited = std::env::vars().filter(|(name, _)| settings.contains(&name.as_str()));
    inherited.fold(Cmd::new("buildah").words(words), |cmd, (name, value)| {
        cmd.env(name, value)
    })
}

#[tokio::test]
#[ignore = "needs buildah, and in FLEET_TEST_IMAGE the name of an image that `make image` built with it"]
async fn the_image_guards_a_hub_as_its_own_user_with_the_deployments_arguments() -> Result<()> {
    let container = buildah("from --pull-never")
        .arg(required("FLEET_TEST_IMAGE")?)
        .ok()
        .await?
        .stdout;
    let outcome = guard_a_hub(container.trim()).await;
    buildah("rm").arg(container.trim()).ok().await?;
    outcome
}

async fn guard_a_hub(container: &str) -> Result<()> {
    let inspected = buildah("inspect").arg(container).ok().await?.json()?;
    let config = &inspected["OCIv1"]["config"];
    assert_eq!(config["User"], "65532:65532");
    assert_eq!(config["Entrypoint"], json!(["/fleet-webhook"]));

    let hub = ControlPlane::start("hub").await?;
    hub.install("").await?;
    let deployment = hub
        .get(
            kinds::DEPLOYMENT,
            &format!("{SYSTEM_NAMESPACE}/fleet-webhook"),
        )
        .await?;
    let pod = &deployment["spec"]["template"]["spec"];
    let account = hub
        .service_account(SYSTEM_NAMESPACE, text(&pod["serviceAccountName"])?)
        .await?;

    // What the kubelet would mount and set, so that the image finds the hub as it does in a Pod.
    let mounted = scratch::folder("service-account")?;
    for (name, contents) in [
        ("token", account.token()?),
        ("ca.crt", hub.ca_pem()),
        ("namespace", SYSTEM_NAMESPACE),
    ] {
        std::fs::write(mounted.join(name), contents)?;
    }
    Cmd::new("chmod")
        .words("-R a+rX")
        .arg(&mounted)
        .ok()
        .await?;
    let api_server: std::net::SocketAddr = hub.server().trim_start_matches("https://").parse()?;
    let webhook = buildah("run --isolation chroot")
        .arg(format!(
            "--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro",
            mounted.display()
        ))
        .arg(format!("--env=KUBERNETES_SERVICE_HOST={}", api_server.ip()))
        .arg(format!(
            "--env=KUBERNETES_SERVICE_PORT={}",
            api_server.port()
        ))
        .arg(format!(
            "--env=FLEET_LISTEN={}",
            hub.webhook_address().await?
        ))
        .arg(format!("--env=FLEET_ADMIN_LISTEN={}", net::reserve()?))
        .args([container, "--", "/fleet-webhook"])
        .args(items(&pod["containers"][0]["args"]).filter_map(|arg| arg.as_str()))
        .spawn()?;
    webhook
        .until("admission to be enforced", || hub.admission_is_enforced())
        .await?;
    hub.create(&fleet_tests::fixtures::cluster_secret("member", &hub)?)
        .await?;
    webhook.stop().await?;
    Ok(())
}
