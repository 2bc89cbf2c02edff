//! Argo CD's and Flux's own programs read the copies.

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::flux::{self, Artifacts, GIT_REPOSITORY, KUSTOMIZATION};
use fleet_tests::programs::setting;
use fleet_tests::{Cmd, kinds, scratch};
use serde_json::json;

use super::revocation::is_valid;
use super::rig::*;

fn required(name: &str) -> Result<String> {
    setting(name).with_context(|| format!("{name} is not set"))
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_ARGOCD"]
async fn argo_cd_reads_a_copy_as_a_kubeconfig_that_works() -> Result<()> {
    let (program, rig, member) = (
        required("FLEET_TEST_ARGOCD")?,
        rig(BOTH).await?,
        member().await?,
    );
    let labels = json!({"app.kubernetes.io/part-of": "argocd"});
    for (kind, name, key) in [
        ("ConfigMap", "argocd-cm", "data"),
        ("Secret", "argocd-secret", "stringData"),
    ] {
        let metadata = json!({"name": name, "namespace": ARGOCD, "labels": labels});
        let data = json!({"server.secretkey": "unused"});
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, key: data});
        rig.apply(&object).await?;
    }
    let by_certificate = member.certificate_user("operator", "system:masters")?;
    for (login, user) in [
        (format!("{member} --service-account"), "kubectl-fleet-"),
        (by_certificate.to_string(), "operator"),
    ] {
        let join = format!("join {login} --name a --overwrite");
        rig.fleet(join).ok().await?;
        let has_token = user != "operator";
        (rig.until(&for_argocd("a"), |it| {
            token_in_copy(it).is_ok() == has_token
        }))
        .await?;
        let kubeconfig = scratch::folder("argocd")?.join("kubeconfig");
        Cmd::new(&program)
            .words(format!("admin cluster kubeconfig {}", member.server()))
            .arg(&kubeconfig)
            .env("ARGOCD_BINARY_NAME", "argocd")
            .env("KUBECONFIG", rig.with_namespace(ARGOCD)?.path())
            .ok()
            .await?;
        let whoami = Cmd::kubectl("auth whoami").env("KUBECONFIG", kubeconfig);
        whoami.ok().await?.stdout_has(user)?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_KUSTOMIZE_CONTROLLER and FLEET_TEST_FLUX_CRDS"]
async fn flux_applies_through_a_copy_before_and_after_a_rotation() -> Result<()> {
    flux_applies_under(BOTH).await
}

#[tokio::test]
#[ignore = "needs FLEET_TEST_KUSTOMIZE_CONTROLLER and FLEET_TEST_FLUX_CRDS"]
async fn flux_applies_through_a_teams_copy() -> Result<()> {
    let entry =
        "{kind: flux, namespace: flux-system, clusterRole: edit, memberNamespaces: [default]}";
    flux_applies_under(&format!("publish: [{entry}]")).await
}

async fn flux_applies_under(integrations: &str) -> Result<()> {
    let (rig, member) = (rig(integrations).await?, member().await?);
    let (flux, artifacts) = (flux::start_controller(&rig).await?, Artifacts::start()?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    let mut deployment = flux::kustomization(FLUX, "app", "fleet-kubeconfig-a");
    (
        deployment["spec"]["prune"],
        deployment["spec"]["retryInterval"],
    ) = (json!(false), json!("1s"));
    rig.apply(&deployment).await?;

    let first_token = rig.stored_token("a").await?;
    for revision in ["before", "after"] {
        if revision == "after" {
            rig.fleet("rotate a").ok().await?;
            // Until the member has forgotten the old token, Flux could get by with that.
            let old = member.with_token(&first_token)?;
            let refused = || async {
                ensure!(old.list(kinds::NAMESPACE, "").await.is_err());
                Ok(())
            };
            flux.until("the old token to be refused", refused).await?;
        }
        let metadata = json!({"name": "by-flux", "namespace": "default"});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"revision": revision}});
        artifacts
            .publish(&rig, "web", revision, &[manifest])
            .await?;
        let applied = || async {
            let found = member.get(kinds::CONFIG_MAP, "default/by-flux").await?;
            ensure!(found["data"]["revision"] == revision);
            Ok(())
        };
        flux.until("Flux to apply the revision", applied).await?;
    }
    assert!(!is_valid(member, &first_token).await?);
    let used = token_in_copy(&rig.present(&for_flux("a")).await?)?;
    assert_eq!(used == rig.stored_token("a").await?, integrations == BOTH);
    flux.kill();
    member.delete(kinds::CONFIG_MAP, "default/by-flux").await?;
    crate::objects::clear(&rig, GIT_REPOSITORY, FLUX).await?;
    crate::objects::clear(&rig, KUSTOMIZATION, FLUX).await
}
