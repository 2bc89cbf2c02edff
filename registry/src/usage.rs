//! Reading what uses the clusters from the hub. `fleet_tools::usage` says what each object means.

mod collection;
mod discovery;

use fleet_client::query::{Form, Query};
use fleet_tools::argocd::ApplicationSet;
use fleet_tools::kubevela::{TRACKERS, trackers_of};
use fleet_tools::usage::{ObjectId, Source, Usage, UsageUnknown};
use fleet_tools::workloads::ClusterRef;
use futures::future::try_join_all;
use http::StatusCode;
use kube::Client;

pub use self::collection::Collection;

/// Reads each source afresh. Whatever the hub acknowledged before the call is in the result.
pub async fn scan_sources(client: &Client, sources: Vec<Source>) -> Result<Usage, UsageUnknown> {
    scan_sources_about(client, sources, None).await
}

/// As [`scan_sources`], but without the copies of any other `cluster`.
pub(crate) async fn scan_sources_about(
    client: &Client,
    sources: Vec<Source>,
    cluster: Option<&str>,
) -> Result<Usage, UsageUnknown> {
    let scans = sources.into_iter().map(|source| async move {
        match Collection::locate(&source, client).await? {
            Some(collection) => {
                let parts = collection.parts_about(cluster);
                let scans = try_join_all(parts.iter().map(|part| part.scan(client)));
                Ok::<_, UsageUnknown>(scans.await?.into_iter().collect())
            }
            None => Ok(Usage::default()),
        }
    });
    Ok(try_join_all(scans).await?.into_iter().collect())
}

/// The members on which the trackers of a KubeVela Application record resources.
pub async fn tracked_clusters(
    client: &Client,
    application: &ObjectId,
) -> Result<Vec<ClusterRef>, UsageUnknown> {
    let collection = Collection::locate(&Source::within(&TRACKERS, None), client).await?;
    // A name that is too long for a label is in no tracker's.
    let Some(collection) = collection.filter(|_| application.name.len() <= 63) else {
        return Ok(Vec::new());
    };
    let usage = collection
        .labelled(trackers_of(application))
        .scan(client)
        .await?;
    Ok(usage.clusters().filter_map(|it| it.parse().ok()).collect())
}

/// Every ApplicationSet on the hub, by a consistent list. A hub without the CRD has none.
pub async fn application_sets(client: &Client) -> Result<Vec<ApplicationSet>, UsageUnknown> {
    let (query, mut sets) = (Query::new(ApplicationSet::PATH, Form::Whole), Vec::new());
    let keep = |set: fleet_core::json::Node<'_>| sets.push(ApplicationSet::read(set));
    match query.list(client, keep).await {
        Err(error) if !error.is(StatusCode::NOT_FOUND) => {
            Err(UsageUnknown::new("applicationsets.argoproj.io", error))
        }
        _ => Ok(sets),
    }
}
