use anyhow::Result;
use fleet_tests::net::Hung;
use fleet_tests::{Cmd, kinds, unique};
use serde_json::json;

use super::{DISCONNECTED, FINALIZER, connect, declare};
use crate::lab::lab;
use crate::member;
use crate::objects::*;

#[tokio::test]
async fn a_revoked_token_turns_connectivity_false() -> Result<()> {
    let (member, hub) = (member().await?, lab().await?);
    let controllers = hub.controllers().env("DEFAULT_REQUEUE_TIME", "0.2s");
    let _pod = controllers
        .arg("--gitops-probe-interval=200ms")
        .start()
        .await?;
    let account = unique("revoked");
    let path = connect(&hub, &member.user(&account, &json!([])).await?).await?;

    member
        .delete(kinds::SERVICE_ACCOUNT, &format!("default/{account}"))
        .await?;
    let revoked = reports_with(&hub, &path, DISCONNECTED, "401").await?;
    assert_eq!(condition(&revoked, "Ready")["status"], "True");
    Ok(())
}

#[tokio::test]
async fn a_member_that_never_answers_times_out() -> Result<()> {
    let (member, hub, hung) = (member().await?, lab().await?, Hung::start()?);
    let _pod = hub
        .controllers()
        .arg("--gitops-probe-timeout=200ms")
        .start()
        .await?;
    let path = declare(&hub, &member.with_server(&hung.url())?).await?;
    reports_with(&hub, &path, DISCONNECTED, "no answer within 200ms")
        .await
        .map(drop)
}

#[tokio::test]
async fn with_cluster_api_off_a_reference_says_so_and_its_finalizer_is_not_stranded() -> Result<()>
{
    let hub = lab().await?;
    let (fresh, held) = (new_path(&hub).await?, new_path(&hub).await?);
    hub.create(&cluster(&held)).await?;
    let mut object = gitops_cluster(&held, "capiClusterRef");
    object["metadata"]["finalizers"] = json!([FINALIZER]);
    hub.create(&object).await?;
    hub.create(&gitops_cluster(&fresh, "capiClusterRef"))
        .await?;

    let _pod = hub
        .controllers()
        .arg("--capi-enabled=false")
        .start()
        .await?;
    let off = "Ready=False CAPINotEnabled";
    assert!(reports(&hub, &fresh, off).await?["metadata"]["finalizers"].is_null());
    assert_eq!(
        reports(&hub, &held, off).await?["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    hub.delete(GITOPS_CLUSTER, &held).await?;
    hub.gone(GITOPS_CLUSTER, &held).await
}

#[tokio::test]
async fn by_default_a_cluster_is_called_at_most_every_thirty_seconds() -> Result<()> {
    let help = Cmd::new("fleet-webhook")
        .words("reconcile -h")
        .ok()
        .await?
        .stdout;
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        help.contains("[env: FLEET_GITOPS_PROBE_INTERVAL=] [default: 30s]"),
        "{help}"
    );
    Ok(())
}
