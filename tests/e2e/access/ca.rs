//! A member's CA: the warning before it ends, and its rotation.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::cluster_secret;
use fleet_tests::pki::Authority;
use fleet_tests::{ControlPlane, eventually, kinds, unbase64};
use serde_json::json;

use crate::world::*;

async fn stored_ca(hub: &Stage, name: &str) -> Result<String> {
    unbase64(
        &hub.get(kinds::SECRET, &format!("vela-system/{name}"))
            .await?["data"]["ca.crt"],
    )
}

async fn learns(hub: &Stage, bundle: &str) -> Result<()> {
    let has_it = || async {
        ensure!(stored_ca(hub, "a").await? == bundle);
        Ok(())
    };
    hub.controllers
        .until("the hub to store the bundle", has_it)
        .await
}

#[tokio::test]
async fn a_rotation_is_followed_and_a_server_with_an_unknown_ca_teaches_nothing() -> Result<()> {
    let mut member = ControlPlane::builder("rotating")
        .controller_manager()
        .start()
        .await?;
    let hub = stage().await?;
    hub.fleet(format!(
        "join {member} --name a --service-account --labels argocd=yes"
    ))
    .ok()
    .await?;
    // Applied, so its author would write the old CA again.
    hub.apply(&cluster_secret("owned", &member)?).await?;
    let (old, next) = (member.ca().pem(), Authority::lasting("next", 20)?);
    let both = old.clone() + &next.pem();

    let probe = async {
        loop {
            hub.fleet("probe a").ok().await?;
        }
    };
    let rotate = async {
        member.publish_ca(&both)?;
        learns(&hub, &both).await?;
        member.serve_from(&next)?;
        let by_the_new = member.with_ca(&next.pem())?;
        eventually("the new certificate", || {
            by_the_new.list(kinds::NAMESPACE, "")
        })
        .await?;
        member.publish_ca(&next.pem())?;
        learns(&hub, &next.pem()).await
    };
    tokio::select! {
        failed = probe => return failed,
        rotated = rotate => rotated?,
    }
    hub.fleet("probe a").ok().await?;
    assert_eq!(stored_ca(&hub, "owned").await?, old);
    eventually("the copy to follow", || async {
        let config =
            unbase64(&hub.get(kinds::SECRET, "argocd/fleet-cluster-a").await?["data"]["config"])?;
        ensure!(config.contains(&fleet_tests::base64(next.pem())));
        Ok(())
    })
    .await?;

    // The new CA ends in 20 days.
    hub.fleet("doctor")
        .run()
        .await?
        .stdout_has("the member's CA is valid only until")?;
    let is_measured = || async {
        let ends = hub
            .controllers
            .metric("fleet_member_ca_expiry_timestamp_seconds", &["\"a\""])
            .await?;
        ensure!(
            (19.0..20.0).contains(&((ends - jiff::Timestamp::now().as_second() as f64) / 86_400.0))
        );
        Ok(())
    };
    hub.controllers.until("the metric", is_measured).await?;

    // The same address and the same id, with a CA that the member never announced.
    let stranger = Authority::new("stranger")?;
    member.serve_from(&stranger)?;
    let by_the_stranger = member.with_ca(&stranger.pem())?;
    eventually("its certificate", || {
        by_the_stranger.list(kinds::NAMESPACE, "")
    })
    .await?;
    member.publish_ca(&stranger.pem())?;
    let announced = json!({"ca.crt": stranger.pem()});
    eventually("the stranger to announce itself", || async {
        ensure!(
            member
                .get(kinds::CONFIG_MAP, "kube-system/kube-root-ca.crt")
                .await?["data"]
                == announced
        );
        Ok(())
    })
    .await?;
    let has_failed = || async {
        ensure!(
            hub.get(kinds::SECRET, "vela-system/a").await?["metadata"]["annotations"]["kubectl-fleet.dev/health"]
                == "TLS"
        );
        Ok(())
    };
    hub.controllers
        .until("the probes to fail", has_failed)
        .await?;
    assert_eq!(stored_ca(&hub, "a").await?, next.pem());
    Ok(())
}
