//! What only kcp itself can show.

use anyhow::Result;
use fleet_tests::{eventually, kinds};

use crate::support::manager::Manager;
use crate::support::real::inside;
use crate::support::stage::{Stage, real_kcp};
use crate::support::workspace::CLUSTER_MUTATOR;

#[tokio::test]
#[ignore = "needs kcp's program in FLEET_TEST_KCP"]
async fn roots_policy_refuses_the_status_whatever_the_parent_grants() -> Result<()> {
    let (kcp, mut stage) = (real_kcp().await?, Stage::take().await?);
    let workspace = stage.workspace().await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage
        .controller_as(&inside(&kcp.capped, "root")?)
        .start()
        .await?;
    workspace.has_webhooks(|_| true).await?;
    manager
        .told("WorkspaceStatusForbidden", "workspaces/status")
        .await?;
    assert!(workspace.condition().await?.is_null());
    Ok(())
}

#[tokio::test]
#[ignore = "needs kcp's program in FLEET_TEST_KCP"]
async fn a_false_condition_leaves_the_workspace_in_service() -> Result<()> {
    real_kcp().await?;
    let mut stage = Stage::take().await?;
    let (_pod, workspace, manager) = stage.working().await?;
    manager.report(&[("Applied", "False")]).await?;
    workspace.blocked("ClusterManagerApplyFailed", "").await?;
    // Making another shows that kcp's own controller has had its turn.
    stage.workspace().await?;
    assert_eq!(workspace.object().await?["status"]["phase"], "Ready");
    Ok(())
}

#[tokio::test]
#[ignore = "needs kcp's program in FLEET_TEST_KCP"]
async fn a_workspace_can_be_deleted_and_its_successor_is_watched() -> Result<()> {
    real_kcp().await?;
    let mut stage = Stage::take().await?;
    let (_pod, first, _manager) = stage.working().await?;
    stage.destroy(&first.path, &[]).await?;
    let second = stage.workspace_at("root", &first.name).await?;
    second.applied().await?;
    second.delete(kinds::MUTATING, CLUSTER_MUTATOR).await?;
    eventually("the repair", || {
        second.get(kinds::MUTATING, CLUSTER_MUTATOR)
    })
    .await
    .map(drop)
}
