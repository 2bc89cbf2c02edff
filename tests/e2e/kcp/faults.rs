//! Mistakes and failures: each is reported, and none crashes or spins the controller.

use anyhow::{Result, ensure};
use fleet_tests::proxy::Action;
use fleet_tests::{eventually, kinds, net, scratch, unique};
use serde_json::{Value, json};

use crate::support::manager::Manager;
use crate::support::real::inside;
use crate::support::stage::Stage;
use crate::support::workspace::{CLUSTER_MUTATOR, WORK_VALIDATOR};

#[tokio::test]
async fn each_unusable_input_is_named_and_nothing_is_applied_until_all_are_mended() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let config_map = format!("{}/ca-bundle-configmap", manager.namespace);
    stage.hub.delete(kinds::CONFIG_MAP, &config_map).await?;
    manager.set_service("work", Value::Null).await?;
    let _pod = stage.controller()?.start().await?;

    workspace
        .blocked("CABundleUnusable", "there is no ConfigMap")
        .await?;
    manager.set_ca("").await?;
    workspace
        .blocked("CABundleUnusable", "no PEM certificate")
        .await?;
    manager.set_ca(&manager.ca.pem()).await?;
    workspace
        .blocked("WebhookServiceUnusable", "there is no Service")
        .await?;
    manager
        .set_service("work", json!({"clusterIP": "None"}))
        .await?;
    workspace
        .blocked("WebhookServiceUnusable", "has no ports")
        .await?;
    manager
        .set_service("work", json!({"ports": [{"port": 9443}]}))
        .await?;
    workspace
        .blocked(
            "WebhookServiceUnusable",
            "has no node port; make it a NodePort Service, or set --work-webhook-port",
        )
        .await?;
    manager
        .set_node_port("work", net::reserve()?.port())
        .await?;
    workspace
        .blocked("WebhookUnreachable", "--skip-webhook-check")
        .await?;

    let as_ocm_issues_it = format!("cluster-manager-work-webhook.{}.svc", manager.namespace);
    manager
        .work
        .present(&manager.ca.server(&[&as_ocm_issues_it])?)?;
    manager.set_node_port("work", manager.work.port).await?;
    workspace
        .blocked("WebhookUnreachable", "does not name 127.0.0.1")
        .await?;
    assert!(workspace.configurations().await?.is_empty());

    manager.work.present(&manager.ca.server(&["127.0.0.1"])?)?;
    workspace.applied().await.map(drop)
}

#[tokio::test]
async fn lasting_mistakes_are_reported_once_and_then_cost_nothing() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (pod, workspace, holder) = stage.working().await?;
    let other = stage.workspace().await?;
    let mut mistaken = Vec::new();
    for (annotation, reason, words) in [
        ("a::b", "InvalidWorkspace", "org:team"),
        ("a:b/../c?d", "InvalidWorkspace", "org:team"),
        (
            workspace.relative(),
            "WorkspaceClaimed",
            holder.name.as_str(),
        ),
    ] {
        let manager = Manager::start(stage.hub, annotation).await?;
        assert_eq!(manager.told(reason, words).await?["type"], "Warning");
        mistaken.push(manager);
    }
    let without_ca = Manager::prepare(stage.hub, &unique("kcp"), "Hosted").await?;
    without_ca.set_ca("not PEM").await?;
    without_ca.report(&[("Applied", "True")]).await?;
    without_ca.annotate(Some(other.relative())).await?;
    other.blocked("CABundleUnusable", "").await?;

    // Three repairs elsewhere are the clock: a loop would make hundreds of passes meanwhile.
    let passes = || pod.metric("fleet_controller_reconciles_total", &[]);
    let stays_calm = async || {
        let before = passes().await?;
        for _ in 0..3 {
            workspace.delete(kinds::MUTATING, CLUSTER_MUTATOR).await?;
            workspace.has_webhooks(|_| true).await?;
        }
        let made = passes().await? - before;
        ensure!((2.0..20.0).contains(&made), "{made} passes");
        Ok(())
    };
    stays_calm().await?;
    without_ca
        .set_service("work", json!({"clusterIP": "None"}))
        .await?;
    without_ca.set_ca(&without_ca.ca.pem()).await?;
    other
        .blocked("WebhookServiceUnusable", "has no ports")
        .await?;
    stays_calm().await?;
    for manager in mistaken {
        assert_eq!(manager.events().await?.len(), 1);
        assert!(manager.object().await?["metadata"]["finalizers"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn a_second_cluster_manager_waits_for_the_workspace_even_if_it_is_older() -> Result<()> {
    let mut stage = Stage::take().await?;
    let older = Manager::prepare(stage.hub, &unique("kcp"), "Hosted").await?;
    older.report(&[("Applied", "True")]).await?;
    let (_pod, workspace, holder) = stage.working().await?;
    let before = workspace.configurations().await?;

    older.annotate(Some(&workspace.path)).await?;
    older.told("WorkspaceClaimed", &holder.name).await?;
    assert_eq!(workspace.configurations().await?, before);

    holder.delete().await?;
    let ca = fleet_tests::base64(older.ca.pem());
    workspace
        .has_webhooks(|webhook| webhook["clientConfig"]["caBundle"] == ca)
        .await?;
    workspace.applied().await.map(drop)
}

#[tokio::test]
async fn a_configuration_that_kcp_refuses_shows_in_the_condition_and_stops_no_other() -> Result<()>
{
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    stage.gate.intercept(
        |seen| match seen.is_write() && seen.path.contains("mutating") {
            true => Action::Fail(500, "out of order".into()),
            false => Action::Forward,
        },
    );
    let _manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage.controller()?.start().await?;
    workspace
        .blocked(
            "WebhookApplyFailed",
            &format!("{CLUSTER_MUTATOR}: out of order"),
        )
        .await?;
    assert!(
        workspace
            .configurations()
            .await?
            .contains_key(WORK_VALIDATOR)
    );
    stage.gate.restore();
    workspace.applied().await.map(drop)
}

#[tokio::test]
async fn a_workspace_that_comes_later_is_served_when_it_does() -> Result<()> {
    let mut stage = Stage::take().await?;
    stage.folder("root").await?;
    let name = unique("late");
    let manager = Manager::start(stage.hub, &name).await?;
    let _pod = stage.controller()?.start().await?;
    manager.told("WorkspaceNotFound", &name).await?;
    stage
        .workspace_at("root", &name)
        .await?
        .applied()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_new_credential_for_kcp_needs_no_restart() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let good = inside(stage.gate.admin(), "root")?;
    let expired = good.with_token("expired-marker")?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let pod = stage.controller_as(&expired).start().await?;
    manager.told("WebhookApplyFailed", "Unauthorized").await?;

    std::fs::rename(scratch::file("kubeconfig", good.text()?)?, expired.path())?;
    workspace.applied().await?;
    workspace.delete(kinds::MUTATING, CLUSTER_MUTATOR).await?;
    eventually("the repair", || {
        workspace.get(kinds::MUTATING, CLUSTER_MUTATOR)
    })
    .await?;
    assert!(!pod.logs().contains("expired-marker"));
    Ok(())
}

#[tokio::test]
async fn unusable_settings_stop_the_start_and_name_the_flag() -> Result<()> {
    let stage = Stage::take().await?;
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"});
    let token_file = scratch::file("token", "marker")?;
    let signing_in_as = |user: Value| {
        let mut document = stage.gate.admin().document();
        document["users"][0]["user"] = user;
        let file = scratch::file("kubeconfig", document.to_string())?;
        anyhow::Ok(format!("--kcp-kubeconfig={}", file.display()))
    };
    let with = |flag: String| anyhow::Ok(stage.controller()?.arg(flag));
    for (controller, words) in [
        (stage.hub.controllers(), "set --registration-webhook-host"),
        (with("--work-webhook-host=".into())?, "--work-webhook-host"),
        (
            with("--work-webhook-host=127.0.0.1:443".into())?,
            "without a scheme, port or path",
        ),
        (with("--work-webhook-port=0".into())?, "--work-webhook-port"),
        (with("--kcp-kubeconfig=absent".into())?, "Secret fleet-kcp"),
        (
            with(signing_in_as(json!({"exec": exec}))?)?,
            "exec is not allowed",
        ),
        (
            with(signing_in_as(json!({"tokenFile": token_file}))?)?,
            "tokenFile is not allowed",
        ),
    ] {
        let pod = controller.spawn().await?;
        assert!(!pod.wait().await?.success());
        assert!(pod.logs().contains(words), "{words}: {}", pod.logs());
    }
    Ok(())
}
