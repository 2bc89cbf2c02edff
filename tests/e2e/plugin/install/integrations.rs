//! The hooks, rights and controllers that `install` derives from `integrations.yaml`.

use anyhow::{Context, Result, ensure};
use fleet_tests::{
    Kind, Kubeconfig, Proxy, eventually, kinds,
    objects::{items, text},
    scratch,
};
use fleet_tools::integrations::Integrations;
use serde_json::{Value, json};

use super::hub::{POLICY, empty_hub, ensure_found, findings};

const CONTROLLERS: &str = "kubectl-fleet-system/fleet-controllers";
const FILE: &str = "# Ours.
publish:
  - {kind: flux, namespace: flux-system, selector: env=prod}
  - {kind: clusterprofile, namespace: view}
autoJoin:
  - {kind: capi, namespace: capi}
";

async fn stored_file(hub: &Kubeconfig) -> Result<Value> {
    Ok(hub.get(kinds::CONFIG_MAP, POLICY).await?["data"]["integrations.yaml"].take())
}

async fn edit_file(hub: &Kubeconfig, text: &str) -> Result<()> {
    let edit = json!({"data": {"integrations.yaml": text}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &edit).await.map(drop)
}

async fn hooks(hub: &Kubeconfig) -> Result<Value> {
    Ok(hub.get(kinds::VALIDATING, "fleet-webhook").await?["webhooks"].take())
}

/// The hooks, and every role and binding of the hub.
async fn hooks_and_rights(hub: &Kubeconfig) -> Result<Vec<Value>> {
    let mut all = vec![hooks(hub).await?];
    for kind in ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"] {
        all.extend(
            hub.list(Kind("rbac.authorization.k8s.io/v1", kind), "")
                .await?,
        );
    }
    Ok(all)
}

async fn has_rights(hub: &Kubeconfig, rights: &[(&str, &str, bool)]) -> Result<()> {
    for (account, right, is_granted) in rights {
        let user = format!("system:serviceaccount:kubectl-fleet-system:fleet-{account}");
        eventually(right, || async {
            let asked = hub
                .kubectl(format!("auth can-i {right} --as {user}"))
                .run()
                .await?;
            ensure!(asked.stdout.starts_with("yes") == *is_granted, "{asked}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn hooks_and_rights_come_and_go_with_their_entries_and_copies_outlast_an_uninstall()
-> Result<()> {
    let hub = empty_hub().await?;
    for namespace in ["argocd", "flux-system", "view", "capi"] {
        hub.ensure_namespace(namespace).await?;
    }
    let copy = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {
        "namespace": "flux-system", "name": "fleet-kubeconfig-prod", "labels": {"kubectl-fleet.dev/copy-of": "prod"},
    }});
    hub.create(&copy).await?;
    hub.install("--controllers none").await?;
    // Stopped once it has set each caBundle, so that `install` alone gives new hooks theirs.
    hub.webhook().start().await?.kill();
    let plain = hooks_and_rights(&hub).await?;
    assert_eq!(stored_file(&hub).await?, Value::Null);

    let proxy = Proxy::start(&hub)?;
    let install = |words: &str| proxy.admin().fleet(format!("install --no-wait {words}"));
    let with_file =
        |text| anyhow::Ok(install("--integrations").arg(scratch::file("integrations.yaml", text)?));
    with_file(FILE)?
        .arg("--dry-run=server")
        .ok()
        .await?
        .stderr_has("integrations.yaml configured")?;
    assert_eq!(hooks_and_rights(&hub).await?, plain);
    assert_eq!(stored_file(&hub).await?, Value::Null);
    proxy.forget();
    with_file(FILE)?.ok().await?;
    let mut writes = proxy.requests();
    writes.retain(|request| request.method == "PATCH" || request.method == "POST");
    let last = |part| {
        writes
            .iter()
            .rposition(|write| write.path.contains(part))
            .context(part)
    };
    assert!(last("rolebindings")? < last("subjectaccessreviews")?);
    assert!(last("subjectaccessreviews")? < last("configmaps")?);
    install("--publish flux")
        .ok()
        .await?
        .lacks("configured")?
        .lacks("created")?
        .lacks("deleted")?;
    assert_eq!(stored_file(&hub).await?, FILE);

    install("--guard argocd").ok().await?;
    assert!(text(&stored_file(&hub).await?)?.starts_with("# Ours.\n"));
    assert_eq!(
        Integrations::parse(text(&stored_file(&hub).await?)?)?,
        Integrations::parse(&format!(
            "{FILE}guard: [{{kind: argocd, namespace: argocd}}]"
        ))?
    );
    let all = hooks(&hub).await?;
    let added = items(&all).skip(items(&plain[0]).count()).map(|hook| {
        assert_eq!(
            hook["clientConfig"]["caBundle"],
            plain[0][0]["clientConfig"]["caBundle"]
        );
        json!([
            hook["name"],
            hook["namespaceSelector"]["matchExpressions"][0]["values"]
        ])
    });
    assert_eq!(
        Value::from_iter(added),
        json!([
            ["argocd.kubectl-fleet.dev", ["argocd"]],
            ["copies.kubectl-fleet.dev", ["argocd", "flux-system"]],
            ["draining.kubectl-fleet.dev", null]
        ])
    );
    has_rights(
        &hub,
        &[
            ("webhook", "watch secrets -n argocd", true),
            ("webhook", "get namespace/flux-system", true),
            ("webhook", "get namespace/view", false),
            ("webhook", "list secrets -n flux-system", false),
            ("controllers", "delete secrets -n flux-system", true),
            ("controllers", "get secrets -n capi", true),
            ("controllers", "list secrets -n capi", false),
            ("controllers", "get secrets -n argocd", false),
            ("controllers", "get secrets -n view", false),
        ],
    )
    .await?;

    let deployment = hub.get(kinds::DEPLOYMENT, CONTROLLERS).await?;
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["args"],
        json!(["reconcile", "--controllers=capi", "--controllers=publish"])
    );

    // With no server, what a hook selects fails.
    let label = "label secret fleet-kubeconfig-prod -n flux-system a=b --dry-run=server";
    eventually("the hook", || {
        hub.kubectl(label).fails("copies.kubectl-fleet.dev")
    })
    .await?;
    // Of the controller's updates, only those of labels need it.
    let as_controller = "--as=system:serviceaccount:kubectl-fleet-system:fleet-controllers";
    hub.kubectl(label)
        .arg(as_controller)
        .fails("copies.kubectl-fleet.dev")
        .await?;
    hub.kubectl(label.replacen("label", "annotate", 1))
        .arg(as_controller)
        .ok()
        .await?;
    hub.kubectl("create secret generic other -n argocd --dry-run=server")
        .ok()
        .await?;

    with_file("")?.arg("--prune").ok().await?;
    assert_eq!(hooks_and_rights(&hub).await?, plain);
    assert_eq!(stored_file(&hub).await?, Value::Null);

    let copy = hub.create(&copy).await?;
    with_file(FILE)?.ok().await?;
    hub.fleet("uninstall").ok().await?;
    let left = json!(
        hub.list(Kind("rbac.authorization.k8s.io/v1", "RoleBinding"), "")
            .await?
    );
    assert!(!left.to_string().contains("kubectl-fleet.dev/integration"));
    assert_eq!(stored_file(&hub).await?, FILE);
    assert_eq!(
        hub.get(kinds::SECRET, "flux-system/fleet-kubeconfig-prod")
            .await?,
        copy
    );
    Ok(())
}

#[tokio::test]
async fn an_edit_by_hand_is_found_and_a_broken_or_lost_file_removes_nothing() -> Result<()> {
    let hub = empty_hub().await?;
    for namespace in ["argocd", "capi"] {
        hub.ensure_namespace(namespace).await?;
    }
    hub.install("--controllers none").await?;
    let _webhook = hub.webhook().start().await?;
    edit_file(
        &hub,
        "guard: [{kind: argocd, namespace: argocd}]\nautoJoin: [{kind: capi, namespace: capi}]",
    )
    .await?;
    let found = findings(&hub).await?;
    ensure_found(&found, "integrations guard argocd=argocd", "no hook")?;
    ensure_found(
        &found,
        "integrations autoJoin capi=capi",
        "may not get clusters",
    )?;
    hub.fleet("install").ok().await?;
    eventually("no findings", || hub.fleet("doctor").ok()).await?;

    let args = "/spec/template/spec/containers/0/args";
    let no_capi = json!([{"op": "replace", "path": args, "value": ["reconcile"]}]);
    let patch = "patch -n kubectl-fleet-system deployment/fleet-controllers --type json -p";
    hub.kubectl(format!("{patch} {no_capi}")).ok().await?;
    ensure_found(
        &findings(&hub).await?,
        "integrations",
        "capi controller does not run",
    )?;

    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]);
    let reader = hub.user("reader", &rules).await?;
    let blind = reader.fleet("doctor").run().await?;
    blind
        .stderr_has("no findings")?
        .stderr_has("list applications.argoproj.io")?;

    let installed = hooks_and_rights(&hub).await?;
    edit_file(&hub, "gaurd: []").await?;
    ensure_found(&findings(&hub).await?, "integrations", "gaurd")?;
    hub.fleet("install").fails("--integrations FILE").await?;
    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    hub.fleet("install")
        .fails("deleted with its integrations")
        .await?;
    assert_eq!(hooks_and_rights(&hub).await?, installed);
    let empty = hub.fleet("install --no-wait --integrations /dev/null");
    empty.clone().fails("--prune").await?;
    empty
        .arg("--prune")
        .ok()
        .await?
        .stderr_has("role/fleet-webhook-argocd deleted")?;
    Ok(())
}

#[tokio::test]
async fn several_auto_join_entries_must_keep_their_namespaces_apart() -> Result<()> {
    let hub = empty_hub().await?;
    for namespace in ["capi", "team"] {
        hub.ensure_namespace(namespace).await?;
    }
    let install = |fields: &str| {
        let entries =
            ["capi", "team"].map(|it| format!("{{kind: capi, namespace: {it}, {fields}}}"));
        let file = scratch::file(
            "integrations.yaml",
            format!("autoJoin: [{}]", entries.join(", ")),
        )?;
        let words = "install --image fleet --no-wait --dry-run --integrations";
        anyhow::Ok(hub.fleet(words).arg(file))
    };
    let name = "name: '{name}.{namespace}'";
    install(name)?.fails("any label").await?;
    install("labels: [env]")?
        .fails("the name that is meant for")
        .await?;
    install(&format!("labels: [env], {name}"))?
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn a_file_in_utf_16_is_read_from_disk_and_is_broken_in_the_config_map() -> Result<()> {
    let hub = empty_hub().await?;
    hub.ensure_namespace("argocd").await?;
    let text = "\u{feff}guard: [{kind: argocd, namespace: argocd}]";
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let file = scratch::file("integrations.yaml", &bytes)?;
    hub.install(&format!("--prune --integrations {}", file.display()))
        .await?;

    // Where `kubectl create configmap --from-file` puts it.
    let binary = json!({
        "data": {"integrations.yaml": null},
        "binaryData": {"integrations.yaml": fleet_tests::base64(bytes)},
    });
    hub.patch(kinds::CONFIG_MAP, POLICY, &binary).await?;
    ensure_found(&findings(&hub).await?, "integrations", "UTF-8")?;
    hub.fleet("install --no-wait").fails("UTF-8").await?;

    let replace = hub.fleet("install --no-wait --integrations");
    replace.clone().arg(&file).ok().await?;
    assert_eq!(
        stored_file(&hub).await?,
        text.trim_start_matches('\u{feff}')
    );
    hub.patch(kinds::CONFIG_MAP, POLICY, &binary).await?;
    let empty = replace.arg("/dev/null");
    empty.clone().fails("--prune").await?;
    empty.arg("--prune").ok().await?;
    assert!(hub.get(kinds::CONFIG_MAP, POLICY).await?["binaryData"].is_null());
    hub.delete(kinds::CONFIG_MAP, POLICY).await?;
    hub.fleet("uninstall").ok().await.map(drop)
}

#[tokio::test]
async fn a_binary_file_is_named_once_with_the_flag_that_replaces_it() -> Result<()> {
    let hub = empty_hub().await?;
    hub.install("--controllers none").await?;
    let binary = json!({"binaryData": {"integrations.yaml": "//5tAA=="}});
    hub.patch(kinds::CONFIG_MAP, POLICY, &binary).await?;
    let once = "integrations.yaml is broken: it is under binaryData";
    ensure_found(&findings(&hub).await?, "integrations", once)?;
    let refused = hub.fleet("install --no-wait").fails(once).await?;
    refused.stderr_has("--integrations FILE").map(drop)
}
