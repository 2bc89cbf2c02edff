//! The rights that docs/reference/security.md gives for each command.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::{eventually, unique};
use serde_json::json;

use super::{ARGOCD, FLUX, stage};

#[tokio::test]
async fn each_command_works_with_the_rights_that_the_manual_gives_it() -> Result<()> {
    let hub = stage().await?;
    let [first, name] = ["east", "west"].map(unique);
    let everything = "get,list,create,update,patch,delete";
    let join = format!(
        "join {} --service-account --name {first}",
        hub.member.admin()
    );
    let moved = hub.member.url().replace("127.0.0.1", "localhost");
    // Each with its verbs on the registry's Secrets, and on those where copies are published.
    for (command, in_registry, of_copies) in [
        (join, everything, None),
        ("list -o wide".into(), "list", None),
        (format!("describe {first}"), "get", None),
        (format!("probe {first}"), "get", None),
        (format!("labels add {first} env=prod"), "get,patch", None),
        ("export-config --direct -l env=prod".into(), "list", None),
        (format!("alias {first} East"), "get,patch", None),
        (format!("list {first}"), "get", None),
        (format!("each {first} -- version"), "get", None),
        (format!("protect {first}"), "get,patch", None),
        (format!("unprotect {first}"), "get,patch", None),
        (format!("rotate {first}"), "get,list,update", Some("list")),
        (format!("endpoint {first} {moved}"), "get,update", None),
        (format!("rename {first} {name}"), everything, None),
        (format!("detach {name}"), "get,list,delete", None),
    ] {
        let account = unique("user");
        let user = hub.user(&account, &json!([])).await?;
        let copies = of_copies
            .into_iter()
            .flat_map(|verbs| [(ARGOCD, verbs), (FLUX, verbs)]);
        for (namespace, verbs) in copies.chain([(REGISTRY, in_registry)]) {
            let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": Vec::from_iter(verbs.split(','))});
            let (version, metadata) = (
                "rbac.authorization.k8s.io/v1",
                json!({"name": account, "namespace": namespace}),
            );
            hub.create(&json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [rule]})).await?;
            hub.create(&json!({
                "apiVersion": version,
                "kind": "RoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "default"}],
            }))
            .await?;
            let right =
                json!({"verb": rule["verbs"][0], "resource": "secrets", "namespace": namespace});
            eventually("the rights to apply", || async {
                ensure!(
                    hub.may(&format!("system:serviceaccount:default:{account}"), &right)
                        .await?
                );
                Ok(())
            })
            .await?;
        }
        user.fleet(&command).ok().await?.lacks("stays valid")?;
        if command.starts_with("rotate") {
            // The controller knows an ordinary user's token for this hub's own.
            let (old, pod) = (hub.token(&first).await?, hub.replica().start().await?);
            hub.backdate(&first).await?;
            hub.rotated(&first, &old).await?;
            pod.stop().await?;
        }
    }
    assert_eq!(hub.valid_tokens(&first).await?.len(), 0);
    Ok(())
}
