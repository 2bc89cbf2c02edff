//! `publish` with a role, and `unpublish`.

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::flux::{KUSTOMIZATION, kustomization};
use fleet_tests::fixtures::{REGISTRY, argocd, token_in_copy};
use fleet_tests::objects::{items, text};
use fleet_tests::{Kind, Proxy, eventually, kinds, unbase64};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::world::*;

const RENEW_AT: &str = "kubectl-fleet.dev/renew-at";
const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "RoleBinding");

async fn make_due(hub: &Stage, copy: &str) -> Result<()> {
    let past = json!({"metadata": {"annotations": {RENEW_AT: "2001-01-01T00:00:00Z"}}});
    hub.patch(kinds::SECRET, copy, &past).await.map(drop)
}

/// Waits until the member has neither the token's account nor a binding of it.
async fn account_goes(hub: &Stage, token: &str) -> Result<()> {
    let account = account_of(token)?;
    hub.member.gone(kinds::SERVICE_ACCOUNT, &account).await?;
    let bindings = hub.member.list(ROLE_BINDING, "").await?;
    let name = account.trim_start_matches("kube-system/");
    ensure!(
        !json!(bindings).to_string().contains(name),
        "a binding is left"
    );
    Ok(())
}

#[tokio::test]
async fn a_teams_copy_does_what_its_role_allows_in_its_namespaces_and_nothing_else() -> Result<()> {
    let hub = stage().await?;
    hub.join().await?;
    let published = hub.fleet(PUBLISH).ok().await?;
    published.stderr_has("the role edit in shop on each cluster that has team=a; now 1: a")?;
    let token = hub.token_in(TEAMS_COPY).await?;
    let team = hub.member.with_token(&token)?;
    let map = |namespace| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine", "namespace": namespace}});
    eventually("the role to apply", || async {
        team.apply(&map("shop")).await
    })
    .await?;
    for (method, path) in [
        (Method::GET, "/api/v1/namespaces/bank/configmaps"),
        (Method::GET, "/api/v1/namespaces/kube-system/secrets"),
        (Method::GET, "/api/v1/nodes"),
        (Method::DELETE, "/api/v1/namespaces/shop"),
        (
            Method::GET,
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/rolebindings",
        ),
    ] {
        assert_eq!(
            team.request(method, path, &Value::Null).await?.status,
            403,
            "{path}"
        );
    }
    hub.fleet("doctor")
        .run()
        .await?
        .lacks("access")?
        .stderr_has("team-a: 1 of 1 in step")?;

    // A flag that is left out widens nothing, and a namespace that is left out loses its binding.
    hub.fleet("publish flux team-a --all -y")
        .ok()
        .await?
        .stdout_has("the role edit in shop")?;
    hub.fleet("publish flux team-a --all -y --member-namespace bank")
        .ok()
        .await?;
    eventually("the binding to move", || async {
        ensure!(answer(hub.member, &token).await? == 403);
        team.apply(&map("bank")).await
    })
    .await?;

    hub.create(&kustomization(TEAM, "web", "fleet-kubeconfig-a"))
        .await?;
    hub.fleet("unpublish flux team-a")
        .fails("team-a/web")
        .await?;
    let nothing = hub.fleet("install --prune --integrations /dev/null");
    nothing.fails("team-a/web").await?;
    hub.fleet("unpublish flux team-a --force --dry-run")
        .ok()
        .await?;
    assert!(is_alive(hub.member, &hub.token_in(TEAMS_COPY).await?).await?);
    hub.fleet("unpublish flux team-a --force").ok().await?;
    assert!(hub.list(kinds::SECRET, TEAM).await?.is_empty());
    assert!(!is_alive(hub.member, &token).await?);
    account_goes(&hub, &token).await?;
    hub.delete(KUSTOMIZATION, "team-a/web").await?;
    hub.fleet("unpublish flux team-a")
        .fails("nothing is published")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_publish_that_is_refused_or_rehearsed_writes_nothing() -> Result<()> {
    let hub = stage().await?;
    hub.join().await?;
    let proxy = Proxy::start(&hub)?;
    for (words, code, message) in [
        ("flux team-a --all -y", 2, "--cluster-role"),
        ("flux team-a --cluster-role view", 2, "--all"),
        (
            "flux team-a --all --cluster-role edit -y",
            1,
            "could take the hub's own credential",
        ),
        (
            "flux team-a --all --cluster-role edit --member-namespace kube-system -y",
            1,
            "could take",
        ),
        ("flux team-a --all --cluster-role eddit -y", 1, "eddit"),
        (
            "flux team-a --all --cluster-role edit --member-namespace shpo -y",
            1,
            "no namespace shpo",
        ),
        (
            "flux team-b --all --cluster-role view -y",
            1,
            "which the hub lacks",
        ),
        (
            "argocd --all --member-namespace shop -y",
            1,
            "without a clusterRole",
        ),
        ("flux team-a --all --cluster-role view", 1, "pass -y"),
        (
            "flux team-a --all --cluster-role view --dry-run",
            0,
            "the role view throughout the cluster",
        ),
    ] {
        let output = proxy
            .admin()
            .fleet(format!("publish {words}"))
            .run()
            .await?;
        output.exited(code)?.stderr_has(message)?;
    }
    proxy
        .admin()
        .fleet("install --publish flux=team-a")
        .fails("the hub's own credential")
        .await?;
    let writes = proxy.requests().into_iter().filter(|it| it.may_store());
    assert_eq!(writes.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_reader_meets_no_dead_token_and_the_copy_recovers_from_an_outage() -> Result<()> {
    let hub = stage().await?;
    hub.join().await?;
    hub.fleet(PUBLISH).ok().await?;
    // The member grants an hour of the day that was asked for.
    let copy = hub.get(kinds::SECRET, TEAMS_COPY).await?;
    let due: Timestamp = text(&copy["metadata"]["annotations"][RENEW_AT])?.parse()?;
    let issued = Timestamp::from_second(
        claims(&token_in_copy(&copy)?)?["iat"]
            .as_i64()
            .unwrap_or_default(),
    )?;
    assert_eq!(
        due.duration_since(issued).as_mins(),
        SignedDuration::from_mins(30).as_mins()
    );
    let first = token_in_copy(&copy)?;
    eventually("the role to apply", || async {
        ensure!(answer(hub.member, &first).await? == 200);
        Ok(())
    })
    .await?;

    let read = async {
        loop {
            for copy in hub.list(kinds::SECRET, TEAM).await? {
                let token = token_in_copy(&copy)?;
                ensure!(
                    is_alive(hub.member, &token).await? && answer(hub.member, &token).await? == 200
                );
            }
        }
    };
    let disturb = async {
        let mut token = first.clone();
        for (command, name) in [
            ("rotate a", "a"),
            ("rename a b", "b"),
            ("rotate b", "b"),
            ("rename b a", "a"),
        ] {
            hub.fleet(command).ok().await?;
            let copy = format!("{TEAM}/fleet-kubeconfig-{name}");
            token = hub.renewed(&copy, "").await?;
            make_due(&hub, &copy).await?;
            token = hub.renewed(&copy, &token).await?;
        }
        anyhow::Ok(token)
    };
    let last = tokio::select! {
        failed = read => return failed,
        last = disturb => last?,
    };
    assert_eq!(account_of(&last)?, account_of(&first)?);

    // No member grants less than ten minutes, so the token is ended here by removing its account.
    hub.controllers.stop().await?;
    hub.member
        .delete(kinds::SERVICE_ACCOUNT, &account_of(&last)?)
        .await?;
    make_due(&hub, TEAMS_COPY).await?;
    hub.fleet("doctor")
        .run()
        .await?
        .exited(1)?
        .stdout_has("yet to get a new token")?;
    hub.restart_controllers().await?;
    let token = hub.renewed(TEAMS_COPY, &last).await?;
    assert!(is_alive(hub.member, &token).await? && answer(hub.member, &token).await? == 200);
    assert_eq!(
        hub.servers
            .webhook
            .metric("fleet_team_entries", &[])
            .await?,
        1.0
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_leaves_the_entry_or_the_fleet_loses_its_account() -> Result<()> {
    let hub = stage().await?;
    hub.fleet(PUBLISH).ok().await?;
    for leave in [
        "fleet labels del a team",
        "fleet detach a",
        "delete secret -n vela-system a",
    ] {
        hub.join().await?;
        let token = hub.renewed(TEAMS_COPY, "").await?;
        hub.kubectl(leave).ok().await?;
        hub.gone(kinds::SECRET, TEAMS_COPY).await?;
        account_goes(&hub, &token).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_entry_that_shares_the_hubs_token_works_and_is_named_and_no_wide_role_gets_a_copy()
-> Result<()> {
    let hub = stage().await?;
    hub.fleet(PUBLISH).ok().await?;
    let store = async |role: &str| {
        let entry = format!("{STANDING_ENTRY}- {{kind: flux, namespace: team-a, {role}}}");
        hub.patch(
            kinds::CONFIG_MAP,
            POLICY,
            &json!({"data": {"integrations.yaml": entry}}),
        )
        .await
    };
    store("clusterRole: edit").await?;
    hub.join().await?;
    let is_reported = || async {
        ensure!(
            hub.controllers
                .metric("fleet_publish_problems", &["RoleTooWide"])
                .await?
                == 1.0
        );
        Ok(())
    };
    hub.controllers
        .until("the role to be refused", is_reported)
        .await?;
    assert!(hub.list(kinds::SECRET, TEAM).await?.is_empty());

    store("labels: []").await?;
    let hubs = stored_token(&hub, REGISTRY, "a").await?;
    assert_eq!(hub.renewed(TEAMS_COPY, "").await?, hubs);
    // Neither the hub's token nor an earlier role outlasts an edit whose role cannot be had.
    for (before, after) in [
        ("labels: []", "clusterRole: edit"),
        ("clusterRole: view", "clusterRole: veiw"),
    ] {
        store(before).await?;
        let wider = eventually("a token that works", || async {
            let token = hub.token_in(TEAMS_COPY).await?;
            ensure!(answer(hub.member, &token).await? == 200);
            Ok(token)
        })
        .await?;
        store(after).await?;
        assert_eq!(
            answer(hub.member, &hub.renewed(TEAMS_COPY, &wider).await?).await?,
            401
        );
        assert_eq!(is_alive(hub.member, &wider).await?, wider == hubs);
    }
    store("labels: []").await?;
    hub.renewed(TEAMS_COPY, "no-account-could-be-made").await?;
    hub.fleet("install --publish flux=team-a --dry-run")
        .ok()
        .await?;
    let report = hub.fleet("doctor -o json").run().await?.exited(1)?.json()?;
    assert!(
        items(&report["items"])
            .any(|it| it["check"] == "access" && it["subject"] == "publish flux=team-a")
    );
    hub.fleet(PUBLISH)
        .ok()
        .await?
        .stderr_has("kubectl fleet rotate")?;
    assert!(hub.token_in(TEAMS_COPY).await? != hubs);
    Ok(())
}

#[tokio::test]
async fn a_binding_is_put_right_and_goes_when_the_hubs_credential_moves_within_its_reach()
-> Result<()> {
    let hub = stage().await?;
    hub.join().await?;
    hub.fleet(PUBLISH).ok().await?;
    let first = hub.token_in(TEAMS_COPY).await?;
    let account = account_of(&first)?.replace("kube-system/", "");
    let bindings = hub.member.list(ROLE_BINDING, "shop").await?;
    let own = bindings
        .iter()
        .find(|it| it["subjects"][0]["name"] == account)
        .context("it has no binding")?;
    let binding = format!("shop/{}", text(&own["metadata"]["name"])?);
    hub.member
        .patch(
            ROLE_BINDING,
            &binding,
            &json!({"subjects": [{"kind": "User", "name": "other"}]}),
        )
        .await?;
    make_due(&hub, TEAMS_COPY).await?;
    let token = hub.renewed(TEAMS_COPY, &first).await?;
    assert_eq!(
        hub.member.get(ROLE_BINDING, &binding).await?["subjects"],
        own["subjects"]
    );

    let grant =
        "create clusterrolebinding bot --clusterrole cluster-admin --serviceaccount shop:default";
    hub.member.kubectl(grant).ok().await?;
    let bot = hub.member.service_account("shop", "default").await?;
    hub.fleet(format!(
        "join {bot} --name a --overwrite --service-account=false --allow-expiring"
    ))
    .ok()
    .await?;
    account_goes(&hub, &token).await?;
    hub.member.delete(kinds::CLUSTER_ROLE_BINDING, "bot").await
}

#[tokio::test]
async fn an_imported_secret_is_handed_back_with_a_token_that_lasts() -> Result<()> {
    let hub = stage().await?;
    let mut own = argocd::cluster_secret("argocd", "a", hub.member)?;
    own["metadata"]["labels"]["argocd"] = json!("yes");
    hub.create(&own).await?;
    hub.fleet("import argocd -y").ok().await?;
    hub.fleet(format!(
        "join {} --name a --service-account --overwrite",
        hub.member
    ))
    .ok()
    .await?;
    let secret = "argocd/cluster-a";
    for namespaces in ["bank", "bank,shop"] {
        hub.fleet(format!(
            "publish argocd --all --cluster-role edit --member-namespace {namespaces} -y"
        ))
        .ok()
        .await?;
        assert_eq!(
            unbase64(&hub.get(kinds::SECRET, secret).await?["data"]["namespaces"])?,
            namespaces
        );
    }
    let teams = hub.token_in(secret).await?;

    hub.fleet(PUBLISH).ok().await?;
    hub.fleet("unpublish argocd")
        .ok()
        .await?
        .stderr_has("handed back")?;
    let returned = hub.get(kinds::SECRET, secret).await?;
    assert!(
        !returned["metadata"]
            .to_string()
            .contains("kubectl-fleet.dev/"),
        "{}",
        returned["metadata"]
    );
    account_goes(&hub, &teams).await?;
    hub.fleet("rotate a").ok().await?;
    assert!(is_alive(hub.member, &token_in_copy(&returned)?).await?);
    // The other tests need the entry's permissions.
    hub.fleet("publish argocd -l argocd -y --no-wait")
        .ok()
        .await
        .map(drop)
}
