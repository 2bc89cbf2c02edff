//! A Helm release on a hub, from install to uninstall and back.

use anyhow::Result;
use fleet_core::policy::Policy;
use fleet_tests::objects::{items, text};
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{Cmd, ControlPlane, Kind, fixtures, kinds};
use serde_json::{Value, json};

use crate::helm::{helm, options, with_chart};

const POLICY: &str = "kubectl-fleet-system/fleet-policy";
const GITOPS_CRD: &str = "gitopsclusters.gitops.weave.works";

/// Installs or upgrades the release, which is stored in `namespace`.
pub fn deploy(hub: &ControlPlane, namespace: &str, values: &Value) -> Result<Cmd> {
    let words = format!("upgrade --install --create-namespace -n {namespace} fleet");
    Ok(with_chart(&words, values)?.env("KUBECONFIG", hub.path()))
}

pub async fn edit_policy(hub: &ControlPlane, policy: &str) -> Result<Value> {
    let patch = json!({"data": {"policy.yaml": policy}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &patch).await
}

async fn uninstall(hub: &ControlPlane, namespace: &str) -> Result<()> {
    let mint = format!("create token fleet-webhook -n {SYSTEM_NAMESPACE}");
    let old_pod = hub.with_token(hub.kubectl(mint).ok().await?.stdout.trim())?;
    let uninstall = helm(&format!("uninstall -n {namespace} fleet"))?;
    uninstall.env("KUBECONFIG", hub.path()).ok().await?;
    for kind in [kinds::MUTATING, kinds::VALIDATING] {
        assert_eq!(hub.list(kind, "").await?, [Value::Null; 0]);
    }
    assert_eq!(hub.list(kinds::DEPLOYMENT, "").await?, [Value::Null; 0]);
    let namespace = hub.get(kinds::NAMESPACE, SYSTEM_NAMESPACE).await?;
    assert_eq!(namespace["status"]["phase"], "Active");
    // A Pod that is still draining may get the next release's reviews, so it can still sign in.
    old_pod.kubectl("auth whoami").ok().await?;
    Ok(())
}

#[tokio::test]
async fn a_release_guards_the_hub_through_an_upgrade_and_removes_nothing_of_the_users() -> Result<()>
{
    let hub = ControlPlane::start("hub").await?;
    hub.ensure_namespace("fleet").await?;
    let mut values = json!({
        "registryNamespace": "fleet",
        "controllers": ["gitops"],
        "policy": {"reservedNames": ["hub"]},
        "failurePolicy": "Ignore",
        "integrations": {"guard": [{"kind": "argocd", "namespace": "default"}]},
    });
    let deploy = |values: &Value| deploy(&hub, SYSTEM_NAMESPACE, values);
    deploy(&values)?.ok().await?;

    // No server runs yet.
    let mut cluster = fixtures::cluster_secret("member", &hub)?;
    cluster["metadata"]["namespace"] = json!("fleet");
    let cluster = hub.create(&cluster).await?;
    let gitops_kind = Kind("gitops.weave.works/v1alpha1", "GitopsCluster");
    let gitops = json!({
        "apiVersion": gitops_kind.0, "kind": gitops_kind.1,
        "metadata": {"namespace": "default", "name": "east"}, "spec": {"secretRef": {"name": "east"}},
    });
    let gitops = fleet_tests::eventually("the CRD", || hub.apply(&gitops)).await?;

    // The server is stopped for the upgrade, or it would put a wiped caBundle back.
    let webhook = hub.webhook().start().await?;
    let bundles = async || {
        let mut bundles = Vec::new();
        for kind in [kinds::MUTATING, kinds::VALIDATING] {
            for hook in items(&hub.get(kind, "fleet-webhook").await?["webhooks"]) {
                bundles.push(text(&hook["clientConfig"]["caBundle"])?.to_owned());
            }
        }
        anyhow::Ok(bundles)
    };
    let before = webhook.until("each caBundle", &bundles).await?;
    webhook.kill();
    values["failurePolicy"] = json!("Fail");
    values["policy"]["reservedNames"] = json!(["hub", "other"]);
    deploy(&values)?.ok().await?;
    assert_eq!(bundles().await?, before);
    let delete = hub.kubectl("delete secret -n fleet member --dry-run=server");
    let fails_closed = || delete.clone().fails("failed calling webhook");
    fleet_tests::eventually("the new failure policy", fails_closed).await?;
    webhook.restart().await?;
    delete.ok().await?;

    // The server owns a field of each hook, which must not keep the hook.
    values["integrations"]["guard"] = json!([]);
    deploy(&values)?.ok().await?;
    assert_eq!(bundles().await?.len(), before.len() - 3);

    let mut moved = values.clone();
    moved["registryNamespace"] = json!("default");
    deploy(&moved)?
        .fails("would leave cluster member unguarded in fleet")
        .await?;

    let policy = hub.get(kinds::CONFIG_MAP, POLICY).await?;
    uninstall(&hub, SYSTEM_NAMESPACE).await?;
    webhook.kill();
    assert_eq!(hub.get(kinds::SECRET, "fleet/member").await?, cluster);
    assert_eq!(hub.get(kinds::CONFIG_MAP, POLICY).await?, policy);
    assert_eq!(hub.get(gitops_kind, "default/east").await?, gitops);
    let anyone = "auth can-i get configmap/fleet-policy -n kubectl-fleet-system --as anyone";
    hub.kubectl(anyone).ok().await?;
    let crd = hub.get(kinds::CRD, GITOPS_CRD).await?;
    assert_eq!(crd["metadata"].get("deletionTimestamp"), None);

    deploy(&json!({}))?
        .fails("a policy that these values would replace")
        .await?;
    deploy(&values)?.ok().await?;
    let _webhook = hub.webhook().start().await?;

    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    deploy(&moved)?
        .fails("would leave cluster member unguarded in fleet")
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_hub_accepts_every_option_and_keeps_a_policy_that_was_edited_by_hand() -> Result<()> {
    let hub = ControlPlane::start("hub").await?;
    let mut values = options();
    hub.ensure_namespace(text(&values["registryNamespace"])?)
        .await?;
    deploy(&hub, "default", &values)?.ok().await?;

    let stored = hub.get(kinds::CONFIG_MAP, POLICY).await?;
    let mut wanted = values["policy"].clone();
    wanted["registryNamespace"] = values["registryNamespace"].clone();
    assert_eq!(
        Policy::parse(text(&stored["data"]["policy.yaml"])?)?,
        Policy::parse(&wanted.to_string())?
    );
    let account = format!("system:serviceaccount:{SYSTEM_NAMESPACE}:fleet-webhook");
    hub.kubectl(format!("auth can-i watch configmaps -A --as {account}"))
        .ok()
        .await?;
    let network = hub
        .list(
            Kind("networking.k8s.io/v1", "NetworkPolicy"),
            SYSTEM_NAMESPACE,
        )
        .await?;
    assert_eq!(
        network[0]["spec"]["ingress"],
        json!([
            {"ports": [{"port": "admin", "protocol": "TCP"}], "from": [{"namespaceSelector": {}}]},
            {"ports": [{"port": "https", "protocol": "TCP"}], "from": values["networkPolicy"]["webhookFrom"]},
        ])
    );

    let edited = edit_policy(&hub, "registryNamespace: '123'\nreservedNames: [mine]").await?;
    deploy(&hub, "default", &values)?
        .fails("set policy.create=false")
        .await?;
    values["policy"]["create"] = json!(false);
    deploy(&hub, "default", &values)?.ok().await?;
    values["registryNamespace"] = json!("default");
    deploy(&hub, "default", &values)?
        .fails("names the registry namespace 123")
        .await?;
    uninstall(&hub, "default").await?;
    assert_eq!(
        hub.get(kinds::CONFIG_MAP, POLICY).await?["data"],
        edited["data"]
    );
    Ok(())
}

#[tokio::test]
async fn a_release_takes_over_what_the_plugin_installed() -> Result<()> {
    let hub = ControlPlane::start("hub").await?;
    let values = json!({
        "controllers": ["gitops"],
        "integrations": {"guard": [{"kind": "argocd", "namespace": "default"}]},
    });
    let with = |name: &str, value: Value| {
        let mut values = values.clone();
        values[name] = value;
        deploy(&hub, SYSTEM_NAMESPACE, &values)
    };
    let refuses = async |name, value, words| {
        let takeover = with(name, value)?.arg("--take-ownership");
        takeover.fails(words).await.map(drop)
    };
    let unfinished = hub.fleet("install --image x").spawn()?;
    unfinished
        .until("its hooks", || hub.get(kinds::VALIDATING, "fleet-webhook"))
        .await?;
    unfinished.kill();
    refuses("port", json!(8443), "has not finished").await?;
    hub.fleet("install --no-wait --url https://127.0.0.1:1")
        .ok()
        .await?;
    refuses("port", json!(8443), "runs outside the hub").await?;
    hub.install("--controllers gitops --guard argocd=default")
        .await?;
    refuses("port", json!(9443), "has its port https at 8443").await?;
    refuses("controllers", json!([]), "controllers are installed").await?;
    refuses(
        "integrations",
        json!({}),
        "integrations that these values would replace",
    )
    .await?;

    let webhook = hub.webhook().start().await?;
    let with_tag = |tag| with("image", json!({"tag": tag}));
    let is_helm_3 = helm("version --short")?
        .ok()
        .await?
        .stdout
        .starts_with("v3");
    let client_side = (!is_helm_3).then_some("--server-side=false");
    with_tag("first")?
        .arg("--take-ownership")
        .args(client_side)
        .ok()
        .await?;
    with_tag("second")?.ok().await?;
    let deployment = hub
        .get(
            kinds::DEPLOYMENT,
            &format!("{SYSTEM_NAMESPACE}/fleet-webhook"),
        )
        .await?;
    assert!(
        text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])?
            .ends_with(":second")
    );
    webhook.ready().await?;
    uninstall(&hub, SYSTEM_NAMESPACE).await?;
    hub.get(kinds::CONFIG_MAP, POLICY).await?;
    hub.get(kinds::CRD, GITOPS_CRD).await.map(drop)
}
