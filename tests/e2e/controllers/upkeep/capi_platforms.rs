//! Auto-join where a platform keeps `kube-system` to itself, or stands between the hub and the member.

use anyhow::Result;
use fleet_tests::proxy::Action;
use fleet_tests::{kinds, unique};
use http::header::AUTHORIZATION;
use serde_json::json;

use super::capi::provision;
use super::{stage, stored};
use crate::objects::{CLUSTER, secret, told};

#[tokio::test]
async fn a_member_that_keeps_kube_system_to_itself_gets_the_account_elsewhere() -> Result<()> {
    let hub = stage().await?;
    let (name, _pod) = (unique("autopilot"), hub.replica().start().await?);
    hub.member.intercept(|seen| {
        match !seen.method.is_safe() && seen.path.contains("/namespaces/kube-system/") {
            true => Action::Fail(403, "kube-system is managed".into()),
            false => Action::Forward,
        }
    });
    let unbind = hub
        .servers
        .member
        .kubectl("delete -A serviceaccounts,clusterrolebindings -l kubectl-fleet.dev/account");
    unbind.clone().ok().await?;
    let path = format!("clusters/{name}");
    provision(&hub, &path, json!({}), hub.member.admin()).await?;
    told(&hub, &path, "JoinFailed", "`serviceAccountNamespace`").await?;
    hub.delete(CLUSTER, &path).await?;

    // A cluster that has just been made does not have that namespace yet.
    let path = format!("managed/{name}");
    provision(&hub, &path, json!({}), hub.member.admin()).await?;
    told(&hub, &path, "Joined", "").await?;
    let token = hub.token(&format!("{name}.managed")).await?;
    let who = hub
        .member
        .admin()
        .with_token(&token)?
        .kubectl("auth whoami");
    who.ok().await?.stdout_has("system:serviceaccount:fleet:")?;
    unbind.ok().await.map(drop)
}

#[tokio::test]
async fn a_proxy_that_takes_only_its_own_tokens_gets_advice_that_fits_a_cluster() -> Result<()> {
    let hub = stage().await?;
    let (name, _pod) = (unique("rancher"), hub.replica().start().await?);
    let own = format!("Bearer {}", hub.member.admin().token()?);
    hub.member.intercept(move |seen| {
        match seen.headers.get(AUTHORIZATION).is_some_and(|it| *it == own) {
            true => Action::Forward,
            false => Action::Fail(401, "must authenticate".into()),
        }
    });
    let path = format!("clusters/{name}");
    provision(&hub, &path, json!({}), hub.member.admin()).await?;
    told(&hub, &path, "JoinFailed", "JWT Authentication").await?;
    hub.member.restore();
    told(&hub, &path, "Joined", "").await.map(drop)
}

#[tokio::test]
async fn a_dead_token_beside_a_good_certificate_signs_in_as_it_does_in_kubectl() -> Result<()> {
    let hub = stage().await?;
    let admin = (hub.servers.member).certificate_user("capi", "system:masters")?;
    let (name, mut kubeconfig) = (unique("east"), admin.document());
    kubeconfig["users"][0]["user"]["token"] = json!("dead");
    let path = format!("clusters/{name}");
    provision(&hub, &path, json!({}), &admin).await?;
    let both = secret(
        &format!("{path}-kubeconfig"),
        &[("value", &kubeconfig.to_string())],
    );
    hub.apply(&both).await?;
    let _pod = hub.replica().start().await?;
    told(&hub, &path, "Joined", "").await?;
    hub.get(kinds::SECRET, &stored(&name)).await.map(drop)
}
