//! The condition on the workspace's object.

use anyhow::Result;
use fleet_tests::objects::items;
use fleet_tests::proxy::Action;
use fleet_tests::{eventually, unique};
use serde_json::{Value, json};

use crate::support::manager::Manager;
use crate::support::real::inside;
use crate::support::stage::Stage;
use crate::support::workspace::Workspace;

const FAILED: &str = "ClusterManagerApplyFailed";
const DEGRADED: &str = "ClusterManagerApplyDegraded";
const REGISTRATION: &str = "HubRegistrationDegraded";
const PLACEMENT: &str = "HubPlacementDegraded";

async fn edit_conditions(
    workspace: &Workspace,
    edit: impl Fn(&mut Vec<Value>),
) -> Result<Vec<Value>> {
    eventually("the edit to be stored", || async {
        let mut object = workspace.object().await?;
        let mut conditions = items(&object["status"]["conditions"]).cloned().collect();
        edit(&mut conditions);
        object["status"]["conditions"] = json!(conditions);
        let path = workspace
            .parent
            .locate(workspace.kind, &workspace.name)
            .await?
            + "/status";
        workspace
            .parent
            .request(http::Method::PUT, &path, &object)
            .await?
            .success()?;
        Ok(conditions)
    })
    .await
}

#[tokio::test]
async fn the_first_matching_row_decides_and_only_a_healthy_hub_gets_webhooks() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let manager = Manager::prepare(stage.hub, &unique("kcp"), "Hosted").await?;
    manager.annotate(Some(workspace.relative())).await?;
    let _pod = stage.controller()?.start().await?;

    // Neighbours differ in their outcome, so each wait sees a new write.
    for ([applied, registration, placement], reason, source) in [
        (["False", "True", "True"], FAILED, "Applied"),
        (["True", "True", "True"], DEGRADED, REGISTRATION),
        (["Unknown", "False", "False"], FAILED, "Applied"),
        (["True", "Unknown", "True"], DEGRADED, PLACEMENT),
    ] {
        manager
            .report(&[
                (PLACEMENT, placement),
                (REGISTRATION, registration),
                ("Applied", applied),
            ])
            .await?;
        let condition = workspace.blocked(reason, source).await?;
        assert_eq!(condition["message"], format!("about {source}"));
        assert!(workspace.configurations().await?.is_empty());
    }

    manager
        .report(&[
            ("Applied", "True"),
            (REGISTRATION, "False"),
            (PLACEMENT, "Unknown"),
        ])
        .await?;
    workspace.applied().await?;
    manager
        .told("UpdateWorkspaceStatus", "ClusterManagerApplied is True")
        .await?;
    let applied = workspace.configurations().await?;
    assert_eq!(applied.len(), 4);

    manager.report(&[("Applied", "False")]).await?;
    workspace.blocked(FAILED, "").await?;
    assert_eq!(workspace.configurations().await?, applied);
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_without_the_prefix_the_annotation_and_an_applied_condition()
-> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let mut ignored = Vec::new();
    for (prefix, annotation, condition) in [
        ("plain", Some(workspace.relative()), "Applied"),
        ("kcp", None, "Applied"),
        ("kcp", Some(workspace.relative()), REGISTRATION),
    ] {
        let manager = Manager::prepare(stage.hub, &unique(prefix), "Hosted").await?;
        manager.annotate(annotation).await?;
        ignored.push((manager.report(&[(condition, "True")]).await?, manager));
    }
    let _pod = stage.controller()?.start().await?;
    stage.caught_up().await?;
    stage.caught_up().await?;

    assert!(stage.gate.requests().is_empty());
    for (before, manager) in ignored {
        assert_eq!(manager.object().await?, before);
        assert!(manager.events().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn other_conditions_stay_whole_and_the_time_moves_only_with_the_status() -> Result<()> {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    let is_ours = |condition: &Value| condition["type"] == "ClusterManagerApplied";
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let theirs = edit_conditions(&workspace, |conditions| {
        conditions.push(json!({"type": "Theirs", "status": "False", "severity": "Warning", "lastTransitionTime": LONG_AGO}));
        conditions.push(json!({"type": "ClusterManagerApplied", "status": "False", "lastTransitionTime": LONG_AGO}));
    })
    .await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    manager.report(&[("Applied", "False")]).await?;
    let _pod = stage.controller()?.start().await?;

    assert_eq!(
        workspace.blocked(FAILED, "").await?["lastTransitionTime"],
        LONG_AGO
    );
    manager.report(&[("Applied", "True")]).await?;
    assert_ne!(workspace.applied().await?["lastTransitionTime"], LONG_AGO);
    let object = workspace.object().await?;
    for condition in theirs.iter().filter(|condition| !is_ours(condition)) {
        assert!(
            items(&object["status"]["conditions"]).any(|kept| kept == condition),
            "{condition} in {object}"
        );
    }

    edit_conditions(&workspace, |conditions| {
        conditions.retain(|found| !is_ours(found))
    })
    .await?;
    workspace.applied().await.map(drop)
}

#[tokio::test]
async fn a_deep_workspace_is_found_wherever_the_kubeconfig_points() -> Result<()> {
    let mut stage = Stage::take().await?;
    let org = stage.folder("root").await?;
    let parent = stage.folder(&org).await?;
    let workspace = stage.workspace_at(&parent, &unique("1st")).await?;
    let _manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage
        .controller_as(&inside(stage.gate.admin(), &org)?)
        .start()
        .await?;

    workspace.applied().await?;
    assert_eq!(workspace.configurations().await?.len(), 4);
    let status = format!(
        "/clusters/{parent}/apis/tenancy.kcp.io/v1alpha1/workspaces/{}/status",
        workspace.name
    );
    assert!(stage.gate.writes().iter().any(|seen| seen.path == status));
    Ok(())
}

#[tokio::test]
async fn an_older_cluster_workspace_gets_the_condition_and_loses_it_again() -> Result<()> {
    let mut stage = Stage::routed().await?;
    let workspace = stage.old_workspace().await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage.controller()?.start().await?;
    workspace.applied().await?;
    assert_eq!(workspace.configurations().await?.len(), 4);
    manager.delete().await?;
    workspace.is_left_with(&[]).await
}

#[tokio::test]
async fn a_refused_status_is_reported_and_holds_up_neither_webhooks_nor_deletion() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let refuse = |part: &'static str| {
        stage.gate.intercept(move |seen| {
            if seen.path.contains(part) {
                Action::Fail(403, format!("not {part}"))
            } else {
                Action::Forward
            }
        });
    };
    refuse("tenancy");
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage.controller()?.start().await?;
    workspace.has_webhooks(|_| true).await?;
    manager
        .told("WorkspaceStatusForbidden", "not tenancy")
        .await?;

    refuse("/status");
    assert_eq!(
        manager
            .told("WorkspaceStatusForbidden", "not /status")
            .await?["type"],
        "Warning"
    );
    assert!(workspace.condition().await?.is_null());
    stage.gate.restore();
    workspace.applied().await?;

    refuse("/status");
    manager.delete().await?;
    assert!(workspace.configurations().await?.is_empty());
    Ok(())
}
