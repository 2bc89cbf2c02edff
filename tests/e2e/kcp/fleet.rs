//! A workspace as the hub.

use anyhow::Result;
use fleet_tests::objects::{items, text};
use fleet_tests::pod::SYSTEM_NAMESPACE;
use fleet_tests::{Cmd, crds, eventually, fixtures, kinds, net, unique};

use crate::support::stage::Stage;

#[tokio::test]
async fn the_fleet_is_installed_guarded_and_run_in_a_workspace() -> Result<()> {
    let mut stage = Stage::take().await?;
    let (workspace, member) = (stage.workspace().await?, stage.hub);
    let address = net::reserve()?;
    workspace.install_crds(&[crds::APPLICATIONS]).await?;
    workspace
        .fleet(format!("install --url https://{address} --no-wait"))
        .ok()
        .await?;

    let configurations = workspace.configurations().await?;
    assert!(configurations.keys().eq(["fleet-webhook"]));
    for kind in [kinds::VALIDATING, kinds::MUTATING] {
        for webhook in items(&workspace.get(kind, "fleet-webhook").await?["webhooks"]) {
            assert!(
                text(&webhook["clientConfig"]["url"])?.starts_with(&format!("https://{address}/"))
            );
        }
    }
    for workload in [
        "/apis/apps/v1/namespaces/NS/deployments",
        "/api/v1/namespaces/NS/services",
    ] {
        let path = workload.replace("NS", SYSTEM_NAMESPACE) + "/fleet-webhook";
        assert_eq!(
            workspace
                .request(http::Method::GET, &path, &serde_json::Value::Null)
                .await?
                .status,
            404
        );
    }

    let account = workspace
        .service_account(SYSTEM_NAMESPACE, "fleet-webhook")
        .await?;
    let flags = format!(
        "serve --kubeconfig {account} --listen {address} --admin-listen {}",
        net::reserve()?
    );
    let webhook = Cmd::new("fleet-webhook").words(flags).spawn()?;
    webhook
        .until("admission to be enforced", || {
            workspace.admission_is_enforced()
        })
        .await?;

    let name = unique("prod");
    let secret = format!("{}/{name}", fixtures::REGISTRY);
    let join = workspace.fleet(format!("join {member} --name {name}"));
    // The two configurations get their CA one after the other.
    eventually("the join", || join.clone().ok())
        .await?
        .lacks(member.token()?)?;
    let stored = workspace.get(kinds::SECRET, &secret).await?;
    assert_eq!(
        stored["metadata"]["annotations"]["kubectl-fleet.dev/created-by"],
        "admin"
    );
    let listed = workspace.fleet("list -o json").ok().await?.json()?;
    let names: Vec<_> = items(&listed["items"]).map(|item| &item["name"]).collect();
    assert_eq!(names, ["local", &name]);

    workspace
        .create(&fixtures::application("default", &name, &[&name]))
        .await?;
    workspace
        .kubectl(format!("delete secret -n {} {name}", fixtures::REGISTRY))
        .fails("in use")
        .await?;
    workspace
        .fleet(format!("detach {name} -y"))
        .fails("in use")
        .await?;
    workspace
        .delete(kinds::APPLICATION, &format!("default/{name}"))
        .await?;
    let detach = workspace.fleet(format!("detach {name} -y"));
    eventually("the detach", || detach.clone().ok()).await?;
    assert!(workspace.find(kinds::SECRET, &secret).await?.is_none());

    workspace.fleet("uninstall -y").ok().await?;
    assert!(workspace.configurations().await?.is_empty());
    assert!(!webhook.logs().contains(member.token()?));
    Ok(())
}
