//! Joining one cluster.

use anyhow::Result;
use fleet_tests::{
    Proxy, fixtures::CREDENTIAL_TYPE, kinds, net, objects::text, proxy::Action, scratch, unbase64,
    unique,
};
use serde_json::{Value, json};

use crate::world::{ALIAS, ID, Registry, VERSION, World, id_of, keys, registry, world};

#[tokio::test]
async fn a_token_is_stored_as_kubevela_stores_it() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --alias Prod --labels env=prod"))
        .ok()
        .await?
        .stdout_has("cluster \"member\" joined")?;

    let secret = registry.secret("member").await?;
    assert_eq!(secret["type"], "Opaque");
    assert_eq!(
        secret["metadata"]["labels"],
        json!({CREDENTIAL_TYPE: "ServiceAccountToken", "env": "prod"})
    );
    assert_eq!(keys(&secret["data"]), ["ca.crt", "endpoint", "token"]);
    for (key, value) in [
        ("endpoint", member.server()),
        ("ca.crt", member.ca_pem()),
        ("token", member.token()?),
    ] {
        assert_eq!(unbase64(&secret["data"][key])?, value);
    }
    let annotations = &secret["metadata"]["annotations"];
    assert_eq!(keys(annotations), [ALIAS, VERSION, ID]);
    assert_eq!(
        (&annotations[ALIAS], &annotations[ID]),
        (&json!("Prod"), &id_of(member).await?)
    );
    let served = member.kubectl("get --raw /version").ok().await?.json()?;
    let recorded: Value = serde_json::from_str(text(&annotations[VERSION])?)?;
    assert_eq!(
        recorded,
        json!({"major": served["major"], "minor": served["minor"], "gitVersion": served["gitVersion"], "platform": served["platform"]})
    );
    Ok(())
}

#[tokio::test]
async fn a_client_certificate_is_stored_with_its_expiry() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let user = member.certificate_user("operator", "system:masters")?;
    registry
        .fleet("join - --name prod")
        .stdin(user.text()?)
        .ok()
        .await?;

    let secret = registry.secret("prod").await?;
    assert_eq!(
        secret["metadata"]["labels"],
        json!({CREDENTIAL_TYPE: "X509Certificate"})
    );
    assert_eq!(
        keys(&secret["data"]),
        ["ca.crt", "endpoint", "tls.crt", "tls.key"]
    );
    assert_eq!(
        secret["data"]["tls.key"],
        user.document()["users"][0]["user"]["client-key-data"]
    );
    let expires: jiff::Timestamp =
        text(&secret["metadata"]["annotations"]["kubectl-fleet.dev/credential-expires"])?
            .parse()?;
    assert!((360..370).contains(&(expires.duration_since(jiff::Timestamp::now()).as_hours() / 24)));
    Ok(())
}

#[tokio::test]
async fn each_failure_gives_one_error_and_leaves_the_hub_as_it_was() -> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    registry
        .fleet(format!("join {other} --name taken"))
        .ok()
        .await?;
    registry
        .store("plain", member, |secret| {
            secret["metadata"]["labels"] = json!({})
        })
        .await?;
    let before = registry.secrets().await?;

    let hung = net::Hung::start()?;
    let malformed = scratch::file("kubeconfig", "users: [\n")?;
    for (words, message) in [
        ("no-such-file".to_owned(), "cannot read it"),
        (malformed.display().to_string(), "not a kubeconfig"),
        (
            member.with_server(&net::dead_url()?)?.to_string(),
            "refused",
        ),
        (
            format!("{} --timeout 3s", member.with_server(&hung.url())?),
            "no answer within 3s",
        ),
        (
            member.with_token("wrong")?.to_string(),
            "rejects the credential",
        ),
        (member.with_ca(other.ca_pem())?.to_string(), "certificate"),
        (format!("{member} --name taken"), "taken by another cluster"),
        (
            format!("{member} --name taken --overwrite"),
            "detach that one first",
        ),
        (
            format!("{member} --name plain --overwrite"),
            "not a cluster",
        ),
        (format!("{member} --name Prod_EU"), "such as \"prod-eu\""),
        (format!("{member} --name local"), "reserved"),
        (
            format!("{member} --labels {CREDENTIAL_TYPE}=Dynamic"),
            "belongs to the system",
        ),
        (
            format!("{member} --cluster-role view"),
            "add --service-account",
        ),
        (format!("{member} -n prod"), "--name prod"),
        (
            format!("{other} --name again"),
            "already in the fleet as \"taken\"",
        ),
        (format!("{hub}"), "it is the hub"),
    ] {
        let output = registry
            .fleet(format!("join {words}"))
            .fails(message)
            .await?;
        assert_eq!(
            (output.stdout.as_str(), complaints(&output.stderr)),
            ("", 1),
            "{output}"
        );
    }
    assert_eq!(registry.secrets().await?, before);
    Ok(())
}

/// The lines beside the one that names the hub.
fn complaints(stderr: &str) -> usize {
    stderr
        .lines()
        .filter(|line| !line.starts_with("hub: "))
        .count()
}

#[tokio::test]
async fn a_hub_that_forbids_the_write_leaves_both_sides_alone() -> Result<()> {
    let World { hub, member, .. } = world().await?;
    let (namespace, on_member) = (unique("absent"), unique("apps"));
    let rules = json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "create"]},
    ]);
    let reader = hub.user(&unique("reader"), &rules).await?;
    let join = reader
        .fleet(format!("join {member} --create-namespace {on_member}"))
        .env("FLEET_NAMESPACE", &namespace);
    assert_eq!(complaints(&join.fails("forbidden").await?.stderr), 1);
    assert_eq!(hub.find(kinds::NAMESPACE, &namespace).await?, None);
    assert_eq!(member.find(kinds::NAMESPACE, &on_member).await?, None);
    Ok(())
}

#[tokio::test]
async fn the_registry_namespace_and_the_members_are_made() -> Result<()> {
    let World { hub, member, .. } = world().await?;
    let on_member = unique("apps");
    hub.fleet(format!("join {member} --create-namespace {on_member}"))
        .ok()
        .await?;
    hub.get(kinds::SECRET, "vela-system/member").await?;
    member.get(kinds::NAMESPACE, &on_member).await?;
    assert_eq!(member.find(kinds::NAMESPACE, "vela-system").await?, None);
    Ok(())
}

#[tokio::test]
async fn joining_again_changes_nothing() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --labels env=prod"))
        .ok()
        .await?;
    let before = registry.secret("member").await?;
    registry
        .fleet(format!("join {member} --labels env=prod"))
        .ok()
        .await?
        .stdout_has("unchanged")?;
    let another = member.certificate_user("another", "system:masters")?;
    registry
        .fleet(format!("join {another}"))
        .ok()
        .await?
        .stdout_has("unchanged")?
        .stderr_has("--overwrite")?;
    assert_eq!(registry.secret("member").await?, before);
    Ok(())
}

#[tokio::test]
async fn joining_again_does_not_hide_a_dead_credential() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .store("member", &member.with_token("revoked")?, |_| {})
        .await?;
    registry
        .fleet(format!("join {member}"))
        .fails("pass --overwrite")
        .await?;
    registry
        .fleet(format!("join {member} --overwrite"))
        .ok()
        .await?
        .stdout_has("renewed")?;
    assert_eq!(registry.value("member", "token").await?, member.token()?);
    Ok(())
}

#[tokio::test]
async fn overwrite_renews_in_place_though_in_use_and_a_failed_one_leaves_the_old() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let (registry, name) = (Registry::on(other).await?, unique("prod"));
    registry
        .fleet(format!(
            "join {member} --name {name} --alias Prod --labels env=prod"
        ))
        .ok()
        .await?;
    other
        .create(&fleet_tests::fixtures::application(
            &registry.namespace,
            "web",
            &[&name],
        ))
        .await?;
    let before = registry.secret(&name).await?;

    registry
        .fleet(format!(
            "join {} --name {name} --overwrite",
            member.with_token("wrong")?
        ))
        .fails("401")
        .await?;
    assert_eq!(registry.secret(&name).await?, before);

    let renewed = member.certificate_user("renewed", "system:masters")?;
    registry
        .fleet(format!("join {renewed} --name {name} --overwrite"))
        .ok()
        .await?;
    let after = registry.secret(&name).await?;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(
        after["metadata"]["labels"],
        json!({CREDENTIAL_TYPE: "X509Certificate", "env": "prod"})
    );
    assert_eq!(after["metadata"]["annotations"][ALIAS], "Prod");
    assert_eq!(
        keys(&after["data"]),
        ["ca.crt", "endpoint", "tls.crt", "tls.key"]
    );
    Ok(())
}

#[tokio::test]
async fn a_second_name_needs_allow_duplicate() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    registry.store("by-vela", member, |_| {}).await?;
    registry
        .fleet(format!("join {member}"))
        .fails("already in the fleet as \"by-vela\"")
        .await?;
    registry
        .fleet(format!("join {member} --allow-duplicate"))
        .ok()
        .await?;
    let by_another_address = Proxy::start(member)?;
    registry
        .fleet(format!("join {} --name third", by_another_address.admin()))
        .fails("as \"member\"")
        .await?;
    registry
        .fleet(format!("join {hub} --allow-duplicate"))
        .ok()
        .await?;
    assert_eq!(registry.names().await?, ["by-vela", "hub", "member"]);
    registry.fleet("rename member second").ok().await?;
    let findings = registry.fleet("doctor").run().await?;
    findings.stdout_has("webhook")?.lacks("duplicate")?;
    Ok(())
}

#[tokio::test]
async fn a_dry_run_writes_nothing_and_prints_a_secret_that_works() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let (to_hub, on_member) = (Proxy::start(hub)?, unique("apps"));
    let mut printed = String::new();
    for how in ["--dry-run", "--dry-run=client", "--dry-run=server"] {
        let words = format!("join {member} {how} --create-namespace {on_member} -o yaml");
        printed = registry
            .fleet_as(to_hub.admin(), words)
            .ok()
            .await?
            .stderr_has("dry run")?
            .stdout;
    }
    assert!(to_hub.writes().is_empty() && registry.names().await?.is_empty());
    assert_eq!(
        to_hub
            .requests()
            .iter()
            .filter(|request| request.query.contains("dryRun=All"))
            .count(),
        1
    );
    assert_eq!(member.find(kinds::NAMESPACE, &on_member).await?, None);

    hub.kubectl("apply -f -").stdin(printed).ok().await?;
    registry.fleet("probe member").ok().await?;
    Ok(())
}

#[tokio::test]
async fn another_endpoint_is_stored_and_no_verify_dials_nothing() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    registry
        .fleet(format!(
            "join {member} --endpoint localhost:1 --proxy-url socks5://localhost:2"
        ))
        .ok()
        .await?;
    assert_eq!(
        registry.value("member", "endpoint").await?,
        "https://localhost:1"
    );
    assert_eq!(
        registry.value("member", "proxy-url").await?,
        "socks5://localhost:2"
    );

    // Renewing with the kubeconfig alone must not cut the hub off.
    let renewed = member.certificate_user("renewed", "system:masters")?;
    let renew = registry.fleet(format!("join {renewed} --overwrite"));
    renew
        .clone()
        .fails("--no-verify if only the hub reaches")
        .await?;
    renew
        .arg("--no-verify")
        .ok()
        .await?
        .stdout_has("renewed")?
        .stderr_has("goes on reaching it at https://localhost:1")?;
    assert_eq!(
        registry.value("member", "proxy-url").await?,
        "socks5://localhost:2"
    );
    registry
        .fleet(format!(
            "join {member} --overwrite --endpoint {} --proxy-url=",
            member.server()
        ))
        .ok()
        .await?;
    assert_eq!(
        keys(&registry.secret("member").await?["data"]),
        ["ca.crt", "endpoint", "token"]
    );
    registry.fleet("probe member").ok().await?;

    let watched = Proxy::start(other)?;
    registry
        .fleet(format!(
            "join {} --name unproved --no-verify",
            watched.admin()
        ))
        .ok()
        .await?;
    assert!(watched.requests().is_empty());
    assert_eq!(
        registry.secret("unproved").await?["metadata"]["annotations"],
        Value::Null
    );
    Ok(())
}

#[tokio::test]
async fn of_two_joins_racing_for_a_name_one_wins() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    for round in 0..5 {
        let join = |cluster: String| {
            registry
                .fleet(format!(
                    "join {cluster} --name prod-{round} --allow-duplicate"
                ))
                .run()
        };
        let (first, second) = tokio::try_join!(join(member.to_string()), join(other.to_string()))?;
        let winner = match (first.code, second.code) {
            (Some(0), Some(1)) => member,
            (Some(1), Some(0)) => other,
            _ => panic!("{first}\n{second}"),
        };
        assert_eq!(
            registry.value(&format!("prod-{round}"), "token").await?,
            winner.token()?
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_join_that_saw_the_name_free_does_not_overwrite_the_winner() -> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    let winner = registry.store("prod", other, |_| {}).await?;
    let late = Proxy::start(hub)?;
    late.intercept(|seen| {
        if seen.path.ends_with("/secrets/prod") {
            Action::Fail(404, "not found".into())
        } else {
            Action::Forward
        }
    });
    registry
        .fleet_as(
            late.admin(),
            format!("join {member} --name prod --overwrite"),
        )
        .fails("someone else wrote that name")
        .await?;
    assert_eq!(registry.secret("prod").await?, winner);
    Ok(())
}

#[tokio::test]
async fn only_the_applications_that_select_the_cluster_are_named_and_rerun() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let (registry, tier) = (Registry::on(other).await?, unique("tier"));
    for (name, value) in [("matching", tier.as_str()), ("unrelated", "elsewhere")] {
        let mut application = fleet_tests::fixtures::application(&registry.namespace, name, &[]);
        application["spec"]["policies"][0]["properties"] =
            json!({"clusterLabelSelector": {"tier": value}});
        other.create(&application).await?;
    }
    let publish_version = async |name| {
        Ok::<_, anyhow::Error>(other.get(kinds::APPLICATION, &registry.path(name)).await?["metadata"]["annotations"]["app.oam.dev/publishVersion"].take())
    };

    let join = format!("join {member} --labels tier={tier}");
    registry
        .fleet(&join)
        .ok()
        .await?
        .stderr_has(&registry.path("matching"))?
        .lacks("unrelated")?;
    assert_eq!(publish_version("matching").await?, Value::Null);
    registry.fleet(format!("{join} --rerun-apps")).ok().await?;
    if fleet_tests::crds::source(fleet_tests::crds::APPLICATIONS)?
        .contains("workflowRestartScheduledAt")
    {
        let matching = other
            .get(kinds::APPLICATION, &registry.path("matching"))
            .await?;
        assert_eq!(
            matching["metadata"]["annotations"],
            json!({"app.oam.dev/restart-workflow": "true"})
        );
    } else {
        assert!(text(&publish_version("matching").await?)?.starts_with("clusterjoin-"));
    }
    let unrelated = other
        .get(kinds::APPLICATION, &registry.path("unrelated"))
        .await?;
    assert_eq!(unrelated["metadata"]["annotations"], Value::Null);
    Ok(())
}
