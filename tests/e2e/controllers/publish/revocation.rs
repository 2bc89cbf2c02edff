//! A token is revoked only after every copy has its successor.

use anyhow::{Context, Result, ensure};
use fleet_core::credential::Token;
use fleet_tests::objects::text;
use fleet_tests::proxy::Action;
use fleet_tests::{Kubeconfig, Proxy, kinds};
use serde_json::Value;

use super::rig::*;

/// A request cannot tell, because the API server remembers a good token for 10 s.
pub async fn is_valid(member: &Kubeconfig, token: &str) -> Result<bool> {
    let claims: Value = Token::new(token)?.claims().context("it is no JWT")?;
    let secret = text(&claims["kubernetes.io/serviceaccount/secret.name"])?;
    let path = format!("kube-system/{secret}");
    Ok(member.find(kinds::SECRET, &path).await?.is_some())
}

fn forbid_listing_copies(hub: &Proxy) {
    hub.intercept(|seen| match seen.path.as_str() {
        "/api/v1/secrets" | "/api/v1/namespaces/argocd/secrets" => Action::Fail(403, "no".into()),
        _ => Action::Forward,
    });
}

#[tokio::test]
async fn a_reader_of_a_copy_never_meets_a_dead_token() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(&join).ok().await?;
    rig.at_rest(2).await?;
    let mut writes = rig.proxy.hold_writes();
    for command in ["rotate a".to_owned(), join + " --overwrite"] {
        let old = rig.stored_token("a").await?;
        let hub = Proxy::start(&rig)?;
        let running = hub.admin().fleet(command).spawn()?;
        // Each copy's update is held until the command has looked at the copies three times more.
        let mut updates = 0;
        while updates < 2 {
            let held = writes.recv().await.context("the proxy has stopped")?;
            if held.request.path.contains("/secrets/") {
                let list = "/api/v1/namespaces/argocd/secrets";
                let looks = || hub.requests().iter().filter(|it| it.path == list).count();
                let wanted = looks() + 3;
                let waited = || async {
                    ensure!(looks() >= wanted);
                    Ok(())
                };
                running.until("the command to wait", waited).await?;
                for copy in copies("a") {
                    let token = token_in_copy(&rig.get(kinds::SECRET, &copy).await?)?;
                    assert!(is_valid(member, &token).await?, "{copy} has a dead token");
                }
                updates += usize::from(held.release().await.is_some_and(|it| it.status == 200));
            } else {
                held.release().await;
            }
        }
        assert!(running.wait().await?.success(), "{}", running.logs());
        assert!(!is_valid(member, &old).await?);
        for copy in copies("a") {
            let token = token_in_copy(&rig.get(kinds::SECRET, &copy).await?)?;
            assert_eq!(token, rig.stored_token("a").await?);
            let reader = member.with_token(&token)?;
            reader.get(kinds::NAMESPACE, "default").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_token_that_a_copy_may_hold_stays_valid_until_a_later_run() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(&join).ok().await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let blind = Proxy::start(&rig)?;
    forbid_listing_copies(&blind);

    let mut earlier = Vec::new();
    for (hub, integrations, command, why) in [
        (
            rig.admin(),
            BOTH,
            "rotate a --timeout 10s",
            "still holds it",
        ),
        (
            blind.admin(),
            BOTH,
            "rotate a",
            "may not list the Secrets in argocd",
        ),
        (
            rig.admin(),
            "publish: [",
            &(join + " --overwrite"),
            "is broken",
        ),
        (rig.admin(), "", "rotate a", "no publish entry keeps"),
    ] {
        earlier.push(rig.stored_token("a").await?);
        rig.configure("integrations.yaml", integrations).await?;
        let failed = hub.fleet(command).fails("the earlier one is not revoked");
        failed.await?.stderr_has(why)?;
    }
    for token in &earlier {
        assert!(is_valid(member, token).await?);
    }

    rig.configure("integrations.yaml", BOTH).await?;
    rig.pod.restart().await?;
    rig.fleet("rotate a").ok().await?;
    for token in &earlier {
        assert!(!is_valid(member, token).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_rotation_that_a_detach_overtakes_says_so() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let (old, hub) = (rig.stored_token("a").await?, Proxy::start(&rig)?);
    let rotating = hub.admin().fleet("rotate a --timeout 10m").spawn()?;
    let is_stored = || async {
        ensure!(rig.stored_token("a").await? != old);
        Ok(())
    };
    rotating.until("the new token", is_stored).await?;

    rig.fleet("detach a").ok().await?;
    // This ends its wait for the copies.
    forbid_listing_copies(&hub);
    assert!(!rotating.wait().await?.success());
    let said = rotating.logs();
    assert!(said.contains("detached or renamed meanwhile"), "{said}");
    assert!(!said.contains("run this again"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_detach_spares_a_shared_token_that_anothers_copy_still_holds() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let join = format!("join {member} --name a --service-account");
    rig.fleet(join).ok().await?;
    rig.at_rest(2).await?;
    rig.pod.stop().await?;
    let shared = rig.stored_token("a").await?;
    let twin = member.with_token(&shared)?;
    let join = format!("join {twin} --name b --allow-duplicate");
    rig.fleet(join).ok().await?;
    // Whether it gives up on the copies or leaves the token to "b", the new one is stored.
    rig.fleet("rotate a --timeout 10s").run().await?;
    assert_ne!(rig.stored_token("a").await?, shared);

    rig.fleet("detach b").ok().await?;
    assert!(is_valid(member, &shared).await?);
    Ok(())
}
