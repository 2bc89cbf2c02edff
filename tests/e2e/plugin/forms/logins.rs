//! Ways of signing in that cannot be stored, or not whole.

use anyhow::{Context, Result};
use fleet_tests::{base64, scratch, unique};
use serde_json::{Value, json};

use super::{Form, WHO_AM_I};
use crate::world::{World, exec_user, registry, with_user, world};

#[tokio::test]
async fn a_login_that_cannot_be_stored_is_used_once_to_mint() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]);
    let jwt = member.user(&unique("oidc"), &everything).await?;
    let pair = member.ca().client("operator", "system:masters")?;
    let mut exec_certificate = exec_user("");
    let issued = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"clientCertificateData": pair.certificate, "clientKeyData": pair.key}});
    exec_certificate["exec"]["env"][0]["value"] = json!(issued.to_string());
    let oidc = json!({"name": "oidc", "config": {"id-token": jwt.token()?, "client-id": "kubectl", "idp-issuer-url": fleet_tests::net::dead_url()?}});

    for (user, cause) in [
        (exec_user(member.token()?), "exec plugin"),
        (exec_certificate, "exec plugin"),
        (json!({"auth-provider": oidc}), "auth-provider"),
        (
            json!({"token": member.token()?, "as": "root", "as-groups": ["system:masters"], "as-user-extra": {"example.com/why": ["test"]}}),
            "impersonates",
        ),
    ] {
        let form = Form::at(with_user(member, user)?);
        form.kubectl(WHO_AM_I).ok().await.context(cause)?;
        form.join(&registry, "")
            .fails(cause)
            .await?
            .stderr_has("--service-account")?;
        form.works_for_us("--service-account")
            .await
            .context(cause)?;
    }
    // No current API server takes a password.
    Form::at(with_user(
        member,
        json!({"username": "me", "password": "secret"}),
    )?)
    .join(&registry, "")
    .fails("username and password")
    .await?;
    Form::at(with_user(member, json!({}))?)
        .join(&registry, "")
        .fails("no token and no client certificate")
        .await?;
    assert!(registry.names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_exec_plugin_runs_once_and_a_missing_one_shows_its_hint() -> Result<()> {
    let World { member, .. } = world().await?;
    let (runs, mut user) = (scratch::file("runs", "")?, exec_user(member.token()?));
    user["exec"]["provideClusterInfo"] = json!(true);
    user["exec"]["args"][1] = json!(format!(
        "echo \"$KUBERNETES_EXEC_INFO\" >> {}; printf %s \"$CREDENTIAL\"",
        runs.display()
    ));
    Form::at(with_user(member, user.clone())?)
        .kubectl("fleet list -o wide")
        .ok()
        .await?;
    let only_run: Value = serde_json::from_str(&std::fs::read_to_string(&runs)?)?;
    assert_eq!(only_run["spec"]["cluster"]["server"], member.server());

    (user["exec"]["command"], user["exec"]["installHint"]) =
        (json!("no-such-login-tool"), json!("get it from your cloud"));
    Form::at(with_user(member, user)?)
        .kubectl("fleet list")
        .fails("get it from your cloud")
        .await?;
    Ok(())
}

#[tokio::test]
async fn of_a_token_and_a_certificate_one_that_works_is_stored() -> Result<()> {
    let World { member, .. } = world().await?;
    let pair = member.ca().client("operator", "system:masters")?;
    for (token, stored, dropped) in [
        (member.token()?, "token", "tls.key"),
        ("expired", "tls.key", "token"),
    ] {
        let both = json!({"token": token, "client-certificate-data": base64(&pair.certificate), "client-key-data": base64(&pair.key)});
        let (registry, joined) = Form::of(member, json!({}), both)?.works().await?;
        joined.stderr_has("only one is stored")?;
        let data = registry.secret("prod").await?["data"].take();
        assert!(data.get(stored).is_some() && data.get(dropped).is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_credential_that_may_not_read_kube_system_joins_without_an_id() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let form = Form::at(
        member
            .certificate_user("tenant", "tenants")?
            .path()
            .to_owned(),
    );
    form.kubectl("get namespace kube-system")
        .fails("forbidden")
        .await?;
    form.join(&registry, "").ok().await?;
    registry.fleet("probe prod").ok().await?;
    let listed = registry.fleet("list -o json").ok().await?.json()?;
    assert!(listed["items"][1]["id"].is_null() && listed["items"][1]["version"].is_string());
    Ok(())
}
