//! `kubectl fleet install`.

use std::path::Path;

use anyhow::{Context, Result};
use fleet_tests::{Cmd, programs};
use serde_json::json;

use crate::cluster::*;
use crate::writer::without_a_failed_write;

fn install(hub: &Cluster, words: &str) -> Cmd {
    hub.fleet(format!("install --image {REPOSITORY}:new {words}"))
}

#[tokio::test]
#[ignore = "needs a disposable cluster: run .ci/pods"]
async fn no_write_fails_from_the_first_install_to_the_last_uninstall() -> Result<()> {
    let hub = Cluster::take().await?;
    let unpullable = || hub.fleet(format!("install --image {UNPULLABLE}:new"));
    without_a_failed_write(&hub, async {
        let failed = unpullable().fails("The hooks are off").await?;
        failed.stderr_has("ImagePull")?;
        hub.has_its_member_and_no_hook().await?;

        install(&hub, "").ok().await?;
        hub.runs_image("new").await?;
        hub.fleet("doctor").ok().await?;
        hub.restart().await?;

        let failed = unpullable().fails("rollout undo").await?;
        failed.stderr_has("ImagePull")?.stderr_has(UNPULLABLE)?;
        hub.doctor_finds("fleet-webhook", "ImagePull").await?;

        let crashing = install(&hub, "--controllers inventory");
        let failed = crashing.fails("fleet-controllers did not roll out").await?;
        failed.stderr_has(CRASH)?;
        hub.doctor_finds("fleet-controllers", CRASH).await?;

        hub.fleet("uninstall").ok().await?;
        install(&hub, "").ok().await?;
        hub.runs_image("new").await?;
        hub.fleet("doctor").ok().await?;
        hub.fleet("uninstall").ok().await?;
        hub.has_its_member_and_no_hook().await
    })
    .await
}

#[tokio::test]
#[ignore = "needs a disposable cluster: run .ci/pods"]
async fn another_port_an_arbitrary_user_and_the_host_network_serve() -> Result<()> {
    let hub = Cluster::take().await?;
    without_a_failed_write(&hub, async {
        install(&hub, "").ok().await?;
        // The cluster has one node, and so room for one replica on the host network.
        let user = json!({"securityContext": {"runAsUser": ARBITRARY_USER, "runAsGroup": 0}});
        let tuning = json!({"spec": {"replicas": 1, "template": {"spec": user}}});
        hub.system(format!("patch deployment/fleet-webhook -p {tuning}"))
            .await?;
        hub.fleet("install --port 10250").ok().await?;
        hub.is_served_by(&[port(10250), arbitrary_user()]).await
    })
    .await?;

    let (taken, free) = (hub.kubelets_port().await?, hub.host_port().await?);
    hub.fleet(format!("install --host-network --port {taken}"))
        .fails(&format!("cannot listen on 0.0.0.0:{taken}"))
        .await?;
    hub.fleet(format!("install --port {free}")).ok().await?;
    hub.is_served_by(&[port(free), host_network(), arbitrary_user()])
        .await?;
    // The new Pod needs the very ports that the old one holds.
    hub.restart().await?;
    hub.fleet("doctor").ok().await.map(drop)
}

#[tokio::test]
#[ignore = "needs an earlier release's programs: run .ci/pods with FLEET_TEST_RELEASE"]
async fn an_earlier_release_is_upgraded() -> Result<()> {
    let release = programs::setting("FLEET_TEST_RELEASE").context("set FLEET_TEST_RELEASE")?;
    let hub = Cluster::take().await?;
    Cmd::new(Path::new(&release).join("kubectl-fleet"))
        .words(format!(
            "install --image {REPOSITORY}:old --controllers gitops"
        ))
        .env("KUBECONFIG", hub.path())
        .ok()
        .await?;
    hub.settled().await?;
    without_a_failed_write(&hub, async {
        hub.runs_image("old").await?;
        let upgraded = install(&hub, "").ok().await?;
        upgraded.stderr_has("deployment/fleet-controllers configured")?;
        hub.runs_image("new").await?;
        hub.fleet("doctor").ok().await.map(drop)
    })
    .await
}
