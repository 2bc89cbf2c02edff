//! What is applied, that it works, and that it stays so.

use anyhow::{Result, ensure};
use fleet_tests::objects::text;
use fleet_tests::pki::Authority;
use fleet_tests::{Kind, base64, crds, eventually, kinds, unique};
use serde_json::{Value, json};

use crate::support::manager::Manager;
use crate::support::server::Server;
use crate::support::stage::Stage;
use crate::support::workspace::*;

const BINDING: Kind = Kind(
    "cluster.open-cluster-management.io/v1beta2",
    "ManagedClusterSetBinding",
);

/// Creates and deletes an object of each guarded kind.
async fn write_each_kind(workspace: &Workspace, name: &str) -> Result<()> {
    for (kind, namespace, spec) in [
        (
            kinds::MANAGED_CLUSTER,
            None,
            json!({"hubAcceptsClient": false}),
        ),
        (kinds::MANIFEST_WORK, Some("default"), json!({})),
        (BINDING, Some("default"), json!({})),
    ] {
        let metadata = json!({"name": name, "namespace": namespace});
        workspace
            .create(
                &json!({"apiVersion": kind.0, "kind": kind.1, "metadata": metadata, "spec": spec}),
            )
            .await?;
        workspace
            .delete(kind, &format!("{}/{name}", namespace.unwrap_or_default()))
            .await?;
    }
    Ok(())
}

async fn install_guarded_kinds(workspace: &Workspace) -> Result<()> {
    let bindings = "managedclustersetbindings.cluster.open-cluster-management.io";
    workspace
        .install_crds(&[crds::MANAGED_CLUSTERS, crds::MANIFEST_WORKS, bindings])
        .await
}

/// Writes until the two servers have had exactly these calls.
async fn writes_reach(
    workspace: &Workspace,
    manager: &Manager,
    registration: &[&str],
    work: &[&str],
) -> Result<()> {
    eventually("writes to reach the webhooks", || async {
        write_each_kind(workspace, &unique("allowed")).await?;
        let calls = (manager.registration.calls(), manager.work.calls());
        ensure!(calls.0 == registration && calls.1 == work, "{calls:?}");
        Ok(())
    })
    .await
}

const REGISTRATION_CALLS: [&str; 3] = [
    "managedclusters /mutate-cluster-open-cluster-management-io-v1-managedcluster",
    "managedclusters /validate-cluster-open-cluster-management-io-v1-managedcluster",
    "managedclustersetbindings /validate-cluster-open-cluster-management-io-v1beta2-managedclustersetbinding",
];
const WORK_CALLS: [&str; 1] =
    ["manifestworks /validate-work-open-cluster-management-io-v1-manifestwork"];

fn url(webhook: &Value) -> &str {
    text(&webhook["clientConfig"]["url"]).unwrap_or_default()
}

#[tokio::test]
async fn writes_in_the_workspace_reach_the_rendered_urls_under_the_rendered_ca() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (pod, workspace, manager) = stage.working().await?;
    install_guarded_kinds(&workspace).await?;
    writes_reach(&workspace, &manager, &REGISTRATION_CALLS, &WORK_CALLS).await?;
    let denial = write_each_kind(&workspace, "refused").await.unwrap_err();
    assert!(
        format!("{denial:#}").contains("denied the request"),
        "{denial:#}"
    );

    let all = workspace.configurations().await?;
    assert!(all.keys().eq([
        CLUSTER_MUTATOR,
        BINDING_VALIDATOR,
        CLUSTER_VALIDATOR,
        WORK_VALIDATOR
    ]));
    for (name, configuration) in &all {
        let webhook = &configuration["webhooks"][0];
        assert_eq!(webhook["name"], *name);
        assert_eq!(webhook["failurePolicy"], "Fail");
        assert_eq!(webhook["sideEffects"], "None");
        assert_eq!(webhook["timeoutSeconds"], 10);
        assert_eq!(webhook["admissionReviewVersions"], json!(["v1beta1", "v1"]));
        assert_eq!(
            webhook["rules"][0]["operations"],
            json!(["CREATE", "UPDATE"])
        );
        let version = if name == BINDING_VALIDATOR {
            "v1beta2"
        } else {
            "*"
        };
        assert_eq!(webhook["rules"][0]["apiVersions"], json!([version]));
    }
    assert!(!pod.logs().contains(stage.gate.admin().token()?));
    Ok(())
}

#[tokio::test]
async fn the_older_paths_come_by_a_flag() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    install_guarded_kinds(&workspace).await?;
    let manager = Manager::start(stage.hub, workspace.relative()).await?;
    let _pod = stage
        .controller()?
        .arg("--legacy-webhook-paths")
        .start()
        .await?;
    workspace
        .has_webhooks(|webhook| {
            webhook["admissionReviewVersions"] == json!(["v1beta1"])
                && webhook["rules"][0]["apiVersions"] == json!(["*"])
        })
        .await?;
    let registration = [
        "managedclusters /apis/admission.cluster.open-cluster-management.io/v1/managedclustermutators",
        "managedclusters /apis/admission.cluster.open-cluster-management.io/v1/managedclustervalidators",
        "managedclustersetbindings /apis/admission.cluster.open-cluster-management.io/v1/managedclustersetbindingvalidators",
    ];
    let work =
        ["manifestworks /apis/admission.work.open-cluster-management.io/v1/manifestworkvalidators"];
    writes_reach(&workspace, &manager, &registration, &work).await
}

#[tokio::test]
async fn a_new_ca_and_a_new_port_are_applied_once_the_servers_have_them() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, workspace, mut manager) = stage.working().await?;
    install_guarded_kinds(&workspace).await?;
    let before = workspace.configurations().await?;

    let ca = Authority::new("rotated")?;
    manager.set_ca(&ca.pem()).await?;
    workspace
        .blocked("WebhookUnreachable", "not signed by the CA bundle")
        .await?;
    assert_eq!(workspace.configurations().await?, before);

    let pair = ca.server(&["127.0.0.1"])?;
    manager.registration.present(&pair)?;
    manager.work.present(&pair)?;
    workspace
        .has_webhooks(|webhook| webhook["clientConfig"]["caBundle"] == base64(ca.pem()))
        .await?;

    manager.work = Server::start(&pair)?;
    manager.set_node_port("work", manager.work.port).await?;
    writes_reach(&workspace, &manager, &REGISTRATION_CALLS, &WORK_CALLS).await?;
    workspace.applied().await.map(drop)
}

#[tokio::test]
async fn edits_and_deletions_in_the_workspace_are_undone() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (_pod, workspace, manager) = stage.working().await?;
    let before = workspace.configurations().await?;

    let mut edited = workspace.get(kinds::VALIDATING, CLUSTER_VALIDATOR).await?;
    edited["webhooks"][0]["failurePolicy"] = json!("Ignore");
    edited["webhooks"][0]["matchConditions"] = json!([{"name": "never", "expression": "false"}]);
    edited["metadata"]["annotations"]
        .as_object_mut()
        .unwrap()
        .remove("kubectl-fleet.dev/cluster-manager");
    edited["metadata"]["labels"] = json!({"theirs": "kept"});
    workspace.replace(&edited).await?;
    workspace.delete(kinds::MUTATING, CLUSTER_MUTATOR).await?;

    workspace
        .has_webhooks(|webhook| *webhook == before[text(&webhook["name"]).unwrap()]["webhooks"][0])
        .await?;
    let metadata = &workspace.get(kinds::VALIDATING, CLUSTER_VALIDATOR).await?["metadata"];
    assert_eq!(metadata["labels"]["theirs"], "kept");
    assert_eq!(
        metadata["annotations"]["kubectl-fleet.dev/cluster-manager"],
        manager.name
    );
    Ok(())
}

#[tokio::test]
async fn a_restart_writes_nothing_unless_a_host_has_changed() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (pod, workspace, manager) = stage.working().await?;
    pod.stop().await?;
    stage.gate.forget();
    pod.restart().await?;
    // The second pass is the one that the watches ask for.
    pod.until("two passes", || async {
        ensure!(
            pod.metric("fleet_controller_reconciles_total", &[]).await? >= 2.0,
            "too few"
        );
        let reads = stage
            .gate
            .requests()
            .iter()
            .filter(|seen| seen.path.ends_with(WORK_VALIDATOR))
            .count();
        ensure!(reads >= 2, "{reads} reads");
        Ok(())
    })
    .await?;
    pod.stop().await?;
    assert!(stage.gate.writes().is_empty(), "{:?}", stage.gate.writes());

    // Only the check would notice that the certificates name neither host.
    let _pod = stage
        .controller()?
        .arg("--work-webhook-host=::ffff:127.0.0.1")
        .arg("--registration-webhook-host=127.0.0.2")
        .arg("--skip-webhook-check")
        .start()
        .await?;
    let registration = format!("https://127.0.0.2:{}/", manager.registration.port);
    let work = format!("https://[::ffff:127.0.0.1]:{}/", manager.work.port);
    workspace
        .has_webhooks(|webhook| {
            url(webhook).starts_with(if webhook["name"] == WORK_VALIDATOR {
                &work
            } else {
                &registration
            })
        })
        .await
}

#[tokio::test]
async fn todays_default_mode_has_its_own_namespace_and_needs_the_port_flags() -> Result<()> {
    let mut stage = Stage::take().await?;
    let workspace = stage.workspace().await?;
    let manager = Manager::prepare(stage.hub, &unique("kcp"), "Default").await?;
    manager
        .set_service("work", json!({"ports": [{"port": 9443}]}))
        .await?;
    manager.report(&[("Applied", "True")]).await?;
    manager.annotate(Some(workspace.relative())).await?;
    let controller = stage
        .controller()?
        .arg(format!("--work-webhook-port={}", manager.work.port));
    let _pod = controller
        .arg("--registration-webhook-port=1")
        .start()
        .await?;

    workspace.applied().await?;
    let all = workspace.configurations().await?;
    for (name, port) in [
        (WORK_VALIDATOR, manager.work.port),
        (CLUSTER_MUTATOR, manager.registration.port),
    ] {
        assert!(url(&all[name]["webhooks"][0]).starts_with(&format!("https://127.0.0.1:{port}/")));
    }
    Ok(())
}
