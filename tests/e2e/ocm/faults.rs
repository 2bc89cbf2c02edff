//! Joins and detaches that get stuck or are killed.

use anyhow::{Context, Result, ensure};
use fleet_core::credential::Token;
use fleet_tests::{Cmd, Proxy, eventually, kinds, net};
use serde_json::{Value, json};

use crate::support::kubelet::Runs;
use crate::support::*;

#[tokio::test]
async fn a_stuck_join_quotes_why_revokes_its_identity_and_can_be_run_again() -> Result<()> {
    let member = Member::start().await?;
    let leaves_no_way_in = async || {
        ensure!(member.bootstrap_objects().await?.is_empty());
        ensure!(member.managed_cluster().await?["spec"]["hubAcceptsClient"] == false);
        Ok(())
    };

    member.kubelet.run(Runs::Nothing).await?;
    let stuck = times_out(
        member.join(""),
        "Available=False (MinimumReplicasUnavailable)",
    )
    .await?;
    stuck
        .stderr_has("waiting for the operator")?
        .stderr_has("no Applied condition")?;
    leaves_no_way_in().await?;
    // What a failed join made, a detach takes away.
    member.detach("").ok().await?;
    member.require_detached().await?;
    member.gone(kinds::NAMESPACE, AGENT_NAMESPACE).await?;

    member.kubelet.run(Runs::Everything).await?;
    let nowhere = net::dead_url()?;
    let stuck = times_out(
        member.join(&format!("--hub-endpoint {nowhere}")),
        "BootstrapSecretError",
    )
    .await?;
    stuck.stderr_has(&format!("waiting for the agent to call {nowhere}"))?;
    leaves_no_way_in().await?;

    let user = member.hub.user(&member.name, &documented_rights()).await?;
    let join = user.fleet(format!("join {} -t ocm", member.plane));
    join.ok().await?.stdout_has("joined")?;
    member.require_joined().await
}

fn documented_rights() -> Value {
    let rule = |group: &str, resources: &str, verbs: &str| {
        let words = |text: &str| Value::from_iter(text.split(' '));
        json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
    };
    let (clusters, certificates) = ("cluster.open-cluster-management.io", "certificates.k8s.io");
    json!([
        rule(clusters, "managedclusters", "get list watch create patch"),
        rule(clusters, "managedclustersets/join", "create"),
        rule(
            "register.open-cluster-management.io",
            "managedclusters/accept",
            "update"
        ),
        rule(
            certificates,
            "certificatesigningrequests",
            "get list watch create delete"
        ),
        rule(
            certificates,
            "certificatesigningrequests/approval",
            "update"
        ),
        rule(certificates, "signers", "approve"),
        rule(
            "rbac.authorization.k8s.io",
            "clusterroles clusterrolebindings",
            "list create delete"
        ),
        rule("", "serviceaccounts", "list create delete"),
        rule("", "serviceaccounts/token", "create"),
        rule("", "namespaces configmaps", "get"),
        rule("", "secrets", "get list"),
    ])
}

#[tokio::test]
async fn a_join_and_a_detach_can_be_killed_after_any_number_of_writes() -> Result<()> {
    let member = Member::start().await?;
    let to_hub = Proxy::start(member.hub)?;
    let to_member = to_hub.twin(&member.plane)?;
    let (hub, name) = (to_hub.admin(), &member.name);

    let join = hub.fleet(format!("join {} -t ocm", to_member.admin()));
    let mut writes = 1;
    while is_killed(&join, &to_hub, writes).await? {
        writes += 1;
        ensure!(
            member.bootstrap_objects().await?.len() <= 3,
            "identities pile up"
        );
        if let Ok(bootstrap) = member.bootstrap().await {
            let claims: Value = Token::new(bootstrap.token()?)?.claims().context("no JWT")?;
            let time = |claim| claims[claim].as_u64().context("no time");
            assert_eq!(time("exp")? - time("iat")?, 600);
        }
    }
    assert!(writes > 15, "it was cut off only {writes} times");
    member.require_joined().await?;

    let detach = hub.fleet(format!(
        "detach {name} --ignore-not-found -p {}",
        to_member.admin()
    ));
    let mut writes = 1;
    while is_killed(&detach, &to_hub, writes).await? {
        writes += 1;
    }
    assert!(writes > 5, "it was cut off only {writes} times");
    member.require_detached().await
}

/// Kills the command just after that many writes. If it needs fewer, it must succeed.
async fn is_killed(command: &Cmd, proxy: &Proxy, writes: usize) -> Result<bool> {
    proxy.restore();
    proxy.cut_after_writes(writes);
    let process = command.clone().spawn()?;
    let over = || async {
        ensure!(
            proxy.is_refusing() || process.status().is_some(),
            process.logs()
        );
        Ok(())
    };
    eventually("the cut or the end", over).await?;
    let has_succeeded = process.status().is_some_and(|status| status.success());
    ensure!(has_succeeded || proxy.is_refusing(), process.logs());
    Ok(!has_succeeded)
}
