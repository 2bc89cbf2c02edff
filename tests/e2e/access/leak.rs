//! `rotate --leaked`.

use anyhow::Result;
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::proxy::Action;
use fleet_tests::{Proxy, eventually, kinds, scratch, unbase64, unique};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn no_earlier_token_signs_in_whatever_copy_backup_or_other_hub_holds_it() -> Result<()> {
    let (hub, other) = tokio::try_join!(stage(), Registry::new())?;
    hub.join().await?;
    hub.fleet("labels add a argocd=yes").ok().await?;
    hub.fleet(PUBLISH).ok().await?;
    let file = scratch::folder("backup")?.join("fleet.json");
    hub.fleet("backup --plaintext").arg(&file).ok().await?;
    let exported = hub.fleet("export-config --direct").ok().await?.stdout;
    other
        .fleet("join - --all-contexts")
        .stdin(exported)
        .ok()
        .await?;
    let in_copy = hub.renewed("argocd/fleet-cluster-a", "").await?;
    hub.controllers.stop().await?;
    hub.fleet("rotate a --timeout 5s").run().await?;

    let stored = stored_token(&hub, REGISTRY, "a").await?;
    let account = account_of(&stored)?.replace("kube-system/", "");
    let requested = hub
        .member
        .with_token(&stored)?
        .service_account("kube-system", &account)
        .await?;
    let teams = hub.token_in(TEAMS_COPY).await?;
    let earlier = [
        &stored,
        &in_copy,
        &saved_token(&file)?,
        &other.token("a").await?,
        requested.token()?,
        &teams,
    ];
    hub.fleet("rotate a --leaked --dry-run").ok().await?;
    for token in earlier {
        assert_eq!(answer(hub.member, token).await?, 200);
    }
    hub.fleet("rotate a --leaked").ok().await?;
    for (place, token) in earlier.iter().enumerate() {
        assert_eq!(answer(hub.member, token).await?, 401, "token {place}");
    }
    let new = stored_token(&hub, REGISTRY, "a").await?;
    assert_eq!(
        (answer(hub.member, &new).await?, account_of(&new)?),
        (200, account_of(&stored)?)
    );

    hub.restart_controllers().await?;
    assert!(is_alive(hub.member, &hub.renewed(TEAMS_COPY, &teams).await?).await?);
    assert_eq!(hub.renewed("argocd/fleet-cluster-a", &in_copy).await?, new);
    Ok(())
}

#[tokio::test]
async fn a_run_that_is_cut_off_fails_with_a_working_cluster_and_the_next_finishes() -> Result<()> {
    let (registry, member) = tokio::try_join!(Registry::new(), member())?;
    let address = Proxy::start(member)?;
    for name in ["a", "twin"] {
        let join = format!(
            "join {} --name {name} --service-account --allow-duplicate",
            address.admin()
        );
        registry.fleet(join).ok().await?;
    }
    let leaked = [registry.token("a").await?, registry.token("twin").await?];
    address.intercept(|seen| match seen.method.as_str() {
        "DELETE" => Action::Fail(500, "not now".into()),
        _ => Action::Forward,
    });
    registry
        .fleet("rotate a --leaked")
        .fails("run this again")
        .await?;
    registry.fleet("probe").ok().await?;
    address.restore();
    registry.fleet("rotate a --leaked").ok().await?;
    for (name, token) in ["a", "twin"].into_iter().zip(leaked) {
        assert_eq!(answer(member, &token).await?, 401);
        assert_eq!(
            account_of(&registry.token(name).await?)?,
            account_of(&token)?
        );
    }
    registry.fleet("probe").ok().await.map(drop)
}

#[tokio::test]
async fn a_brought_token_is_ended_by_its_secret_and_a_certificate_cannot_be() -> Result<()> {
    let (registry, member) = tokio::try_join!(Registry::new(), member())?;
    let name = unique("brought");
    member
        .user(
            &name,
            &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
        )
        .await?;
    let metadata = json!({"name": name, "namespace": "default", "annotations": {"kubernetes.io/service-account.name": name}});
    let kind = "kubernetes.io/service-account-token";
    member
        .create(&json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "metadata": metadata}))
        .await?;
    let secret = format!("default/{name}");
    let token = eventually("the token", || async {
        unbase64(&member.get(kinds::SECRET, &secret).await?["data"]["token"])
    })
    .await?;
    let login = member.with_token(&token)?;
    eventually("it to sign in", || login.list(kinds::NAMESPACE, "")).await?;
    registry
        .fleet(format!("join {login} --name a --service-account=false"))
        .ok()
        .await?;
    let _other_hub = Registry::joined().await?;
    let rotated = registry.fleet("rotate a --leaked").ok().await?;
    rotated
        .stderr_has(&format!("the account {secret} is not the fleet's"))?
        .stderr_has("--take-over")?;
    assert_eq!(answer(member, &token).await?, 401);
    let new = registry.token("a").await?;
    assert_eq!(
        (answer(member, &new).await?, account_of(&new)?),
        (200, secret)
    );

    let certificate = member.certificate_user("operator", "system:masters")?;
    registry
        .fleet(format!(
            "join {certificate} --name a --overwrite --service-account=false"
        ))
        .ok()
        .await?;
    let before = registry.secrets().await?;
    registry
        .fleet("rotate a --leaked")
        .fails("cannot revoke a certificate")
        .await?;
    assert_eq!(registry.secrets().await?, before);
    Ok(())
}
