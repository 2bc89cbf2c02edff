//! The one write to a cluster's own Secret: the record of its copies.

use anyhow::{Context as _, Result};
use fleet_client::has_code;
use fleet_core::keys::annotation::COPY_LIMITS;
use fleet_tools::Cluster;
use fleet_tools::copies::CopyRecords;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::write::{TIMEOUT, Written};
use crate::runtime::FIELD_MANAGER;

pub struct Recording {
    namespace: String,
    pub cluster: String,
    patch: Value,
}

impl Recording {
    /// It is conditional on the cluster's version, since all entries share the annotation.
    pub fn new(cluster: &Cluster, records: &CopyRecords) -> Self {
        let metadata = cluster.metadata();
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            cluster: cluster.name().to_owned(),
            patch: json!({"metadata": {
                "resourceVersion": metadata.resource_version,
                "annotations": {COPY_LIMITS: records.to_string()},
            }}),
        }
    }

    pub async fn send(&self, hub: &Client) -> Result<Written> {
        let secrets = Api::<Secret>::namespaced(hub.clone(), &self.namespace);
        let (params, patch) = (PatchParams::apply(FIELD_MANAGER), Patch::Merge(&self.patch));
        let sent = timeout(
            TIMEOUT,
            secrets.patch_metadata(&self.cluster, &params, &patch),
        );
        let written = match sent.await {
            Ok(Ok(_)) => Ok(Written::Done),
            Ok(Err(error)) if has_code(&error, 404) || has_code(&error, 409) => Ok(Written::Stale),
            Ok(Err(error)) => Err(error.into()),
            Err(elapsed) => Err(elapsed).context("the API server did not answer"),
        };
        written.with_context(|| format!("cannot record the copy on Secret {}", self.cluster))
    }
}
