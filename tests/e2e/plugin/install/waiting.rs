//! What `install` waits for, and what it leaves when that does not come.

use anyhow::{Context, Result};
use fleet_tests::{
    Kind, Proxy, eventually,
    fixtures::{application, cluster_secret},
    kinds,
    pod::{IMAGE, SYSTEM_NAMESPACE},
};
use serde_json::json;

use super::hub::{WEBHOOK, empty_hub, ensure_found, findings, set_policy};

#[tokio::test]
async fn the_hooks_block_nothing_until_they_answer() -> Result<()> {
    let hub = empty_hub().await?;
    let unanswered = || {
        hub.fleet("install --image x --controllers none --timeout 3s")
            .fails("does not answer")
    };
    let failed = eventually("an install that gets as far as its hooks", unanswered).await?;
    failed
        .stderr_has("--port 10250")?
        .stderr_has("--host-network")?;
    for kind in [kinds::MUTATING, kinds::VALIDATING] {
        assert_eq!(hub.find(kind, "fleet-webhook").await?, None);
    }

    let on_trial = || hub.get(kinds::VALIDATING, "fleet-webhook");
    let interrupted = hub.fleet("install").spawn()?;
    interrupted.until("the hooks", on_trial).await?;
    interrupted.signal("INT")?;
    interrupted.wait().await?;
    assert_eq!(hub.find(kinds::VALIDATING, "fleet-webhook").await?, None);

    let earlier = hub.fleet("install").spawn()?;
    earlier.until("the hooks", on_trial).await?;
    let killed = hub.fleet("install").spawn()?;
    assert!(!earlier.wait().await?.success());
    assert!(
        earlier.logs().contains("another install"),
        "{}",
        earlier.logs()
    );
    killed.until("the hooks", on_trial).await?;
    killed.kill();
    hub.create(&cluster_secret("prod", &hub)?).await?;
    hub.create(&application("default", "shop", &["prod"]))
        .await?;
    hub.fleet("detach prod -y").fails("in use").await?;

    let _webhook = hub.webhook().spawn().await?;
    let installed = hub.fleet("install").ok().await?;
    installed.stderr_has("validatingwebhookconfiguration/fleet-webhook created")?;
    hub.admission_is_enforced().await?;

    let elsewhere = || {
        let install =
            hub.fleet("install --url https://127.0.0.1:1 --controllers none --timeout 3s");
        install.fails("does not answer")
    };
    eventually("an install that gets as far as its hooks", elsewhere).await?;
    eventually("the old address", || hub.admission_is_enforced()).await?;

    set_policy(&hub, "mode: warn").await?;
    hub.fleet("install").ok().await?.lacks("reserved").map(drop)
}

#[tokio::test]
async fn a_failed_install_leaves_the_hooks_that_a_later_one_wrote() -> Result<()> {
    let hub = empty_hub().await?;
    let proxy = Proxy::start(&hub)?;
    let mut writes = proxy.hold_writes();
    let schedule = async {
        let mut later = Some(hub.fleet("install --no-wait"));
        while let Some(write) = writes.recv().await {
            let is_undoing = write.request.method == http::Method::DELETE
                && write.request.path.contains("webhookconfigurations");
            if let Some(later) = later.take_if(|_| is_undoing) {
                later.ok().await?;
            }
            write.release().await;
        }
        None.context("the proxy has stopped")
    };
    let unanswered = || {
        let install = proxy
            .admin()
            .fleet("install --image x --controllers none --timeout 3s");
        install.fails("does not answer")
    };
    tokio::select! {
        failed = eventually("an install that gets as far as its hooks", unanswered) => failed?,
        stopped = schedule => stopped?,
    };
    for kind in [kinds::MUTATING, kinds::VALIDATING] {
        assert!(hub.find(kind, "fleet-webhook").await?.is_some());
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_start_is_quoted() -> Result<()> {
    let hub = empty_hub().await?;
    hub.install("").await?;
    // What the Deployment controller and the kubelet would write.
    let deployment = hub.get(kinds::DEPLOYMENT, WEBHOOK).await?;
    let counts = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1});
    hub.patch_status(kinds::DEPLOYMENT, WEBHOOK, &counts)
        .await?;
    let mut pod = deployment["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = json!("stuck");
    pod["metadata"]["namespace"] = deployment["metadata"]["namespace"].clone();
    hub.create(&pod).await?;
    let status = json!({"containerStatuses": [{
        "name": "webhook", "image": "x", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}},
    }]});
    hub.patch_status(Kind("v1", "Pod"), "kubectl-fleet-system/stuck", &status)
        .await?;

    let reason = "Pod stuck: ImagePullBackOff: no such image";
    let install = || {
        hub.fleet("install --controllers none --timeout 3s")
            .fails(reason)
    };
    eventually("an install that gets as far as its Pods", install).await?;
    hub.fleet("doctor")
        .run()
        .await?
        .exited(1)?
        .stdout_has(reason)?;
    Ok(())
}

#[tokio::test]
async fn an_uninstall_beside_an_install_leaves_no_hook_without_its_server() -> Result<()> {
    let hub = empty_hub().await?;
    // One command is held at its first write to a path, while the other runs whole.
    for (held, path, whole, is_held_one_true) in [
        (
            "install --image x --no-wait",
            "mutatingwebhook",
            "uninstall",
            false,
        ),
        (
            "install --image x --no-wait",
            "validatingwebhook",
            "uninstall",
            false,
        ),
        (
            "install --image x --no-wait",
            "deployments",
            "uninstall",
            false,
        ),
        (
            // The time must last until the held write, and through the uninstall.
            "install --image x --timeout 15s",
            "mutatingwebhook",
            "uninstall",
            false,
        ),
        (
            "uninstall",
            "deployments",
            "install --image x --no-wait",
            true,
        ),
    ] {
        hub.install("--controllers none").await?;
        let proxy = Proxy::start(&hub)?;
        let mut writes = proxy.hold_writes();
        let schedule = async {
            let mut rival = Some(hub.fleet(whole));
            while let Some(write) = writes.recv().await {
                if let Some(rival) = rival.take_if(|_| write.request.path.contains(path)) {
                    rival.ok().await?;
                }
                write.release().await;
            }
            None.context("the proxy has stopped")
        };
        let outcome = tokio::select! {
            outcome = proxy.admin().fleet(held).run() => outcome?,
            failed = schedule => failed?,
        };
        outcome.exited(i32::from(!is_held_one_true))?;
        for kind in [kinds::MUTATING, kinds::VALIDATING] {
            assert_eq!(
                hub.find(kind, "fleet-webhook").await?,
                None,
                "{held} at {path}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_scale_just_before_an_install_hides_no_pod_that_cannot_start() -> Result<()> {
    const POD: Kind = Kind("v1", "Pod");
    let hub = empty_hub().await?;
    hub.install("--controllers none").await?;
    let deployment = hub.get(kinds::DEPLOYMENT, WEBHOOK).await?;
    // The earlier ReplicaSet is still growing, so the youngest Pod is one of its own.
    for (revision, image, is_ready, state) in [
        (
            "new",
            IMAGE,
            false,
            json!({"waiting": {"reason": "ErrImagePull"}}),
        ),
        ("old", "earlier", true, json!({"running": {}})),
    ] {
        let mut pod = deployment["spec"]["template"].clone();
        pod["metadata"]["labels"]["pod-template-hash"] = json!(revision);
        pod["spec"]["containers"][0]["image"] = json!(image);
        let labels = &pod["metadata"]["labels"];
        let metadata = json!({"name": revision, "namespace": SYSTEM_NAMESPACE, "labels": labels});
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
        hub.create(&json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}))
            .await?;
        hub.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}),
        )
        .await?;
        let status = json!({"containerStatuses": [{
            "name": "webhook", "image": image, "imageID": "", "ready": is_ready, "restartCount": 0, "state": state,
        }]});
        hub.patch_status(POD, &format!("{SYSTEM_NAMESPACE}/{revision}"), &status)
            .await?;
    }
    // First the counts of a rollout under way, and then ones that say, wrongly, that it is over.
    for updated in [1, 2] {
        let counts = json!({
            "observedGeneration": 1, "replicas": 2, "updatedReplicas": updated, "readyReplicas": 2, "availableReplicas": 2,
        });
        hub.patch_status(kinds::DEPLOYMENT, WEBHOOK, &counts)
            .await?;
        let reason = "Pod new: ErrImagePull";
        ensure_found(&findings(&hub).await?, "rollout", reason)?;
        hub.fleet("install").spawn()?.logged(reason).await?;
    }
    let sets = format!("delete replicasets --all -n {SYSTEM_NAMESPACE}");
    hub.kubectl(sets).ok().await.map(drop)
}
