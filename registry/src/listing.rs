//! Listing cluster Secrets and ManagedClusters as one fleet.

mod protobuf;

use std::collections::{HashMap, HashSet};

use fleet_core::keys::label;
use fleet_tools::{Cluster, Member, ocm::ManagedCluster};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};
use rayon::prelude::*;

use crate::{api::optional, error::Result, reservation::Reservation, snapshot::Snapshot};

/// What a listing keeps of each cluster.
pub(crate) trait Kept: Send + Sized {
    /// Whether [`protobuf`]'s part of a Secret is too little, as it is for writing one back.
    const NEEDS_WHOLE_SECRET: bool;

    fn of(cluster: Cluster) -> Self;
}

impl Kept for Cluster {
    const NEEDS_WHOLE_SECRET: bool = true;

    fn of(cluster: Cluster) -> Self {
        cluster
    }
}

impl Kept for Member {
    const NEEDS_WHOLE_SECRET: bool = false;

    fn of(cluster: Cluster) -> Self {
        Self::from(&cluster)
    }
}

struct Row<T> {
    name: String,
    uid: Option<String>,
    may_have_two_objects: bool,
    kept: T,
}

impl<T: Kept> Row<T> {
    fn new(secret: Option<Secret>, managed: Option<&ManagedCluster>) -> Option<Self> {
        let cluster = Cluster::from_objects(secret, managed.cloned())?;
        Some(Self {
            name: cluster.name().to_owned(),
            uid: cluster.metadata().uid.clone(),
            may_have_two_objects: cluster
                .secret()
                .is_none_or(|it| it.belongs_to_gateway_addon()),
            kept: T::of(cluster),
        })
    }
}

enum Secrets {
    Whole(Vec<Secret>),
    Encoded(Vec<protobuf::Encoded>),
}

/// Every member, or those that match a label selector, by name.
pub(crate) async fn clusters<T: Kept>(
    secrets: &Api<Secret>,
    managed: &Api<ManagedCluster>,
    selector: Option<&str>,
) -> Result<Vec<T>> {
    let mut rows = list(secrets, managed, selector).await?;
    if selector.is_some() && rows.iter().any(|row| row.may_have_two_objects) {
        // The selector may have left out the other object of such a name.
        let matched: HashSet<_> = rows.into_iter().map(|row| row.uid).collect();
        rows = list(secrets, managed, None).await?;
        rows.retain(|row| matched.contains(&row.uid));
    }
    Ok(rows.into_iter().map(|row| row.kept).collect())
}

/// `None` if the user may not list the Secrets.
pub(crate) async fn snapshot(
    secrets: &Api<Secret>,
    managed: &Api<ManagedCluster>,
) -> Result<Option<Snapshot>> {
    // In this order, a reservation that is filled meanwhile is seen at least once.
    let Some(reservations) = reservations(secrets).await? else {
        return Ok(None);
    };
    let clusters = clusters(secrets, managed, None).await?;
    Ok(Some(Snapshot::new(reservations, clusters)))
}

/// `None` if the user may not list the Secrets.
pub(crate) async fn reservations(secrets: &Api<Secret>) -> Result<Option<Vec<Reservation>>> {
    let reserved = ListParams::default().labels(label::RESERVED_BY);
    let reserved = optional(secrets.list(&reserved).await)?;
    Ok(reserved.map(|all| {
        all.into_iter()
            .filter_map(|it| it.try_into().ok())
            .collect()
    }))
}

async fn list<T: Kept>(
    secrets: &Api<Secret>,
    managed: &Api<ManagedCluster>,
    selector: Option<&str>,
) -> Result<Vec<Row<T>>> {
    let labels: Vec<_> = [label::CREDENTIAL_TYPE]
        .into_iter()
        .chain(selector)
        .collect();
    let of_secrets = ListParams::default().labels(&labels.join(","));
    let of_managed = ListParams {
        label_selector: selector.map(str::to_owned),
        ..ListParams::default()
    };
    let managed = async { optional(managed.list(&of_managed).await) };
    let secrets = async {
        if !T::NEEDS_WHOLE_SECRET
            && let Some(items) = protobuf::list(secrets, &of_secrets).await?
        {
            return Ok(Secrets::Encoded(items));
        }
        let listed = secrets.list(&of_secrets).await;
        listed.map(|list| Secrets::Whole(list.items))
    };
    let (secrets, managed) = futures::try_join!(secrets, managed)?;

    let managed = managed.into_iter().flatten();
    let mut managed: HashMap<_, _> = managed.map(|it| (it.name_any(), it)).collect();
    let row = |secret: Secret| {
        let twin = managed.get(&secret.name_any());
        Row::new(Some(secret), twin)
    };
    let mut rows: Vec<Row<T>> = match secrets {
        Secrets::Whole(secrets) => secrets.into_iter().filter_map(row).collect(),
        // Reading and checking them takes longer than the hub took to answer.
        Secrets::Encoded(items) => (items.par_iter())
            .filter_map(|item| item.decode().map(row).transpose())
            .collect::<Result<_, _>>()
            .map_err(|error| kube::Error::Service(error.into()))?,
    };
    for row in &rows {
        managed.remove(&row.name);
    }
    rows.extend(managed.values().filter_map(|it| Row::new(None, Some(it))));
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(rows)
}
