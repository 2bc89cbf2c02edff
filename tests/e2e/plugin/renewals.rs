//! A renewal keeps the role that a cluster had, and stores only what it has proved.

use anyhow::Result;
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Kubeconfig, Proxy, kinds, net, scratch, unique};
use serde_json::json;

use crate::accounts::{account_of, live_tokens};
use crate::world::{Registry, World, registry};

const ROLE: &str = "kubectl-fleet.dev/role";

/// The role of the cluster's token, as its member has it.
async fn role_on(member: &Kubeconfig, registry: &Registry, cluster: &str) -> Result<String> {
    let account = account_of(registry, cluster).await?;
    let binding = member.get(kinds::CLUSTER_ROLE_BINDING, &account).await?;
    Ok(text(&binding["roleRef"]["name"])?.to_owned())
}

async fn read_only(member: &Kubeconfig, registry: &Registry) -> Result<()> {
    let join = format!("join {member} --name prod --service-account --cluster-role view");
    registry.fleet(join).ok().await.map(drop)
}

#[tokio::test]
async fn a_minted_token_stays_minted_with_its_role_unless_a_flag_asks() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    read_only(member, &registry).await?;
    let old = registry.value("prod", "token").await?;
    let overwrite = format!("join {member} --name prod --overwrite");
    registry.fleet(&overwrite).ok().await?;
    let new = registry.value("prod", "token").await?;
    assert!(new != old && new != member.token()?);
    assert_eq!(role_on(member, &registry, "prod").await?, "view");
    let account = account_of(&registry, "prod").await?;
    assert_eq!(live_tokens(member, &account).await?, [new]);
    let role = async || {
        anyhow::Ok(registry.fleet("list -o json").ok().await?.json()?["items"][1]["role"].take())
    };
    assert_eq!(role().await?, "view");
    registry
        .fleet("describe prod")
        .ok()
        .await?
        .stdout_has("view")?;

    (registry
        .fleet(overwrite + " --service-account=false")
        .ok()
        .await?)
        .stderr_has("stays valid")?;
    assert_eq!(registry.value("prod", "token").await?, member.token()?);
    assert!(role().await?.is_null());
    Ok(())
}

#[tokio::test]
async fn a_rebuilt_member_gets_the_role_of_its_predecessor_and_never_a_guess() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let former = ControlPlane::builder("former")
        .controller_manager()
        .start()
        .await?;
    read_only(&former, &registry).await?;
    drop(former);
    let replace = format!("join {member} --name prod --replace --service-account");
    let record = async |role: Option<&str>| {
        let patch = json!({"metadata": {"annotations": {ROLE: role}}});
        (registry
            .hub
            .patch(kinds::SECRET, &registry.path("prod"), &patch))
        .await
    };

    // As a release that recorded no role has left it.
    record(None).await?;
    registry.fleet(&replace).fails("--cluster-role").await?;
    record(Some("view")).await?;
    registry.fleet(&replace).ok().await?;
    assert_eq!(role_on(member, &registry, "prod").await?, "view");
    Ok(())
}

#[tokio::test]
async fn a_member_that_still_answers_is_replaced_only_by_force() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    registry
        .fleet(format!("join {other} --name prod"))
        .ok()
        .await?;
    let replace = format!("join {member} --name prod --replace");
    registry.fleet(&replace).fails("still answers").await?;
    assert_eq!(registry.value("prod", "endpoint").await?, other.server());
    registry.fleet(replace + " --force").ok().await?;
    assert_eq!(registry.value("prod", "endpoint").await?, member.server());
    Ok(())
}

#[tokio::test]
async fn an_overwrite_stores_only_an_address_at_which_it_has_signed_in() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let silent = format!("https://{}", net::reserve()?);
    let by_name = member.server().replace("127.0.0.1", "localhost");
    for (name, flags) in [("brought", ""), ("minted", "--service-account")] {
        let join = format!("join {member} --name {name} --allow-duplicate {flags}");
        registry.fleet(&join).ok().await?;
        let before = registry.secret(name).await?;
        let overwrite = |url: &str| registry.fleet(format!("{join} --overwrite --endpoint {url}"));
        for (url, cause) in [
            (other.server(), "cannot sign in to"),
            (&silent, "cannot sign in to"),
            (&member.server().replace("https", "http"), "unencrypted"),
        ] {
            overwrite(url).fails(cause).await?;
            assert_eq!(registry.secret(name).await?, before);
        }
        overwrite(&by_name).ok().await?;
        assert_eq!(registry.value(name, "endpoint").await?, by_name);
    }
    registry.fleet("probe").ok().await?;

    // A first join breaks nothing, so its address may be one that only the hub reaches.
    let first = |url: &str| {
        registry.fleet(format!(
            "join {member} --name far --allow-duplicate --endpoint {url}"
        ))
    };
    first(other.server()).fails("cannot sign in to").await?;
    first(&silent).ok().await.map(drop)
}

#[tokio::test]
async fn a_renewal_through_another_address_and_ca_leaves_a_cluster_that_works() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    let front = Proxy::start(other)?;
    front.route("", member);
    let outside = front.admin().with_token(member.token()?)?;
    for (name, flags) in [("brought", ""), ("minted", "--service-account")] {
        let flags = format!("--name {name} --allow-duplicate {flags}");
        registry
            .fleet(format!("join {member} {flags}"))
            .ok()
            .await?;
        registry
            .fleet(format!("join {outside} {flags} --overwrite"))
            .ok()
            .await?;
        assert_eq!(registry.value(name, "endpoint").await?, member.server());
    }
    registry.fleet("probe").ok().await.map(drop)
}

#[tokio::test]
async fn a_credential_that_ends_within_a_day_is_stored_only_on_request() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let account = unique("brief");
    member.user(&account, &json!([])).await?;
    let join = async |life: &str, flags: &str| {
        let token = member.kubectl(format!("create token {account} --duration {life}"));
        let login = member.with_token(token.ok().await?.stdout.trim())?;
        anyhow::Ok(registry.fleet(format!("join {login} --name prod {flags}")))
    };
    join("10m", "").await?.fails("--service-account").await?;
    assert!(registry.names().await?.is_empty());
    join("10m", "--allow-expiring").await?.ok().await?;
    join("10m", "--overwrite")
        .await?
        .fails("--allow-expiring")
        .await?;
    join("48h", "--overwrite").await?.ok().await.map(drop)
}

#[tokio::test]
async fn a_token_that_another_tool_would_write_again_is_revoked_only_by_force() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    let join = format!("join {member} --name prod --service-account");
    registry.fleet(&join).ok().await?;
    let mut source = registry.secret("prod").await?;
    source["metadata"] = json!({"name": "prod", "namespace": registry.namespace});
    (registry
        .hub
        .kubectl("apply -f -")
        .stdin(source.to_string())
        .ok())
    .await?;
    let token = registry.value("prod", "token").await?;
    for command in ["rotate prod", &format!("{join} --overwrite")] {
        let refusal = registry
            .fleet(command)
            .fails("kubectl apply writes")
            .await?;
        refusal.stderr_has("--force")?;
        assert_eq!(registry.value("prod", "token").await?, token);
    }
    registry.fleet("rotate prod --force").ok().await?;
    assert_ne!(registry.value("prod", "token").await?, token);
    Ok(())
}

#[tokio::test]
async fn a_binding_that_the_member_removed_comes_back_only_on_request() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    read_only(member, &registry).await?;
    let account = account_of(&registry, "prod").await?;
    member.delete(kinds::CLUSTER_ROLE_BINDING, &account).await?;
    let join = |flags| registry.fleet(format!("join {member} {flags}"));
    for flags in [
        "--name prod --overwrite",
        "--name other --allow-duplicate --service-account",
    ] {
        join(flags).fails("has removed clusterrolebinding").await?;
    }
    let binding = member.find(kinds::CLUSTER_ROLE_BINDING, &account).await?;
    assert_eq!(binding, None);
    join("--name prod --overwrite --cluster-role view")
        .ok()
        .await?;
    assert_eq!(role_on(member, &registry, "prod").await?, "view");
    Ok(())
}

#[tokio::test]
async fn a_replacement_turns_verification_off_only_by_force() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --name prod"))
        .ok()
        .await?;
    let (ca, mut unverified) = (registry.value("prod", "ca.crt").await?, member.document());
    unverified["clusters"][0]["cluster"] =
        json!({"server": member.server(), "insecure-skip-tls-verify": true});
    let file = scratch::file("unverified", unverified.to_string())?;
    let replace = format!("join {} --name prod --replace", file.display());
    registry
        .fleet(&replace)
        .fails("would turn that off")
        .await?;
    assert_eq!(registry.value("prod", "ca.crt").await?, ca);
    registry.fleet(replace + " --force").ok().await.map(drop)
}
