//! `join --service-account`, `rotate`, and what `detach` does with the account.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use fleet_core::credential::Token;
use fleet_tests::{
    Cmd, Kubeconfig, Proxy, eventually, kinds, objects::text, proxy::Action, unbase64, unique,
};
use http::Method;
use serde_json::{Value, json};

use crate::world::{Registry, World, exec_user, registry, with_user};

/// The name of the account whose token the cluster holds.
pub async fn account_of(registry: &Registry, cluster: &str) -> Result<String> {
    let claims: Value = Token::new(registry.value(cluster, "token").await?)?
        .claims()
        .context("not a JWT")?;
    Ok(text(&claims["kubernetes.io/serviceaccount/service-account.name"])?.to_owned())
}

/// The account's tokens that are not revoked.
pub async fn live_tokens(member: &Kubeconfig, account: &str) -> Result<Vec<String>> {
    let secrets = member.list(kinds::SECRET, "kube-system").await?;
    let own = secrets.iter().filter(|secret| {
        secret["metadata"]["annotations"]["kubernetes.io/service-account.name"] == account
    });
    Ok(own
        .map(|secret| unbase64(&secret["data"]["token"]).unwrap_or_default())
        .collect())
}

async fn wholly_gone(member: &Kubeconfig, account: &str) -> Result<()> {
    member.gone(kinds::CLUSTER_ROLE_BINDING, account).await?;
    member
        .gone(kinds::SERVICE_ACCOUNT, &format!("kube-system/{account}"))
        .await?;
    eventually("its tokens to go", || async {
        ensure!(live_tokens(member, account).await?.is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_exec_login_mints_once_and_detach_removes_the_account() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let cloud = with_user(member, exec_user(member.token()?))?;
    registry
        .fleet("join -y")
        .arg(&cloud)
        .fails("pass --service-account")
        .await?;
    registry
        .fleet("join --service-account --dry-run=server")
        .arg(&cloud)
        .ok()
        .await?
        .stderr_has("would make")?;
    assert!(registry.names().await?.is_empty());

    registry
        .fleet("join --service-account")
        .arg(&cloud)
        .ok()
        .await?;
    registry
        .fleet("join --service-account")
        .arg(&cloud)
        .ok()
        .await?
        .stdout_has("unchanged")?;
    let account = account_of(&registry, "member").await?;
    assert_eq!(
        live_tokens(member, &account).await?,
        [registry.value("member", "token").await?]
    );
    assert_eq!(
        member.get(kinds::CLUSTER_ROLE_BINDING, &account).await?["roleRef"]["name"],
        "cluster-admin"
    );
    registry.fleet("probe member").ok().await?;

    registry
        .fleet("detach member")
        .ok()
        .await?
        .stderr_has(&format!(
            "serviceaccount/{account} clusterrolebinding/{account}"
        ))?
        .stderr_has("removed")?;
    wholly_gone(member, &account).await
}

fn on_a_terminal(registry: &Registry, words: &str) -> Cmd {
    let terminal =
        Cmd::new("script").args(["-qec", &format!("kubectl fleet {words}"), "/dev/null"]);
    terminal
        .env("KUBECONFIG", registry.hub.path())
        .env("FLEET_NAMESPACE", &registry.namespace)
}

#[tokio::test]
async fn on_a_terminal_minting_is_asked_about_by_role_even_with_yes() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let join = format!(
        "join {} -y",
        with_user(member, exec_user(member.token()?))?.display()
    );
    for (answer, code, clusters) in [("n\n", 1, 0), ("y\n", 0, 1)] {
        on_a_terminal(&registry, &join)
            .stdin(answer)
            .run()
            .await?
            .exited(code)?
            .stdout_has("with the role cluster-admin")?;
        assert_eq!(registry.names().await?.len(), clusters);
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_join_removes_what_it_made() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let to_hub = Proxy::start(hub)?;
    let to_member = to_hub.twin(member)?;
    let secret = format!("/api/v1/namespaces/{}/secrets/member", registry.namespace);
    to_hub.intercept(move |seen| {
        if seen.method == Method::PUT && seen.path == secret {
            Action::Fail(403, "over quota".into())
        } else {
            Action::Forward
        }
    });
    registry
        .fleet_as(
            to_hub.admin(),
            format!("join {} --service-account", to_member.admin()),
        )
        .fails("over quota")
        .await?;

    let account: Value = serde_json::from_slice(&to_member.writes()[1].body)?;
    assert!(registry.names().await?.is_empty());
    assert_eq!(account["kind"], "ServiceAccount");
    wholly_gone(member, text(&account["metadata"]["name"])?).await
}

#[tokio::test]
async fn each_hub_has_its_own_account_and_a_shared_one_outlives_its_first_cluster() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let elsewhere = Registry::on(other).await?;
    for (registry, name) in [
        (&registry, "a"),
        (&registry, "b"),
        (&registry, "c"),
        (&elsewhere, "a"),
    ] {
        registry
            .fleet(format!(
                "join {member} --service-account --name {name} --allow-duplicate"
            ))
            .ok()
            .await?;
    }
    let account = account_of(&registry, "a").await?;
    assert_ne!(account, account_of(&elsewhere, "a").await?);

    registry
        .fleet("detach a")
        .ok()
        .await?
        .stderr_has("kept the account")?
        .lacks("delete serviceaccount")?;
    assert_eq!(live_tokens(member, &account).await?.len(), 2);
    registry.fleet("detach b c").ok().await?;
    wholly_gone(member, &account).await?;
    assert_eq!(
        live_tokens(member, &account_of(&elsewhere, "a").await?)
            .await?
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn the_account_stays_if_the_hub_refuses_or_the_member_is_out_of_reach() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let (to_hub, to_member) = (Proxy::start(hub)?, Proxy::start(member)?);
    let join = format!("join {} --service-account --name prod", to_member.admin());
    registry.fleet(&join).ok().await?;
    let account = account_of(&registry, "prod").await?;
    to_member.forget();

    to_hub.intercept(|seen| {
        if seen.method == Method::DELETE {
            Action::Fail(403, "in use".into())
        } else {
            Action::Forward
        }
    });
    registry
        .fleet_as(to_hub.admin(), "detach prod")
        .fails("in use")
        .await?;
    registry
        .fleet("detach prod --hub-only")
        .ok()
        .await?
        .stderr_has(&format!("serviceaccount/{account}"))?;
    assert!(to_member.requests().is_empty());

    registry.fleet(&join).ok().await?;
    to_member.intercept(|_| Action::Hang);
    registry
        .fleet("detach prod --timeout 5s")
        .ok()
        .await?
        .stderr_has("left serviceaccount")?;
    assert!(registry.names().await?.is_empty());
    assert_eq!(live_tokens(member, &account).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn rotate_never_leaves_a_dead_credential_and_revokes_the_old() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --service-account --name old"))
        .ok()
        .await?;
    registry.fleet("rename old prod").ok().await?;
    let (account, first) = (
        account_of(&registry, "prod").await?,
        registry.value("prod", "token").await?,
    );
    registry.fleet("rotate prod --dry-run=server").ok().await?;
    assert_eq!(live_tokens(member, &account).await?, [first.as_str()]);

    let is_done = AtomicBool::new(false);
    let rotate = async {
        for _ in 0..3 {
            registry.fleet("rotate prod").ok().await?;
        }
        is_done.store(true, Ordering::Relaxed);
        anyhow::Ok(())
    };
    let watch = async {
        while !is_done.load(Ordering::Relaxed) {
            let stored = registry.value("prod", "token").await?;
            let is_live = live_tokens(member, &account).await?.contains(&stored);
            ensure!(
                is_live || registry.value("prod", "token").await? != stored,
                "the stored token was revoked"
            );
        }
        Ok(())
    };
    tokio::try_join!(rotate, watch)?;
    assert_eq!(
        live_tokens(member, &account).await?,
        [registry.value("prod", "token").await?]
    );
    let revoked = member.with_token(&first)?;
    eventually("the first token to be refused", || async {
        ensure!(
            revoked
                .request(Method::GET, "/api", &Value::Null)
                .await?
                .status
                == 401
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_narrow_role_is_rotated_and_removed_with_a_kubeconfig_of_that_member() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let role = unique("narrow");
    member.create(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": role}})).await?;
    registry
        .fleet(format!(
            "join {member} --service-account --cluster-role {role}"
        ))
        .ok()
        .await?;
    let (account, before) = (
        account_of(&registry, "member").await?,
        registry.secret("member").await?,
    );

    registry
        .fleet("rotate member")
        .fails("-p takes a kubeconfig")
        .await?;
    registry
        .fleet(format!("rotate member -p {other}"))
        .fails("another cluster")
        .await?;
    registry
        .fleet(format!(
            "join {member} --service-account --overwrite --cluster-role cluster-admin"
        ))
        .fails("already bound")
        .await?;
    assert_eq!(registry.secret("member").await?, before);

    registry
        .fleet(format!("rotate member -p {member}"))
        .ok()
        .await?;
    assert_ne!(registry.secret("member").await?["data"], before["data"]);
    registry
        .fleet(format!("detach member -p {member}"))
        .ok()
        .await?;
    wholly_gone(member, &account).await
}

#[tokio::test]
async fn rotate_spares_a_token_that_it_did_not_make_or_that_a_copy_holds() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry.store("foreign", member, |_| {}).await?;
    registry
        .fleet("rotate foreign")
        .fails("--overwrite --service-account")
        .await?;

    registry
        .fleet(format!("join {member} --service-account --allow-duplicate"))
        .ok()
        .await?;
    let shared = registry.value("member", "token").await?;
    registry
        .store("copy", &member.with_token(&shared)?, |_| {})
        .await?;
    registry
        .fleet("rotate member")
        .ok()
        .await?
        .stderr_has("\"copy\" holds it too")?;
    assert!(
        live_tokens(member, &account_of(&registry, "copy").await?)
            .await?
            .contains(&shared)
    );

    registry.fleet("rotate copy --force").ok().await?;
    let shared = registry.value("copy", "token").await?;
    registry
        .store("second-copy", &member.with_token(&shared)?, |_| {})
        .await?;
    registry
        .fleet("rotate copy second-copy --force")
        .ok()
        .await?;
    assert_eq!(
        live_tokens(member, &account_of(&registry, "copy").await?)
            .await?
            .len(),
        3
    );
    Ok(())
}

#[tokio::test]
async fn a_role_that_is_missing_or_not_the_bound_one_is_refused() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let join = |role| {
        registry.fleet(format!(
            "join {member} --service-account --cluster-role {role}"
        ))
    };
    join("cluster-admn")
        .fails("has no ClusterRole cluster-admn")
        .await?;
    join("cluster-admin").ok().await?;
    join("view")
        .fails("already bound to cluster-admin")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_minted_token_that_overwrite_replaces_is_named() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --service-account"))
        .ok()
        .await?;
    let command = format!("delete secret/{}-", account_of(&registry, "member").await?);
    registry
        .fleet(format!("join {member} --overwrite --service-account=false"))
        .ok()
        .await?
        .stderr_has(&command)
        .map(drop)
}

#[tokio::test]
async fn an_operator_who_may_not_read_the_hubs_id_still_rotates_and_removes_the_account()
-> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    let operator = hub
        .user(
            &unique("operator"),
            &json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]),
        )
        .await?;
    registry
        .fleet(format!("join {member} --service-account"))
        .ok()
        .await?;
    let account = account_of(&registry, "member").await?;
    registry.fleet_as(&operator, "rotate member").ok().await?;
    assert_eq!(
        live_tokens(member, &account).await?,
        [registry.value("member", "token").await?]
    );
    // A wrong -p does not cost the last chance to use the stored credential.
    registry
        .fleet_as(&operator, format!("detach member -p {other}"))
        .ok()
        .await?
        .stderr_has("another cluster")?;
    wholly_gone(member, &account).await
}

#[tokio::test]
async fn waiting_for_a_turn_at_the_terminal_does_not_count_towards_the_timeout() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let mut slow = exec_user(member.token()?);
    slow["exec"]["interactiveMode"] = json!("IfAvailable");
    slow["exec"]["args"][1] = json!("sleep 1; printf %s \"$CREDENTIAL\"");
    let files = (0..12).map(|number| {
        Ok(
            with_user(&member.with_name(&format!("eks-{number}"))?, slow.clone())?
                .display()
                .to_string(),
        )
    });
    let files = files.collect::<Result<Vec<_>>>()?.join(" ");
    on_a_terminal(
        &registry,
        &format!("join {files} --service-account -y --allow-duplicate --timeout 10s"),
    )
    .ok()
    .await?;
    assert_eq!(registry.names().await?.len(), 12);
    Ok(())
}
