//! With nothing changing, nothing is written.

use anyhow::Result;
use fleet_tests::{kinds, net};
use http::Method;

use crate::gitops::{self, DISCONNECTED, PROBE};
use crate::hub::asked;
use crate::lab::{LEASE, lab};
use crate::objects::*;
use crate::verrazzano::{AGENT, provision, workload};

#[tokio::test]
async fn at_rest_the_controllers_write_nothing_but_their_lease() -> Result<()> {
    let (hub, workload) = (lab().await?, workload().await?);
    let proxy = workload.proxy.twin(&hub)?;
    let mut controllers = hub.controllers().through(&proxy);
    for timer in [
        "GITOPS_RESYNC",
        "GITOPS_PROBE_INTERVAL",
        "VERRAZZANO_RESYNC",
        "LEASE_RETRY_PERIOD",
    ] {
        controllers = controllers.env(&format!("FLEET_{timer}"), "150ms");
    }
    let pod = controllers.start().await?;
    let dead = workload.with_server(&net::dead_url()?)?;

    // An object in each kind of state, each settled up to the event that is its last write.
    let healthy = gitops::declare(&hub, workload.proxy.admin()).await?;
    told(&hub, &healthy, "ClusterConnectionSucceeded", "").await?;
    let unreachable = gitops::declare(&hub, &dead).await?;
    told(&hub, &unreachable, "ClusterConnectionFailed", "").await?;
    let waiting = new_path(&hub).await?;
    hub.create(&gitops_cluster(&waiting, "secretRef")).await?;
    told(&hub, &waiting, "ClusterConnectionFailed", "").await?;
    workload.set_private_ca("the CA").await?;
    let registered = workload.register(&hub).await?;
    hub.create(&gitops_cluster(&registered, "capiClusterRef"))
        .await?;
    told(&hub, &registered, "ClusterConnectionSucceeded", "").await?;
    let failing = new_path(&hub).await?;
    provision(&hub, &failing, &dead).await?;
    told(&hub, &failing, "RegistrationFailed", "").await?;

    proxy.forget();
    let lease = hub.locate(kinds::LEASE, LEASE).await?;
    let reads = [
        (&healthy, 5),
        (&unreachable, 5),
        (&waiting, 5),
        (&format!("{failing}-kubeconfig"), 2),
    ];
    for (secret, times) in reads {
        asked(
            &pod,
            &proxy,
            Method::GET,
            &hub.locate(kinds::SECRET, secret).await?,
            times,
        )
        .await?;
    }
    asked(
        &pod,
        &proxy,
        Method::GET,
        &workload.locate(kinds::SECRET, AGENT).await?,
        5,
    )
    .await?;
    asked(&pod, &proxy, Method::POST, PROBE, 5).await?;
    asked(&pod, &proxy, Method::PUT, &lease, 2).await?;

    let mut writes = proxy.writes();
    writes.retain(|write| write.path != lease);
    assert!(writes.is_empty(), "{writes:#?}");
    reports(&hub, &unreachable, DISCONNECTED).await.map(drop)
}
