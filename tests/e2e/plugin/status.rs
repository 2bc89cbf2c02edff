//! `status`. The manual's suite shows it on a hub that enforces.

use anyhow::Result;
use fleet_tests::{
    ControlPlane, crds,
    fixtures::{REGISTRY, argocd},
    kinds,
    objects::items,
};
use serde_json::{Value, json};

use crate::world::{World, world};

#[tokio::test]
async fn it_shows_guarded_clusters_and_claims_no_more_than_it_can_tell() -> Result<()> {
    let (hub, World { member, other, .. }) = tokio::try_join!(ControlPlane::start("hub"), world())?;
    let status = async |words: &str| {
        hub.fleet(format!("status -o json {words}"))
            .ok()
            .await?
            .json()
    };
    assert_eq!(status("").await?["rules"], "not-installed");

    hub.install_crds(crds::ARGOCD).await?;
    hub.ensure_namespace("argocd").await?;
    let mut theirs = argocd::cluster_secret("argocd", "east", other)?;
    theirs["metadata"]["labels"]["env"] = json!("prod");
    hub.create(&theirs).await?;
    hub.create(&argocd::application(
        "argocd",
        "web",
        json!({"name": "east"}),
    ))
    .await?;
    let mut copy = argocd::cluster_secret("argocd", "west", member)?;
    copy["metadata"]["labels"]["kubectl-fleet.dev/copy-of"] = json!("west");
    hub.create(&copy).await?;
    let join = format!("join {member} --name west --service-account --cluster-role view");
    hub.fleet(join).ok().await?;
    hub.fleet("protect west").ok().await?;
    hub.install("--guard argocd").await?;

    let summary = |overview: &Value| {
        let fields = ["name", "guarded", "role", "protected", "users"];
        json!(Vec::from_iter(
            items(&overview["items"]).map(|item| fields.map(|key| &item[key]))
        ))
    };
    let guarded = json!(["argocd/cluster-east", true, null, false, 1]);
    let overview = status("").await?;
    assert_eq!(
        summary(&overview),
        json!([
            ["local", false, null, false, 0],
            ["west", false, "view", true, 0],
            guarded
        ])
    );
    assert_eq!(overview["warnings"], json!([]));
    assert_eq!(overview["integrations"]["guard"][0]["namespace"], "argocd");
    assert_eq!(summary(&status("-l env=prod").await?), json!([guarded]));
    // No server answers the hooks.
    let is_failing = || async {
        hub.fleet("status")
            .ok()
            .await?
            .stdout_has("does not answer")
    };
    fleet_tests::eventually("the hooks to apply", is_failing).await?;

    let limited = hub.user("limited", &json!([])).await?;
    hub.kubectl(format!(
        "create role read -n {REGISTRY} --verb list --resource secrets"
    ))
    .ok()
    .await?;
    hub.kubectl(format!(
        "create rolebinding read -n {REGISTRY} --role read --serviceaccount default:limited"
    ))
    .ok()
    .await?;
    let seen =
        fleet_tests::eventually("the role to apply", || limited.fleet("status").ok()).await?;
    seen.stdout_has("unknown, since you may not")?
        .stderr_has("the users are unknown")?
        .stderr_has("cannot list Argo CD's clusters")?;

    hub.delete(kinds::VALIDATING, "fleet-webhook").await?;
    let unhooked = hub.fleet("status").ok().await?;
    unhooked.stderr_has("lacks the hook").map(drop)
}
