//! Which CSRs a join approves.

use anyhow::{Result, ensure};
use fleet_tests::objects::text;
use fleet_tests::{eventually, pki};
use serde_json::json;

use crate::support::kubelet::Runs;
use crate::support::request::{PREFIX, of_agent, with_subject};
use crate::support::*;

#[tokio::test]
async fn requests_that_only_look_like_the_agents_stay_pending() -> Result<()> {
    let member = Member::start().await?;
    let (hub, name, key) = (member.hub, member.name.as_str(), &pki::key()?);
    member.kubelet.run(Runs::OperatorOnly).await?;
    let join = member.join("").spawn()?;
    join.logged("waiting for the operator: done").await?;

    let bootstrap = member.bootstrap().await?;
    let account = &member.bootstrap_objects().await?[0];
    let other_token = hub.service_account(OPERATOR_NAMESPACE, account).await?;
    let klusterlet = member.get(KLUSTERLET, "klusterlet").await?;
    let id = text(&klusterlet["metadata"]["uid"])?;
    let (user, group) = (format!("{PREFIX}:{name}:{id}"), format!("{PREFIX}:{name}"));
    let genuine = of_agent(name, id, key)?;
    let with = |patch: fn(&mut serde_json::Value)| {
        let mut request = genuine.clone();
        patch(&mut request);
        request
    };
    let look_alikes = [
        ("another requester", hub.admin(), genuine.clone()),
        (
            "another token of the account",
            &other_token,
            genuine.clone(),
        ),
        (
            "another user",
            &bootstrap,
            with_subject(name, "admin", std::slice::from_ref(&group), key)?,
        ),
        (
            "one more group",
            &bootstrap,
            with_subject(name, &user, &[group, "system:nodes".into()], key)?,
        ),
        (
            "another cluster's group",
            &bootstrap,
            with_subject(name, &user, &[format!("{PREFIX}:other")], key)?,
        ),
        ("another agent", &bootstrap, of_agent(name, "other", key)?),
        (
            "another signer",
            &bootstrap,
            with(|csr| csr["spec"]["signerName"] = json!("example.com/signer")),
        ),
        (
            "another usage",
            &bootstrap,
            with(|csr| csr["spec"]["usages"][0] = json!("server auth")),
        ),
        (
            "an add-on's",
            &bootstrap,
            with(|csr| csr["metadata"]["labels"][ADDON_LABEL] = json!("x")),
        ),
    ];
    let mut sent = Vec::new();
    // Before 1.30 a CSR does not say which of an account's tokens asked for it.
    let version = hub.kubectl("get --raw /version").ok().await?.json()?;
    let records_tokens = text(&version["minor"])?.parse::<u32>()? >= 30;
    for (what, requester, request) in &look_alikes {
        if records_tokens || requester.path() != other_token.path() {
            sent.push((what, eventually(what, || requester.create(request)).await?));
        }
    }
    assert_eq!(
        member.managed_cluster().await?["spec"]["hubAcceptsClient"],
        false
    );

    member.kubelet.run(Runs::Everything).await?;
    ensure!(join.wait().await?.success(), join.logs());
    member.require_joined().await?;
    for (what, request) in sent {
        let now = hub.get(CSR, text(&request["metadata"]["name"])?).await?;
        assert_eq!(now["status"], json!({}), "{what}");
    }
    Ok(())
}
