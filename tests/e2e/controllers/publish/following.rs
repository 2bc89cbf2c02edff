//! Copies follow their clusters and the file.

use anyhow::Result;
use fleet_tests::{Cmd, base64, kinds, scratch, unbase64};
use serde_json::{Value, json};

use super::rig::*;

fn labels(secret: &Value) -> &Value {
    &secret["metadata"]["labels"]
}

#[tokio::test]
async fn copies_follow_join_labels_renewal_rename_and_detach() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let tracked = "env=prod,app.kubernetes.io/instance=app";
    let join = format!("join {member} --name a --labels {tracked}");
    rig.fleet(join).ok().await?;
    let argocd = rig.holding(&for_argocd("a"), member.token()?).await?;
    assert_eq!(unbase64(&argocd["data"]["name"])?, "a");
    assert_eq!(unbase64(&argocd["data"]["server"])?, member.server());
    assert_eq!(
        *labels(&argocd),
        json!({
            "argocd.argoproj.io/secret-type": "cluster",
            "app.kubernetes.io/managed-by": "kubectl-fleet",
            COPY_OF: "a",
            "env": "prod",
        })
    );

    let theirs = json!({"metadata": {"labels": {"theirs": "x"}}, "stringData": {"project": "p"}});
    rig.edit(&for_argocd("a"), theirs).await?;
    rig.fleet("labels add a tier=1").ok().await?;
    rig.fleet("labels del a env").ok().await?;
    let by_certificate = member.certificate_user("operator", "system:masters")?;
    let renew = format!("join {by_certificate} --name a --overwrite");
    rig.fleet(renew).ok().await?;
    let is_renewed = |copy: &Value| token_in_copy(copy).is_err();
    let renewed = rig.until(&for_argocd("a"), is_renewed).await?;
    assert_eq!(renewed["metadata"]["uid"], argocd["metadata"]["uid"]);
    assert_eq!(renewed["data"]["project"], base64("p"));
    let has = |key| labels(&renewed).get(key).is_some();
    assert_eq!(["env", "tier", "theirs"].map(has), [false, true, true]);
    let flux = rig.until(&for_flux("a"), is_renewed).await?;
    let kubeconfig = scratch::file("kubeconfig", unbase64(&flux["data"]["value"])?)?;
    let whoami = Cmd::kubectl("auth whoami").env("KUBECONFIG", kubeconfig);
    whoami.ok().await?.stdout_has("operator")?;

    rig.at_rest(2).await?;
    rig.proxy.forget();
    rig.fleet("rename a b").ok().await?;
    for (old, new) in copies("a").iter().zip(copies("b")) {
        rig.gone(kinds::SECRET, old).await?;
        rig.present(&new).await?;
    }
    // Argo CD never had the server twice. A watch that lags may have the delete sent again later.
    let mut writes = rig.writes();
    writes.retain(|write| write.contains("/argocd/"));
    writes.dedup();
    let secrets = "/api/v1/namespaces/argocd/secrets";
    let expected = [
        format!("DELETE {secrets}/fleet-cluster-a"),
        format!("POST {secrets}"),
    ];
    assert_eq!(writes[..2], expected);

    rig.fleet("detach b").ok().await?;
    rig.at_rest(0).await?;
    assert!(!rig.pod.logs().contains(member.token()?));
    Ok(())
}

#[tokio::test]
async fn a_copy_is_put_right_and_at_rest_nothing_is_written() -> Result<()> {
    let rig = rig(BOTH).await?;
    rig.store("a", |it| it["metadata"]["labels"]["env"] = json!("prod"))
        .await?;
    for copy in copies("a") {
        let made = rig.present(&copy).await?;
        let is_right = |now: &Value| now["data"] == made["data"] && labels(now) == labels(&made);
        let mut tampered = made["data"].clone();
        for key in ["server", "config", "value"] {
            if let Some(value) = tampered.get_mut(key) {
                *value = json!(base64("https://elsewhere.invalid"));
            }
        }
        // `argocd cluster rm` takes Argo CD's label off.
        let relabelled = json!({"env": "dev", "argocd.argoproj.io/secret-type": null});
        let patch = json!({"data": tampered, "metadata": {"labels": relabelled}});
        rig.edit(&copy, patch).await?;
        rig.until(&copy, is_right).await?;
        rig.delete(kinds::SECRET, &copy).await?;
        rig.until(&copy, is_right).await?;
    }

    rig.at_rest(2).await?;
    rig.proxy.forget();
    rig.fleet("alias a Alpha").ok().await?;
    rig.restart_controller().await?;
    rig.at_rest(2).await?;
    assert_eq!(rig.writes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn an_entry_and_its_selector_are_followed_live() -> Result<()> {
    let rig = rig("").await?;
    for (name, env) in [("a", "prod"), ("b", "dev")] {
        let label = |it: &mut Value| {
            it["metadata"]["labels"]["env"] = json!(env);
            it["metadata"]["labels"]["region"] = json!("eu");
        };
        rig.store(name, label).await?;
    }
    let entry = |selector| {
        format!(
            "publish: [{{kind: flux, namespace: {FLUX}, selector: {selector}, labels: [region]}}]"
        )
    };
    rig.configure("integrations.yaml", &entry("env=prod"))
        .await?;
    let copy = rig.present(&for_flux("a")).await?;
    assert!(labels(&copy)["region"] == "eu" && labels(&copy)["env"].is_null());
    rig.at_rest(1).await?;

    rig.configure("integrations.yaml", &entry("env=dev"))
        .await?;
    rig.present(&for_flux("b")).await?;
    rig.gone(kinds::SECRET, &for_flux("a")).await?;
    rig.fleet("labels del b env").ok().await?;
    rig.gone(kinds::SECRET, &for_flux("b")).await
}

#[tokio::test]
async fn an_address_without_a_port_reaches_argo_cd_as_it_was_written() -> Result<()> {
    const WRITTEN: &str = "https://prod.invalid";
    let rig = rig(BOTH).await?;
    let member = rig.with_server(WRITTEN)?.with_token("unused")?;
    let join = format!("join {member} --name a --no-verify --create-namespace=");
    for (command, name) in [(&*join, "a"), ("rename a b", "b")] {
        rig.fleet(command).ok().await?;
        let copy = rig.present(&for_argocd(name)).await?;
        assert_eq!(fleet_tests::unbase64(&copy["data"]["server"])?, WRITTEN);
    }
    Ok(())
}
