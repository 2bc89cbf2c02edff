//! The copies that a hub has. What each should hold is decided in `fleet_tools::copies`.

mod parts;
pub mod profiles;
pub mod prune;
mod snapshot;
pub mod strays;

pub use self::parts::Part;
pub use self::snapshot::{CopySnapshot, Lag, State, Status};
pub(crate) use self::snapshot::{Holder, token_in};

use crate::{DryRun, Registry, error::Result};
use fleet_core::keys::annotation::COPY_LIMITS;
use fleet_tools::{Cluster, copies::CopyRecords};

/// Whether a copy can have `cluster` as the value of its label. Any other name breaks a selector.
pub(crate) fn can_be_labelled(cluster: &str) -> bool {
    fleet_core::labels::check("cluster", cluster).is_ok()
}

/// Stores the record of a cluster's copies, unless the cluster has changed since it was read.
pub async fn record(
    registry: &Registry,
    mut cluster: Cluster,
    records: &CopyRecords,
) -> Result<()> {
    let changes = serde_json::json!({"annotations": {COPY_LIMITS: records.to_string()}});
    let write = registry.patch(&mut cluster, changes, DryRun::Off);
    registry.deadline().run(write).await
}
