//! `doctor` on all that enforcement depends on.

use anyhow::Result;
use fleet_tests::{
    Kind, eventually,
    fixtures::{application, cluster_secret},
    kinds,
    objects::items,
};
use serde_json::json;

use crate::install::hub::{POLICY, WEBHOOK, empty_hub, ensure_found, findings, set_policy};

const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");
const MANAGED_CLUSTERS: &str = "managedclusters.cluster.open-cluster-management.io";

#[tokio::test]
async fn a_guard_that_cannot_work_is_found() -> Result<()> {
    let hub = empty_hub().await?;
    let member = hub.with_server("https://prod.invalid")?;
    hub.create(&cluster_secret("prod", &member)?).await?;
    hub.create(&application("default", "shop", &["prod", "local"]))
        .await?;
    hub.install("").await?;
    let _webhook = hub.webhook().start().await?;
    let sound = eventually("no findings", || hub.fleet("doctor").ok()).await?;
    sound
        .stderr_has("`vela cluster detach`")?
        .stderr_has("`kubectl fleet rename`")?
        .lacks("not checked:")?;

    let no_deletes =
        r#"[{"op":"replace","path":"/webhooks/0/rules/0/operations","value":["CREATE","UPDATE"]}]"#;
    let patch = hub.kubectl("patch validatingwebhookconfiguration fleet-webhook --type json -p");
    patch.arg(no_deletes).ok().await?;
    ensure_found(&findings(&hub).await?, "webhook", "other rules")?;
    hub.fleet("detach prod").fails("in use").await?;
    hub.fleet("install").ok().await?;

    hub.create(&application("default", "blog", &["gone"]))
        .await?;
    let rules = json!({"usageRules": [
        {"resource": "limitranges", "jsonPath": ".metadata.labels.cluster"},
        {"group": "core.oam.dev", "resource": "application", "jsonPath": ".spec.cluster"},
        {"group": "typo.example", "resource": "things", "jsonPath": ".spec.cluster"},
    ]});
    set_policy(&hub, &rules.to_string()).await?;
    let found = findings(&hub).await?;
    ensure_found(&found, "usage limitranges", "may not get, list, watch")?;
    ensure_found(
        &found,
        "usage application.core.oam.dev",
        "did you mean applications?",
    )?;
    ensure_found(&found, "usage things.typo.example", "no such resource")?;
    ensure_found(&found, "missing gone", "Application default/blog")?;
    assert_eq!(found.len(), 4, "{found:#?}");

    set_policy(&hub, "registryNamespace: elsewhere").await?;
    ensure_found(&findings(&hub).await?, "webhook", "hooks guard vela-system")?;
    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    ensure_found(&findings(&hub).await?, "policy", "deleted")?;
    Ok(())
}

#[tokio::test]
async fn a_lost_right_and_stopped_controllers_are_found() -> Result<()> {
    let hub = empty_hub().await?;
    hub.install_crds(&[MANAGED_CLUSTERS]).await?;
    hub.install("--controllers inventory").await?;
    let _webhook = hub.webhook().start().await?;
    let finds = async |about, words| {
        eventually(words, || async {
            ensure_found(&findings(&hub).await?, about, words)
        })
        .await
    };
    for (kind, name, resource, words) in [
        (
            ROLE,
            WEBHOOK,
            "configmaps",
            "list configmaps fleet-policy in kubectl-fleet-system",
        ),
        (ROLE, WEBHOOK, "secrets", "get secrets fleet-webhook-tls"),
        (
            ROLE,
            "vela-system/fleet-webhook-registry",
            "secrets",
            "list secrets in vela-system",
        ),
        (
            kinds::CLUSTER_ROLE,
            "fleet-webhook",
            "managedclusters",
            "list managedclusters",
        ),
    ] {
        let rules = hub.get(kind, name).await?["rules"].take();
        let fewer = Vec::from_iter(items(&rules).filter(|rule| rule["resources"][0] != resource));
        hub.patch(kind, name, &json!({"rules": fewer})).await?;
        finds("webhook fleet-webhook", words).await?;
        hub.patch(kind, name, &json!({"rules": rules})).await?;
    }

    let controllers = "kubectl-fleet-system/fleet-controllers";
    hub.patch(
        kinds::DEPLOYMENT,
        controllers,
        &json!({"spec": {"replicas": 0}}),
    )
    .await?;
    hub.fleet("install").ok().await?.stderr_has("scaled to 0")?;
    finds("rollout fleet-controllers", "scaled to 0").await?;
    hub.delete(kinds::DEPLOYMENT, controllers).await?;
    finds("rollout fleet-controllers", "has been deleted").await?;
    hub.fleet("install --controllers none").ok().await?;
    eventually("no findings", || hub.fleet("doctor").ok()).await?;
    hub.delete(kinds::CRD, MANAGED_CLUSTERS).await?;
    hub.gone(kinds::CRD, MANAGED_CLUSTERS).await
}

#[tokio::test]
async fn what_the_user_may_not_check_is_no_finding() -> Result<()> {
    let hub = empty_hub().await?;
    hub.install("").await?;
    let _webhook = hub.webhook().start().await?;
    let may = |verbs| json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}]);

    let reader = hub.user("reader", &may(json!(["list"]))).await?;
    let blind = reader
        .fleet("doctor -o json")
        .run()
        .await?
        .exited(1)?
        .json()?;
    assert_eq!(blind["items"], json!([]));
    let unchecked = json!({"check": "webhook", "needs": "create secrets in vela-system"});
    assert_eq!(blind["unchecked"][0], unchecked);

    let writer = hub.user("writer", &may(json!(["list", "create"]))).await?;
    let partial = eventually("no findings", || writer.fleet("doctor").ok()).await?;
    partial
        .stderr_has("not checked: rollout, which needs the right to get deployments.apps in kubectl-fleet-system")?
        .stderr_has("create subjectaccessreviews")?
        .stderr_has("list applications.core.oam.dev")?
        .lacks("managedclusters")?;
    Ok(())
}
