//! Which writes wait for the webhook, with the entry and without.

use anyhow::{Result, ensure};
use fleet_tests::{eventually, kinds};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn only_with_the_entry_do_deletions_wait_and_nothing_else_does() -> Result<()> {
    let hub = bare_hub().await?;
    hub.install("--guard argocd").await?;
    hub.fleet("protect local")
        .fails("install --guard workloads")
        .await?;
    let webhook = hub.webhook().start().await?;
    let objects = [
        Stored::create(&hub, &application(ARGOCD, "in-cluster")).await?,
        Stored::create(&hub, &kustomization("web", "prod")).await?,
    ];
    let namespace = Stored(hub.get(kinds::NAMESPACE, FLUX).await?);
    let reviews = || webhook.metric("fleet_admission_reviews_total", &[]);
    let before = reviews().await?;
    for object in objects.iter().chain([&namespace]) {
        object.try_delete(&hub, "").await?.success()?;
    }
    ensure!(reviews().await? == before);

    hub.install("--guard workloads").await?;
    let is_checked = || async {
        let findings = hub.fleet("doctor").run().await?.stdout;
        ensure!(!findings.contains("workloads"), findings);
        Ok(())
    };
    eventually("the hooks to answer", is_checked).await?;
    webhook.kill();
    for object in &objects {
        let reply = object.try_delete(&hub, "").await?;
        ensure!(reply.message().contains("failed calling webhook"), reply);
        object
            .patch(&hub, &json!({"metadata": {"labels": {"a": "b"}}}))
            .await?;
    }
    namespace.try_delete(&hub, "").await?.success()?;
    hub.create(&application(ARGOCD, "in-cluster")).await?;
    hub.create(&kustomization("other", "prod")).await?;
    hub.fleet("doctor")
        .run()
        .await?
        .stdout_has("guard workloads")
        .map(drop)
}

#[tokio::test]
async fn the_hub_is_shown_as_protected_only_while_its_workloads_are_guarded() -> Result<()> {
    let hub = bare_hub().await?;
    hub.install("--guard workloads").await?;
    hub.fleet("protect local").ok().await?;
    let is_shown_as = async |protected: bool| {
        let described = hub.fleet("describe local -o json").ok().await?.json()?;
        ensure!(described["protected"] == protected, described);
        let advises = described["warnings"]
            .to_string()
            .contains("--guard workloads");
        ensure!(advises != protected, described);
        let status = hub.fleet("status -o json").run().await?.json()?;
        ensure!(status["items"][0]["protected"] == protected, status);
        Ok(())
    };
    is_shown_as(true).await?;
    hub.install("--prune --integrations /dev/null").await?;
    is_shown_as(false).await?;
    hub.install("--guard workloads").await?;
    is_shown_as(true).await?;
    hub.fleet("uninstall -y").ok().await?;
    is_shown_as(false).await
}
