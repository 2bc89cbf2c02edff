//! The work on members for an entry with a `clusterRole`: requesting tokens, and removing accounts.

use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_registry::{Error, team};
use fleet_tools::Cluster;
use fleet_tools::copies::team::TeamToken;
use fleet_tools::integrations::Publish;
use tokio::time::sleep;

use super::report::Problem;
use crate::hub::{Hub, event_subject_of};

pub const NO_ACCOUNT: &str = "NoAccount";
pub const ROLE_TOO_WIDE: &str = "RoleTooWide";

/// Whoever has just read a copy may still be about to use the token that it held.
const TIME_FOR_READERS: Duration = Duration::from_secs(1);

pub async fn request_token(
    hub: &Hub,
    cluster: &Cluster,
    entry: &Publish,
) -> Result<TeamToken, Box<Problem>> {
    let (registry, role) = (
        hub.registry(),
        entry.cluster_role.as_deref().unwrap_or_default(),
    );
    let requested = Box::pin(team::request_token(&registry, cluster, entry, role)).await;
    requested.map_err(|error| {
        let reason = match error {
            Error::RoleTooWide { .. } => ROLE_TOO_WIDE,
            _ => NO_ACCOUNT,
        };
        let error = anyhow::Error::from(error).context("cannot get a token of its own account");
        Problem::failure(reason, &error, Some(event_subject_of(cluster))).into()
    })
}

/// Removes an account that no copy needs.
pub async fn remove_spare(hub: &Hub, cluster: &Cluster, entry: &Publish) -> Result<()> {
    sleep(TIME_FOR_READERS).await;
    let removed = Box::pin(team::remove(
        &hub.registry(),
        cluster,
        entry.kind,
        &entry.namespace,
    ))
    .await;
    removed.context("cannot remove its account from the member")
}

/// For a cluster whose Secret was deleted. Its credential is known only this once, and `detach` has
/// often done the work already and revoked it. So a failure is only logged.
pub async fn remove_departed(hub: &Hub, cluster: &Cluster) {
    if let Err(error) = Box::pin(team::remove_all(&hub.registry(), cluster)).await {
        let (cluster, error) = (cluster.name(), fleet_client::explain(&error));
        tracing::info!(
            cluster,
            error,
            "its teams' accounts may be left on the member; their tokens end within a day"
        );
    }
}
