//! Admission of the ManagedCluster CRD, whose deletion removes every ManagedCluster unreviewed.

use fleet_core::rules::{Disruption, Rule};
use serde::Deserialize;

use super::affected::{AffectedClusters, managed_clusters};
use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::response::Response;
use super::review::{Change, Metadata, UserInfo};
use super::validate::Validate;

const MANAGED_CLUSTERS: &str = "managedclusters.cluster.open-cluster-management.io";

#[derive(Deserialize)]
pub(super) struct Crd {
    metadata: Metadata,
}

impl Validate<Crd> for Guard {
    async fn validate(
        &self,
        change: &Change<Crd>,
        _: &UserInfo<'_>,
        _: &mut Response,
    ) -> Result<(), Denial> {
        let Change::Delete(Crd { metadata }) = change else {
            return Ok(());
        };
        if metadata.name != MANAGED_CLUSTERS || metadata.is_terminating() {
            return Ok(());
        }
        let listed = within_time(AffectedClusters::of(&self.client, managed_clusters())).await;
        let clusters = listed.map_err(|reason| {
            let message =
                format!("cannot tell whether ManagedClusters are in use: {reason}; try again");
            Denial::uncertain(Rule::UsageUnknown, message)
        })?;
        clusters.require_free(self, Disruption::DeleteCrd).await
    }
}
