//! Asking the hub whether a cluster's rows are really stale.
//!
//! Each request is a consistent read of one name, so it is neither stale nor partial, and any
//! failure leaves the rows alone. It is a list, not a get, because a list's 404 can only mean that
//! the kind is not served. An object that was deleted along with its CRD causes no purge.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fleet_core::foreign::Crd;
use fleet_core::keys;
use fleet_core::name::{is_dns_label, is_dns_subdomain};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, ListParams, ObjectMeta};
use tokio::time::{Instant, timeout_at};

use super::foreign::ADDONS;
use super::row::{self, SEARCH_ADDON};
use super::view::StaleReason;
use crate::runtime::{Context, is_not_found};

/// For all the requests of a batch, during which a snapshot of the database is held.
const TIMEOUT: Duration = Duration::from_secs(30);
/// What Stolostron and this project call the hub.
const HUB_NAMES: [&str; 2] = ["local-cluster", keys::LOCAL];

/// What the database holds of a cluster.
pub struct StoredRows {
    pub has_row: bool,
    /// Whether its row is that of a Secret with no ManagedCluster beside it.
    pub joined_by_secret: bool,
    /// Whether it has other writers' resources or edges.
    pub has_others: bool,
    /// Whether any of those is marked as the hub's own.
    pub is_hub: bool,
    /// The namespace of the Secret that its row came from.
    pub registry: Option<String>,
    /// Whether this hub wrote its row, or has been told to adopt it.
    pub is_ours: bool,
}

/// What to delete of a cluster.
#[derive(Default)]
pub struct Deletion {
    /// The cluster's own row is to go.
    pub remove_row: bool,
    /// Other writers' resources and edges are to go.
    pub purge: bool,
}

pub struct Verifier<'a> {
    context: &'a Context,
    deadline: Instant,
}

impl<'a> Verifier<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            deadline: Instant::now() + TIMEOUT,
        }
    }

    pub async fn verify(
        &self,
        name: &str,
        stale_reason: StaleReason,
        stored: StoredRows,
    ) -> Result<Deletion> {
        let may_purge = stored.has_others && !stored.is_hub && !HUB_NAMES.contains(&name);
        match stale_reason {
            StaleReason::Gone { .. } if !stored.is_ours => Ok(Deletion::default()),
            StaleReason::Gone {
                registry,
                hub_has_ocm,
            } => {
                // Without OCM, only a row that a Secret left shows that the cluster was ours.
                let may_purge = may_purge && (hub_has_ocm || stored.joined_by_secret);
                if !(stored.has_row || may_purge) || self.has_secret(&registry, name).await? {
                    return Ok(Deletion::default());
                }
                if let Some(former) = stored.registry.filter(|former| *former != registry)
                    && (!is_dns_label(&former) || self.has_secret(&former, name).await?)
                {
                    return Ok(Deletion::default());
                }
                let purge = match self.cluster(name).await {
                    Ok(Some(_)) => return Ok(Deletion::default()),
                    Ok(None) => {
                        may_purge
                            && self
                                .is_installed(&fleet_tools::ocm::MANAGED_CLUSTERS)
                                .await?
                    }
                    Err(error) if is_not_found(error.as_ref()) => {
                        may_purge && stored.joined_by_secret && !hub_has_ocm
                    }
                    Err(error) => return Err(error),
                };
                Ok(Deletion {
                    remove_row: stored.has_row,
                    purge,
                })
            }
            StaleReason::NoSearchAddon {
                addons,
                deletion_observed,
            } => Ok(Deletion {
                remove_row: false,
                purge: may_purge
                    && self
                        .lacks_search_addon(name, &addons, deletion_observed)
                        .await?,
            }),
        }
    }

    async fn lacks_search_addon(
        &self,
        name: &str,
        addons: &ApiResource,
        deletion_observed: bool,
    ) -> Result<bool> {
        let Some(cluster) = self.cluster(name).await? else {
            return Ok(false);
        };
        let labels = cluster.labels.unwrap_or_default();
        if row::is_hub(&labels) || (row::claims_search(&labels) && !deletion_observed) {
            return Ok(false);
        }
        let has_addon = is_dns_label(name)
            && self
                .find(addons, Some(name), named(SEARCH_ADDON))
                .await?
                .is_some();
        Ok(!has_addon && self.is_installed(&ADDONS).await?)
    }

    async fn cluster(&self, name: &str) -> Result<Option<ObjectMeta>> {
        // Other writers can put any text in the database, and no object can have such a name.
        if !is_dns_subdomain(name) {
            return Ok(None);
        }
        self.find(&fleet_tools::ocm::managed_cluster(), None, named(name))
            .await
    }

    async fn has_secret(&self, registry: &str, name: &str) -> Result<bool> {
        let secrets = ApiResource::erase::<Secret>(&());
        let params = named(name).labels(keys::label::CREDENTIAL_TYPE);
        Ok(is_dns_subdomain(name) && self.find(&secrets, Some(registry), params).await?.is_some())
    }

    /// Whether the CRD exists and is not being deleted. Call it after finding the object
    /// missing, so that a removal of the CRD in between is noticed.
    async fn is_installed(&self, crd: &Crd) -> Result<bool> {
        let definitions = ApiResource::erase::<CustomResourceDefinition>(&());
        let found = self.find(&definitions, None, named(&crd.name())).await?;
        Ok(found.is_some_and(|definition| definition.deletion_timestamp.is_none()))
    }

    async fn find(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<Option<ObjectMeta>> {
        let api = self.context.api(resource, namespace);
        let answer = timeout_at(self.deadline, api.list_metadata(&params)).await;
        let list = answer.context("the hub did not answer in time")??;
        let is_whole = list.metadata.resource_version.is_some()
            && list.metadata.continue_.is_none_or(|token| token.is_empty());
        ensure!(
            is_whole,
            "the hub's list of {} is incomplete",
            resource.plural
        );
        Ok(list.items.into_iter().next().map(|object| object.metadata))
    }
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
