//! The copies that a hub has. What each should hold is decided in `fleet_tools::copies`.

pub mod profiles;
pub mod prune;
mod snapshot;
pub mod strays;

pub(crate) use self::snapshot::Holder;
pub use self::snapshot::{CopySnapshot, Lag, State, Status};

use crate::{DryRun, Registry, error::Result};
use fleet_core::keys::annotation::COPY_LIMITS;
use fleet_tools::{Cluster, copies::CopyRecords};

/// Stores the record of a cluster's copies, unless the cluster has changed since it was read.
pub async fn record(
    registry: &Registry,
    mut cluster: Cluster,
    records: &CopyRecords,
) -> Result<()> {
    let changes = serde_json::json!({"annotations": {COPY_LIMITS: records.to_string()}});
    let write = registry.patch(&mut cluster, changes, DryRun::None);
    registry.deadline().run(write).await
}
