//! `install` over an earlier one.

use anyhow::Result;
use fleet_tests::{Kind, Kubeconfig, Proxy, fixtures::cluster_secret, kinds, programs};
use serde_json::{Value, json};

use super::hub::{POLICY, WEBHOOK, empty_hub, set_policy};

async fn webhook_spec(hub: &Kubeconfig) -> Result<Value> {
    Ok(hub.get(kinds::DEPLOYMENT, WEBHOOK).await?["spec"].take())
}

#[tokio::test]
async fn an_operators_tuning_stays_and_only_what_changed_is_reported() -> Result<()> {
    let hub = empty_hub().await?;
    let install = |words| hub.fleet(format!("install --no-wait {words}")).ok();
    let first = install("--image x").await?;
    first.stderr_has("deployment/fleet-webhook created")?;
    let memory_limit = "/spec/template/spec/containers/0/resources/limits";
    for edit in [
        format!(r#"patch --type json -p [{{"op":"remove","path":"{memory_limit}"}}]"#),
        "scale --replicas 5".to_owned(),
        "set resources --limits memory=1Gi --requests cpu=1".to_owned(),
    ] {
        let edit = format!("{edit} -n kubectl-fleet-system deployment/fleet-webhook");
        hub.kubectl(edit).ok().await?;
        let tuned = webhook_spec(&hub).await?;
        install("--image x")
            .await?
            .lacks("configured")?
            .lacks("created")?;
        assert_eq!(webhook_spec(&hub).await?, tuned);
    }
    let mut tuned = webhook_spec(&hub).await?;
    for words in [
        "--image y --dry-run=client",
        "--image y --dry-run=server",
        "--image y",
    ] {
        let upgraded = install(words).await?;
        assert_eq!(
            upgraded.stderr.matches("configured").count(),
            1,
            "{upgraded}"
        );
        upgraded
            .stderr_has("deployment/fleet-webhook configured")?
            .lacks("unchanged")?;
    }
    tuned["template"]["spec"]["containers"][0]["image"] = json!("y");
    assert_eq!(webhook_spec(&hub).await?, tuned);
    Ok(())
}

#[tokio::test]
async fn flags_are_remembered_until_they_are_given_again() -> Result<()> {
    let hub = empty_hub().await?;
    let manifests = programs::checkout().join("manifests");
    hub.kubectl("apply -k").arg(manifests).ok().await?;
    hub.kubectl("set env -n kubectl-fleet-system deployment/fleet-webhook FLEET_LISTEN=[::]:8443")
        .ok()
        .await?;
    let install = |words| hub.fleet(format!("install --no-wait {words}")).ok();
    let network = async || {
        let pod = webhook_spec(&hub).await?["template"]["spec"].take();
        let [ports, env] = ["ports", "env"].map(|field| &pod["containers"][0][field]);
        let namespace = hub.get(kinds::NAMESPACE, "kubectl-fleet-system").await?;
        anyhow::Ok(json!([
            pod["hostNetwork"],
            [
                ports[0]["containerPort"],
                ports[1]["containerPort"],
                ports[2]
            ],
            [env[0]["value"], env[1]["value"]],
            namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        ]))
    };

    install("--image x --port 9443 --host-network --controllers gitops").await?;
    let listening = ["[::]:9443", "0.0.0.0:9444"];
    assert_eq!(
        network().await?,
        json!([true, [9443, 9444, null], listening, "privileged"])
    );
    install("").await?.lacks("configured")?.lacks("deleted")?;
    let controllers = "kubectl-fleet-system/fleet-controllers";
    let controllers = hub.get(kinds::DEPLOYMENT, controllers).await?;
    assert!(controllers["spec"]["template"]["spec"]["hostNetwork"].is_null());

    install("--port 10250 --dry-run=client")
        .await?
        .stderr_has("is the kubelet's")?;
    install("--host-network=false --controllers none").await?;
    let listening = ["[::]:9443", "0.0.0.0:8080"];
    assert_eq!(
        network().await?,
        json!([null, [9443, 8080, null], listening, "restricted"])
    );

    install("--url https://127.0.0.1:1/fleet").await?;
    install("").await?.lacks("configured")?.lacks("created")?;
    for misuse in ["--port 9443", "--image x --port 443"] {
        hub.fleet(format!("install {misuse}"))
            .run()
            .await?
            .exited(2)?;
    }
    Ok(())
}

#[tokio::test]
async fn the_hooks_leave_no_cluster_behind() -> Result<()> {
    let hub = empty_hub().await?;
    let (old, new) = (
        hub.new_namespace("old").await?,
        hub.new_namespace("new").await?,
    );
    let mut secret = cluster_secret("prod", &hub)?;
    secret["metadata"]["namespace"] = json!(old);
    hub.create(&secret).await?;
    hub.install(&format!("-n {old}")).await?;
    let guarded = async || {
        let mut hooks = hub.get(kinds::VALIDATING, "fleet-webhook").await?["webhooks"].take();
        anyhow::Ok(
            hooks[0]["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"].take(),
        )
    };
    let install = || hub.fleet("install --image x --no-wait");

    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    install().args(["-n", &new]).fails(&old).await?;
    install().run().await?;
    assert_eq!(guarded().await?, old);
    install().args(["-n", &old]).ok().await?;

    set_policy(&hub, &format!("registryNamespace: {new}")).await?;
    install()
        .fails("would leave clusters behind, unguarded (prod)")
        .await?;
    assert_eq!(guarded().await?, old);

    secret["metadata"]["namespace"] = json!(new);
    hub.create(&secret).await?;
    install()
        .ok()
        .await?
        .stderr_has("will no longer be guarded")?;
    assert_eq!(guarded().await?, new);
    let roles = hub
        .list(Kind("rbac.authorization.k8s.io/v1", "Role"), &old)
        .await?;
    assert!(roles.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_release_that_helm_owns_is_left_to_helm() -> Result<()> {
    let hub = empty_hub().await?;
    hub.install("").await?;
    let marks = json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "guard", "meta.helm.sh/release-namespace": "ops"},
    }});
    hub.patch(kinds::DEPLOYMENT, WEBHOOK, &marks).await?;
    let proxy = Proxy::start(&hub)?;
    for (ours, helms) in [
        ("install --image x --no-wait", "upgrade"),
        ("uninstall", "uninstall"),
    ] {
        let advice = format!("`helm {helms} guard -n ops`");
        proxy.admin().fleet(ours).fails(&advice).await?;
    }
    assert!(proxy.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_broken_policy_stops_an_install_before_it_writes() -> Result<()> {
    let hub = empty_hub().await?;
    for namespace in ["argocd", "flux-system"] {
        hub.ensure_namespace(namespace).await?;
    }
    hub.install("--controllers none --publish argocd").await?;
    let before = webhook_spec(&hub).await?;
    let misspelt = json!({"data": {"policy.yaml": "mode: sometimes"}});
    let binary = json!({"data": {"policy.yaml": null}, "binaryData": {"policy.yaml": "//5tAA=="}});
    for (edit, cause) in [(misspelt, "sometimes"), (binary, "binaryData")] {
        hub.patch(kinds::CONFIG_MAP, POLICY, &edit).await?;
        for command in ["install", "publish flux --all -y", "unpublish argocd -y"] {
            let install = hub.fleet(format!("{command} --no-wait --image another"));
            let refused = install.fails("correct the policy first").await?;
            assert_eq!(refused.stderr.matches(cause).count(), 1);
        }
    }
    assert_eq!(webhook_spec(&hub).await?, before);
    Ok(())
}
