//! Joins that must end before anything is written.

use anyhow::{Result, ensure};
use fleet_tests::{Cmd, ControlPlane, Output, Proxy, Shared, fixtures, kinds, unique};
use serde_json::json;

use crate::support::*;

async fn member() -> Result<&'static ControlPlane> {
    static MEMBER: Shared<ControlPlane> = Shared::new();
    MEMBER
        .get(async || ControlPlane::start("untouched").await)
        .await
}

/// `join`, which must write to neither side.
async fn join(words: &str) -> Result<Output> {
    let to_hub = Proxy::start(hub().await?)?;
    let to_member = to_hub.twin(member().await?)?;
    let join = format!("join {} -t ocm {words}", to_member.admin());
    let output = to_hub.admin().fleet(join).run().await?;
    let writes: Vec<_> = to_hub.writes().into_iter().map(|seen| seen.path).collect();
    ensure!(writes.is_empty(), "{writes:?} written by {output}");
    Ok(output)
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do() -> Result<()> {
    let hub = hub().await?;
    for (how, mark) in [
        ("client", "joined (dry run)"),
        ("server", "joined (server dry run)"),
    ] {
        let output = join(&format!("--dry-run={how} --create-namespace apps")).await?;
        output
            .exited(0)?
            .stdout_has(mark)?
            .stderr_has(&format!("an agent that calls {},", hub.server()))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_name_that_ocm_cannot_take_or_that_is_taken_is_refused() -> Result<()> {
    let hub = hub().await?;
    let (of_secret, of_other, joined) = (unique("secret"), unique("other"), unique("joined"));
    let elsewhere = hub.with_server(&fleet_tests::net::dead_url()?)?;
    hub.create(&fixtures::cluster_secret(&of_secret, &elsewhere)?)
        .await?;
    let mut other = managed_cluster(&of_other, false);
    other["metadata"]["annotations"] = json!({CLUSTER_ID: of_other});
    hub.create(&other).await?;
    hub.create(&managed_cluster(&joined, false)).await?;
    let status = json!({"conditions": [condition("ManagedClusterJoined", "True", "Joined")]});
    hub.patch_status(kinds::MANAGED_CLUSTER, &joined, &status)
        .await?;

    for (name, message) in [
        ("local", "is reserved"),
        ("a.b", "no dot"),
        (&"a".repeat(64), "at most 63"),
        ("managed-clusters", "every agent"),
        ("vela-system", "would give the member rights"),
        (&of_secret, "whose credential the hub keeps"),
        (&of_other, "taken by another cluster"),
        (&joined, "taken by another cluster"),
    ] {
        join(&format!("--name {name}"))
            .await?
            .exited(1)?
            .stderr_has(message)?;
    }
    Ok(())
}

#[tokio::test]
async fn an_address_that_the_agent_cannot_use_is_refused_without_its_password() -> Result<()> {
    join("--hub-endpoint http://127.0.0.1:1")
        .await?
        .exited(1)?
        .stderr_has("https address")?;
    let with_password = join("--hub-endpoint https://me:hunter2@127.0.0.1:1").await?;
    let Output { stderr, .. } = with_password.exited(1)?.stderr_has("--hub-endpoint")?;
    assert!(!stderr.contains("hunter2"), "{stderr}");
    Ok(())
}

#[tokio::test]
async fn a_user_who_may_not_approve_learns_it_first() -> Result<()> {
    let rules = json!([{"apiGroups": ["cluster.open-cluster-management.io"], "resources": ["managedclusters"], "verbs": ["list", "get", "create"]}]);
    let user = hub().await?.user(&unique("user"), &rules).await?;
    user.fleet(format!("join {} -t ocm", member().await?))
        .fails("you may not approve")
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_other_engines_flags_and_malformed_ones_are_misuse() -> Result<()> {
    for (words, message) in [
        ("--mode Default", "add --engine ocm"),
        ("--in-cluster-boostrap=false", "add --engine ocm"),
        ("--hub-endpoint https://127.0.0.1:1", "add --engine ocm"),
        ("-t ocm --service-account", "stores no credential"),
        ("-t ocm --overwrite", "stores no credential"),
        (
            "-t ocm --endpoint https://127.0.0.1:1",
            "stores no credential",
        ),
        ("-t ocm -o yaml", "stores no credential"),
        ("-t ocm --mode Hosted", "Singleton, Default"),
        ("-t ocm --ocm-version a:b", "an image tag"),
        (
            "-t ocm --in-cluster-bootstrap --hub-endpoint https://127.0.0.1:1",
            "cannot be used with",
        ),
    ] {
        let output = Cmd::kubectl(format!("fleet join missing {words}"))
            .run()
            .await?;
        output.exited(2)?.stderr_has(message)?;
    }
    Ok(())
}
