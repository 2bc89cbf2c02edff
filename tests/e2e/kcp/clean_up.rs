//! Removing what was applied, and nothing else.

use anyhow::Result;
use fleet_tests::proxy::Action;
use fleet_tests::{kinds, unique};
use serde_json::json;

use crate::support::manager::{ANNOTATION, MANAGER, Manager};
use crate::support::stage::Stage;
use crate::support::workspace::CLUSTER_VALIDATOR;

#[tokio::test]
async fn deleting_the_cluster_manager_cleans_up_even_if_the_controller_was_down() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (pod, workspace, manager) = stage.working().await?;
    workspace.add_foreign("theirs").await?;
    let mut copy = workspace.get(kinds::VALIDATING, CLUSTER_VALIDATOR).await?;
    copy["metadata"] = json!({"name": "copy", "annotations": copy["metadata"]["annotations"]});
    workspace.create(&copy).await?;
    pod.stop().await?;
    stage.hub.delete(MANAGER, &manager.name).await?;
    pod.restart().await?;
    stage.hub.gone(MANAGER, &manager.name).await?;
    assert!(
        workspace
            .configurations()
            .await?
            .keys()
            .eq(["copy", "theirs"])
    );
    assert!(workspace.condition().await?.is_null());
    Ok(())
}

#[tokio::test]
async fn the_webhooks_follow_the_annotation() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, first, manager) = stage.working().await?;
    let second = stage.workspace().await?;

    manager.annotate(Some(&second.path)).await?;
    second.applied().await?;
    first.is_left_with(&[]).await?;

    // As `kubectl replace` does it: our finalizer and annotation go in the same write.
    let mut replaced = manager.object().await?;
    replaced["metadata"]["annotations"] = json!({ANNOTATION: first.relative()});
    replaced["metadata"]["finalizers"] = json!(["example.com/theirs"]);
    stage.hub.replace(&replaced).await?;
    first.applied().await?;
    second.is_left_with(&[]).await?;

    manager.annotate(None).await?;
    first.is_left_with(&[]).await?;
    fleet_tests::eventually("our marks to go", || async {
        let metadata = &manager.object().await?["metadata"];
        anyhow::ensure!(
            metadata["finalizers"] == json!(["example.com/theirs"])
                && metadata["annotations"].is_null(),
            "{metadata}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn someone_elses_configuration_of_the_same_name_is_neither_changed_nor_removed() -> Result<()>
{
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let theirs = workspace.add_foreign(CLUSTER_VALIDATOR).await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage.controller()?.start().await?;
    workspace
        .blocked("WebhookConflict", CLUSTER_VALIDATOR)
        .await?;
    assert_eq!(workspace.configurations().await?.len(), 4);

    manager.annotate(None).await?;
    workspace.is_left_with(&[CLUSTER_VALIDATOR]).await?;
    assert_eq!(
        workspace.get(kinds::VALIDATING, CLUSTER_VALIDATOR).await?,
        theirs
    );

    manager.annotate(Some(workspace.relative())).await?;
    workspace.blocked("WebhookConflict", "annotate it").await?;
    let handed_over =
        json!({"metadata": {"annotations": {"kubectl-fleet.dev/cluster-manager": manager.name}}});
    workspace
        .patch(kinds::VALIDATING, CLUSTER_VALIDATOR, &handed_over)
        .await?;
    workspace.applied().await?;
    workspace
        .has_webhooks(|webhook| webhook["failurePolicy"] == "Fail")
        .await
}

#[tokio::test]
async fn deletion_waits_while_kcp_refuses_the_clean_up() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, workspace, manager) = stage.working().await?;
    stage
        .gate
        .intercept(|_| Action::Fail(403, "locked out".into()));
    stage.hub.delete(MANAGER, &manager.name).await?;
    manager.told("CleanUpFailed", "locked out").await?;
    assert_eq!(
        manager.object().await?["metadata"]["finalizers"],
        json!(["kubectl-fleet.dev/kcp-webhooks"])
    );

    stage.gate.restore();
    stage.hub.gone(MANAGER, &manager.name).await?;
    workspace.is_left_with(&[]).await
}

#[tokio::test]
async fn a_clean_up_that_fails_after_a_replace_is_tried_again() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, workspace, manager) = stage.working().await?;
    stage
        .gate
        .intercept(|_| Action::Fail(500, "out of order".into()));
    let bare = json!({"metadata": {"annotations": null, "finalizers": null}});
    stage.hub.patch(MANAGER, &manager.name, &bare).await?;
    manager.told("CleanUpFailed", "out of order").await?;

    stage.gate.restore();
    workspace.is_left_with(&[]).await
}

#[tokio::test]
async fn removing_our_marks_gives_up_a_clean_up_that_fails() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, workspace, manager) = stage.working().await?;
    stage
        .gate
        .intercept(|_| Action::Fail(500, "out of order".into()));
    manager.annotate(None).await?;
    manager.told("CleanUpFailed", "To give up").await?;

    let bare = json!({"metadata": {"annotations": null, "finalizers": null}});
    stage.hub.patch(MANAGER, &manager.name, &bare).await?;
    stage.caught_up().await?;
    manager.delete().await?;
    assert_eq!(workspace.configurations().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_workspace_that_went_with_its_parent_does_not_hold_up_deletion() -> Result<()> {
    let mut stage = Stage::take().await?;
    let org = stage.folder("root").await?;
    let workspace = stage.workspace_at(&org, &unique("team")).await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage.controller()?.start().await?;
    workspace.applied().await?;
    stage.destroy(&org, &[&workspace.path]).await?;
    manager.delete().await
}
