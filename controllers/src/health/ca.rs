//! Following the rotation of a member's CA.

use anyhow::Result;
use fleet_client::explain;
use fleet_core::connection::CaBundle;
use fleet_registry::ca;
use fleet_tools::Cluster;

use crate::capi;
use crate::hub::Hub;

/// The member's stored CA. `None` if the hub trusts the system's roots for it, or does not verify it.
pub fn stored(cluster: &Cluster) -> Option<CaBundle> {
    cluster.secret()?.contents().ok()?.server()?.ca().cloned()
}

/// Updates the stored CAs from `published`, the bundle read from the member after a successful probe.
/// If that is `None`, as after a TLS failure, takes the bundle from Cluster API instead.
pub async fn follow(hub: &Hub, probed: &Cluster, published: Option<CaBundle>) {
    let registry = hub.registry();
    let work = async {
        let bundle = match published {
            Some(bundle) => Some(bundle),
            None => capi::ca::of(hub, probed).await?,
        };
        if let Some(bundle) = bundle {
            ca::follow(&registry, probed, bundle).await?;
        }
        Ok(())
    };
    let outcome: Result<()> = registry.deadline().run(work).await;
    if let Err(error) = outcome {
        let (cluster, error) = (probed.name(), explain(error.as_ref()));
        tracing::warn!(cluster, error, "cannot follow the member's CA");
    }
}
