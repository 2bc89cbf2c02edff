//! Finding the clusters that a write would take away along with something else.

use fleet_client::query::{ApiError, Form, Query};
use fleet_core::json::Node;
use fleet_core::rules::{self, Disruption, Refusal};
use http::StatusCode;
use jiff::Timestamp;
use kube::Client;

use super::denial::Denial;
use super::guard::Guard;

pub fn managed_clusters() -> Query {
    let path = "/apis/cluster.open-cluster-management.io/v1/managedclusters";
    Query::new(path, Form::Metadata)
}

/// What stands in the way of taking some clusters away at this moment.
#[derive(Default)]
pub struct AffectedClusters {
    /// Those that the in-use rule applies to: neither terminating nor forced.
    guarded: Vec<String>,
    first_protected: Option<Refusal>,
}

impl AffectedClusters {
    /// Nothing does if the clusters' CRD is missing.
    pub async fn of(client: &Client, clusters: Query) -> Result<Self, ApiError> {
        let (mut found, now) = (Self::default(), Timestamp::now());
        let collect = |cluster: Node<'_>| {
            let metadata = cluster.get("metadata");
            let [name, annotations, deleted] =
                metadata.fields(["name", "annotations", "deletionTimestamp"]);
            let Some(name) = name.text().filter(|_| !deleted.exists()) else {
                return;
            };
            let annotations = annotations.decode().unwrap_or_default();
            if let Err(protected) = rules::require_unprotected(&name, &annotations) {
                found.first_protected.get_or_insert(protected);
            }
            if !rules::is_forced(&annotations, now) {
                found.guarded.push(name.into());
            }
        };
        match clusters.list(client, collect).await {
            Err(error) if !error.is(StatusCode::NOT_FOUND) => Err(error),
            _ => Ok(found),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.guarded.is_empty() && self.first_protected.is_none()
    }

    pub async fn require_free(self, guard: &Guard, how: Disruption) -> Result<(), Denial> {
        self.first_protected.map_or(Ok(()), Err)?;
        guard.require_unused(&self.guarded, how).await
    }
}
