//! Whatever uses a copy uses the cluster.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::argocd::application;
use fleet_tests::fixtures::flux::{KUSTOMIZATION, helm_release, kustomization};
use fleet_tests::kinds;
use serde_json::{Value, json};

use super::{FLUX, Integrated, Known, PUBLISHED, attempt, data, integrated, labels};
use crate::hubs::{Hub, denied, secret};

#[tokio::test]
async fn each_user_of_a_copy_holds_the_copy_its_selector_and_its_cluster() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    type User = fn(&Known, &str) -> Value;
    let users: [(&str, User); 4] = [
        ("argocd", |it, _| {
            application(PUBLISHED, &it.name, json!({"name": it.name}))
        }),
        ("argocd", |it, _| {
            application(PUBLISHED, &it.name, json!({"server": it.server}))
        }),
        ("flux", |it, copy| kustomization(FLUX, &it.name, copy)),
        ("flux", |it, copy| helm_release(FLUX, &it.name, copy)),
    ];
    for (tool, user) in users {
        let cluster = Known::published(hub).await?;
        let (name, flux_copy) = (&cluster.name, cluster.flux_copy());
        let (copy, other_copy, other_tool) = match tool {
            "argocd" => (&cluster.secret, &flux_copy, "flux"),
            _ => (&flux_copy, &cluster.secret, "argocd"),
        };
        let writes = [
            (secret(name), Value::Null),
            (secret(name), labels(json!({tool: null}))),
            (copy.clone(), Value::Null),
            (
                copy.clone(),
                labels(json!({"kubectl-fleet.dev/copy-of": null})),
            ),
        ];
        for (secret, write) in &writes {
            attempt(hub, secret, write.clone()).await?.success()?;
        }
        let user = hub
            .create(&user(&cluster, &format!("fleet-kubeconfig-{name}")))
            .await?;
        for (secret, write) in writes {
            denied(
                attempt(hub, &secret, write).await?,
                403,
                "is in use by 1 object",
            )?;
        }
        attempt(hub, other_copy, Value::Null).await?.success()?;
        attempt(hub, &secret(name), labels(json!({other_tool: null})))
            .await?
            .success()?;
        attempt(hub, &secret(name), data("token", "renewed"))
            .await?
            .success()?;

        let moved = attempt(
            hub,
            &secret(name),
            data("endpoint", "https://moved.invalid:443"),
        )
        .await?;
        if user["spec"]["destination"]["server"].is_string() {
            denied(moved, 403, "by the address that this would change")?;
        } else {
            moved.success()?;
        }
        let described = hub.fleet(format!("describe {name}")).ok().await?.stdout;
        let is_user =
            |line: &str| line.starts_with("Used by:") && line.ends_with(&format!("/{name}"));
        ensure!(described.lines().any(is_user), described);
        hub.fleet(format!("detach {name} --dry-run=client"))
            .fails("is in use")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_terminating_user_counts_and_one_in_another_namespace_does_not() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let name = Known::published(hub).await?.name;
    let (copy, key) = (format!("fleet-kubeconfig-{name}"), format!("{FLUX}/{name}"));
    hub.create(&kustomization("default", &name, &copy)).await?;
    hub.try_detach(&name).await?.success()?;

    let mut held = kustomization(FLUX, &name, &copy);
    held["metadata"]["finalizers"] = json!(["finalizers.fluxcd.io"]);
    hub.create(&held).await?;
    hub.delete(KUSTOMIZATION, &key).await?;
    denied(hub.try_detach(&name).await?, 403, "wait until it is gone")?;
    hub.patch(
        KUSTOMIZATION,
        &key,
        &json!({"metadata": {"finalizers": null}}),
    )
    .await?;
    hub.becomes_detachable(&name).await
}

#[tokio::test]
async fn a_forced_detach_names_what_it_strands_and_takes_the_copies_along() -> Result<()> {
    let Integrated { hub, .. } = integrated().await?;
    let cluster = Known::published(hub).await?;
    let (name, set) = (&cluster.name, cluster.select(hub).await?);
    hub.create(&kustomization(
        FLUX,
        name,
        &format!("fleet-kubeconfig-{name}"),
    ))
    .await?;
    (hub.fleet(format!("detach {name}"))
        .fails(&format!("of ApplicationSet {set}"))
        .await?)
        .stderr_has("preserveResourcesOnDeletion keeps the workloads")?
        .stderr_has(&format!("detach {name} --drain"))?;

    for flags in ["--dry-run=server", ""] {
        (hub.fleet(format!("detach {name} --force {flags}"))
            .ok()
            .await?)
            .stderr_has(&format!("strands Application.argoproj.io {set}-{name}"))?
            .stderr_has(&format!(
                "strands Kustomization.kustomize.toolkit.fluxcd.io {FLUX}/{name}"
            ))?
            .stderr_has("set spec.suspend")?;
    }
    hub.gone(kinds::SECRET, &cluster.secret).await?;
    hub.gone(kinds::SECRET, &cluster.flux_copy()).await
}
