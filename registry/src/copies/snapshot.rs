//! The hub's copies as one read found them, for whoever needs to know how they stand.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::OnceLock,
};

use fleet_client::query::Form;
use fleet_core::keys::{annotation::COPY_LIMITS, label::COPY_OF};
use fleet_core::minted::Minted;
use fleet_tools::{
    Cluster, Tool,
    argocd::origin::{belongs_to, is_imported},
    copies::{
        Clusters, Destination, Format, Found, Obstacle, Step,
        marks::{cluster_of, other_registry},
    },
    integrations::Publish,
};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};

use super::{Part, can_be_labelled, strays};
use crate::{api::optional, settings::Settings};

#[derive(Default)]
pub struct CopySnapshot {
    /// The entries whose Secrets the user may not list.
    pub unreadable: Vec<Publish>,
    pub(crate) destinations: Vec<Destination>,
    /// The copies that no entry covers, by cluster.
    /// Only a user who may list Secrets everywhere finds them all.
    strays: BTreeMap<String, Vec<Secret>>,
    /// By the UID of a minted token's account and the name of its Secret.
    holders: OnceLock<HashMap<(String, String), Vec<Holder>>>,
}

/// A copy that holds a minted token.
pub(crate) struct Holder {
    /// `NAMESPACE/NAME`.
    pub copy: String,
    pub cluster: String,
    /// No entry covers it, so it will never catch up.
    pub is_stray: bool,
}

/// The minted token that `copy` holds, if any.
pub(crate) fn token_in(copy: &Secret) -> Option<Minted> {
    Minted::of_credential(&Tool::of_copy(copy)?.format()?.connection(copy)?.credential)
}

impl Holder {
    /// The minted token that `copy` holds, if any.
    pub fn of(copy: &Secret, is_stray: bool) -> Option<(Minted, Self)> {
        let holder = Self {
            copy: format!("{}/{}", copy.namespace()?, copy.name_any()),
            cluster: cluster_of(copy)?.to_owned(),
            is_stray,
        };
        Some((token_in(copy)?, holder))
    }
}

/// How one copy stands, or why there is none.
pub struct Status {
    pub cluster: String,
    pub kind: Tool,
    pub namespace: String,
    pub secret: Option<String>,
    pub state: State,
}

pub enum State {
    InStep,
    /// The controller has a write to make, since the cluster's last change if there is a cluster.
    Behind(Lag, Option<Timestamp>),
    Blocked(Obstacle),
    /// No entry covers it, or it comes from another registry namespace.
    Abandoned,
    /// Abandoned, and Argo CD's own before an import: nothing else could make it again.
    AbandonedImport {
        has_cluster: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lag {
    Missing,
    /// Its address or credential is not the cluster's.
    Data,
    Labels,
    /// It lacks a current token of its team account.
    Token,
    Unwanted,
    /// It was made for an earlier cluster of that name, at another address.
    Predecessors,
}

impl CopySnapshot {
    /// Every read is consistent. The entries count only for the registry that the policy names.
    ///
    /// With `only`, it may lack all but what [`Self::of`] needs for those clusters, and the strays
    /// outside the entries' namespaces.
    pub async fn read(
        hub: &Client,
        settings: &Settings,
        registry: &str,
        only: Option<&Clusters>,
    ) -> kube::Result<Self> {
        let entries = strays::entries(settings, registry);
        let reads = entries.iter().map(async |&(format, entry)| {
            optional(read_destination(hub, format, entry, only).await)
        });
        let elsewhere = strays::outside(hub, &entries);
        let (reads, elsewhere) = futures::try_join!(try_join_all(reads), elsewhere)?;

        let mut snapshot = Self::default();
        let mut strays = Vec::from_iter(elsewhere.into_iter().flatten());
        for (&(_, entry), read) in entries.iter().zip(reads) {
            let Some((destination, others)) = read else {
                snapshot.unreadable.push(entry.clone());
                continue;
            };
            snapshot.destinations.push(destination);
            let is_stray = |copy: &Secret| {
                Tool::of_copy(copy)
                    .is_some_and(|it| !strays::is_covered(&entries, it, &entry.namespace))
            };
            strays.extend(others.into_iter().filter(is_stray));
        }
        for copy in strays {
            let cluster = cluster_of(&copy).unwrap_or_default().to_owned();
            snapshot.strays.entry(cluster).or_default().push(copy);
        }
        Ok(snapshot)
    }

    /// Whether there is no entry to follow and no copy.
    pub fn is_empty(&self) -> bool {
        self.destinations.is_empty() && self.strays.is_empty() && self.unreadable.is_empty()
    }

    /// Each copy, and whether it is a stray.
    fn copies(&self) -> impl Iterator<Item = (Secret, bool)> {
        let published = self.destinations.iter().flat_map(Destination::copies);
        let strays = self.strays.values().flatten().cloned();
        (published.map(|copy| (copy, false))).chain(strays.map(|copy| (copy, true)))
    }

    /// Among the copies that were read.
    pub(crate) fn holders_of(&self, account_uid: &str, secret: &str) -> &[Holder] {
        let holder = |(copy, is_stray)| Holder::of(&copy, is_stray);
        let holders = self.holders.get_or_init(|| {
            let mut holders = HashMap::<_, Vec<_>>::new();
            for (token, holder) in self.copies().filter_map(holder) {
                let token = (token.account_uid, token.secret);
                holders.entry(token).or_default().push(holder);
            }
            holders
        });
        let token = (account_uid.to_owned(), secret.to_owned());
        holders.get(&token).map_or(&[], Vec::as_slice)
    }

    /// Gives `cluster` the record of its copies that the controller is going to store.
    pub fn update_record(&self, registry: &str, cluster: &mut Cluster) {
        for destination in &self.destinations {
            let alone = Clusters::new(registry, [cluster.clone()]);
            if let Some(records) = destination.record(&alone, cluster) {
                let annotations = cluster.metadata_mut().annotations.get_or_insert_default();
                annotations.insert(COPY_LIMITS.into(), records.to_string());
            }
        }
    }

    /// Of every copy that there is or should be. `clusters` must be the whole registry.
    pub fn all(&self, clusters: &Clusters) -> Vec<Status> {
        let published = self.destinations.iter().flat_map(Destination::published);
        let strays = self.strays.keys().map(String::as_str);
        let names: BTreeSet<_> = clusters.names().chain(published).chain(strays).collect();
        let of_each = names.into_iter().map(|name| self.of(clusters, name));
        of_each.flatten().collect()
    }

    /// Of one cluster's copies.
    pub fn of(&self, clusters: &Clusters, name: &str) -> Vec<Status> {
        let cluster = clusters.get(name);
        let cluster = cluster.as_ref();
        let since = cluster.and_then(last_change);
        let abandoned = |copy: &Secret| {
            if is_imported(copy) {
                let has_cluster = cluster.is_some_and(|it| belongs_to(copy, it));
                State::AbandonedImport { has_cluster }
            } else {
                State::Abandoned
            }
        };
        let published = self.destinations.iter().filter_map(|destination| {
            let behind = |lag| State::Behind(lag, since);
            let (copy, state) = match destination.plan(clusters, name) {
                Step::Nothing => return None,
                Step::InStep(copy) => (Some(copy), State::InStep),
                Step::NeedsToken { copy, .. } => (copy, behind(Lag::Token)),
                Step::Create(_) => (None, behind(Lag::Missing)),
                Step::Update { copy, wanted } if copy.data == wanted.data => {
                    (Some(copy), behind(Lag::Labels))
                }
                Step::Update { copy, .. } => (Some(copy), behind(Lag::Data)),
                Step::Delete(copy) if clusters.chosen(name, &destination.entry).is_some() => {
                    (Some(copy), behind(Lag::Predecessors))
                }
                Step::Delete(copy) => (Some(copy), behind(Lag::Unwanted)),
                Step::Leave { copy, .. } => {
                    let state = abandoned(&copy);
                    (Some(copy), state)
                }
                Step::Blocked(obstacle) => (
                    destination.copy_of(name).map(Box::new),
                    State::Blocked(obstacle),
                ),
            };
            Some(Status {
                cluster: name.to_owned(),
                kind: destination.entry.kind,
                namespace: destination.entry.namespace.clone(),
                secret: copy.map(|it| it.name_any()),
                state,
            })
        });
        let strays = self.strays.get(name).into_iter().flatten();
        let strays = strays.filter(|&copy| other_registry(copy, &clusters.namespace).is_none());
        let strays = strays.filter_map(|copy| {
            Some(Status {
                cluster: name.to_owned(),
                kind: Tool::of_copy(copy)?,
                namespace: copy.namespace()?,
                secret: Some(copy.name_any()),
                state: abandoned(copy),
            })
        });
        published.chain(strays).collect()
    }
}

/// Also gives the copies in the entry's namespace that are for another tool.
async fn read_destination(
    hub: &Client,
    format: &'static dyn Format,
    entry: &Publish,
    only: Option<&Clusters>,
) -> kube::Result<(Destination, Vec<Secret>)> {
    let read = async |parts: Vec<Part>| {
        let (mut destination, mut others) =
            (Destination::new(format, entry.clone(), []), Vec::new());
        for part in parts {
            let visit = |secret| match Tool::of_copy(&secret) {
                Some(tool) if tool != entry.kind => {
                    destination.insert(Found::read(entry.kind, secret.clone()));
                    others.push(secret);
                }
                _ => destination.insert(Found::read(entry.kind, secret)),
            };
            part.list(hub, visit).await?;
        }
        Ok::<_, kube::Error>((destination, others))
    };
    if let Some(clusters) = only {
        let names = clusters.names().filter(|name| can_be_labelled(name));
        let selector = format!("{COPY_OF} in ({})", Vec::from_iter(names).join(","));
        let own = read(vec![Part::new(&entry.namespace, &selector, Form::Whole)]).await?;
        if !clusters
            .names()
            .any(|name| own.0.depends_on_neighbours(clusters, name))
        {
            return Ok(own);
        }
    }
    read(Part::all(entry.kind, &entry.namespace)).await
}

fn last_change(cluster: &Cluster) -> Option<Timestamp> {
    let metadata = cluster.metadata();
    let writes = metadata.managed_fields.iter().flatten();
    let times = writes.filter_map(|write| write.time.as_ref());
    let times = times.chain(&metadata.creation_timestamp);
    times.map(|time| time.0).max()
}

impl Status {
    /// Such as `flux flux-system/fleet-kubeconfig-prod`.
    pub fn place(&self) -> String {
        let (kind, namespace) = (self.kind, &self.namespace);
        match &self.secret {
            Some(secret) => format!("{kind} {namespace}/{secret}"),
            None => format!("{kind} {namespace}"),
        }
    }
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "it is yet to be made",
            Self::Data => "its address or credential is not the cluster's",
            Self::Labels => "its labels are not the cluster's",
            Self::Token => "it is yet to get a new token of its own account",
            Self::Unwanted => "it is yet to be removed",
            Self::Predecessors => {
                "it is an earlier cluster's, at another address, and is yet to be removed and made anew"
            }
        })
    }
}
