use anyhow::Result;
use fleet_tests::{Balancer, ControlPlane, Proxy, eventually, fixtures, net, programs};

#[tokio::test]
async fn a_pod_enforces_once_started_and_holds_only_its_accounts_token() -> Result<()> {
    let hub = ControlPlane::start("hub").await?;
    hub.ensure_namespace(fixtures::REGISTRY).await?;
    hub.kubectl("apply -k")
        .arg(programs::checkout().join("manifests"))
        .ok()
        .await?;
    assert!(hub.admission_is_enforced().await.is_err());

    let proxy = Proxy::start(&hub)?;
    let pod = hub.webhook().through(&proxy).start().await?;
    hub.admission_is_enforced().await?;
    let authorization = proxy.requests()[0].headers["authorization"].clone();
    let its_own = hub.with_token(authorization.to_str()?.trim_start_matches("Bearer "))?;
    let identity = its_own.kubectl("auth whoami").ok().await?;
    identity.stdout_has("system:serviceaccount:kubectl-fleet-system:fleet-webhook")?;

    pod.kill();
    assert!(hub.admission_is_enforced().await.is_err());
    pod.restart().await?;
    hub.admission_is_enforced().await?;
    drop(pod);

    let service = Balancer::start(hub.webhook_address().await?)?;
    let replica = hub.webhook().listen(net::reserve()?).start().await?;
    assert!(hub.admission_is_enforced().await.is_err());
    service.add(replica.address()?);
    eventually("the replica to answer", || hub.admission_is_enforced()).await
}
