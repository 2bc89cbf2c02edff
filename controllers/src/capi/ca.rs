//! The CA that Cluster API has for a member. It comes from the hub, so no server can forge it.

use anyhow::Result;
use fleet_client::found;
use fleet_core::connection::CaBundle;
use fleet_tools::{Cluster, capi};
use futures::StreamExt;
use kube::ResourceExt;

use super::origin::Origin;
use crate::hub::Hub;
use crate::runtime::CapiCluster;

/// `None` unless `member` was joined for a Cluster that still exists. A Cluster that was made anew
/// under that name may be someone else's.
pub async fn of(hub: &Hub, member: &Cluster) -> Result<Option<CaBundle>> {
    let Some(Origin { source, uid, .. }) = Origin::of(member.metadata()) else {
        return Ok(None);
    };
    let Some(resource) = hub.context.served(&capi::CLUSTERS).next().await.flatten() else {
        return Ok(None);
    };
    let clusters = hub
        .context
        .typed_api::<CapiCluster>(&resource, Some(&source.namespace));
    if found(clusters.get(&source.name).await)?.and_then(|it| it.uid()) != Some(uid) {
        return Ok(None);
    }
    let access = source.kubeconfig(hub).await?;
    Ok(access.and_then(|it| it.server.ca().cloned()))
}
