//! From the step that a copy needs to the work that the controller starts for it.

use fleet_core::keys::label::COPY_OF;
use fleet_tools::Cluster;
use fleet_tools::argocd::is_imported;
use fleet_tools::copies::{
    Clusters, CopyRecords, Destination, Obstacle, Step, cluster_of, data_alone, team,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};

use super::fleet::Seen;
use super::report::Problem;
use super::write::{Verb, Write};
use crate::hub::event_subject_of;

/// An import stores a cluster first, and adopts Argo CD's Secret a moment later.
const TIME_TO_ADOPT: SignedDuration = SignedDuration::from_secs(3);

/// What is to be done for one cluster.
pub enum Planned {
    Write(Write, ObjectReference),
    /// The cluster, under the name that it has now, and its record as it is to be.
    Record(Cluster, CopyRecords),
    RequestToken(Cluster),
    /// With the cluster's record as it is to be afterwards.
    RemoveAccount(Cluster, CopyRecords),
    /// Nothing, until the copy's token is due.
    RenewAt(Timestamp),
    Rest(Option<Problem>),
    /// It is too early to tell whether anything is wrong.
    Later,
}

pub fn plan(
    clusters: &Clusters,
    destination: &Destination,
    name: &str,
    forced_until: Option<&str>,
) -> Planned {
    let stored = clusters.get(name);
    let cluster = stored.as_ref().map(event_subject_of);
    let step = destination.plan(clusters, name);
    let needs_hook = match &step {
        Step::Update { copy, wanted } => copy.labels() != wanted.labels(),
        step => matches!(step, Step::Delete(_)),
    };
    let (verb, copy, fallback) = match step {
        Step::InStep(copy) if let Some(due) = team::renew_at(&copy) => {
            return Planned::RenewAt(due);
        }
        Step::Nothing | Step::InStep(_) => {
            return plan_removal(clusters, destination, name).unwrap_or(Planned::Rest(None));
        }
        Step::NeedsToken { cluster, .. } => {
            return plan_token(clusters, destination, &cluster).unwrap_or(Planned::Rest(None));
        }
        Step::Delete(copy) if copy.metadata.deletion_timestamp.is_some() => {
            return Planned::Rest(None);
        }
        Step::Blocked(Obstacle::KnownToArgoCd { .. }) if stored.as_ref().is_some_and(is_new) => {
            return Planned::Later;
        }
        Step::Blocked(obstacle) => {
            return Planned::Rest(Some(Problem {
                reason: obstacle.reason(),
                note: obstacle.to_string(),
                about: cluster.filter(|_| !matches!(obstacle, Obstacle::Renaming { .. })),
                waits_for: obstacle.secret().map(str::to_owned),
            }));
        }
        Step::Leave { copy, registry } => {
            let otherwise = if is_imported(&copy) {
                format!("remove its label {COPY_OF} to give it back to Argo CD")
            } else {
                "delete the copy".to_owned()
            };
            return Planned::Rest(Some(Problem {
                reason: "RegistryMoved",
                note: format!(
                    "it comes from registry namespace {registry}; join \"{name}\" to the present one, or {otherwise}"
                ),
                about: Some(copy.object_ref(&())),
                waits_for: None,
            }));
        }
        Step::Create(wanted) => (Verb::Create, wanted, None),
        Step::Update { copy, wanted } => {
            let fallback = data_alone(&copy, &wanted);
            (Verb::Update, wanted, fallback)
        }
        Step::Delete(copy) => match destination.record_before_delete(clusters, &copy) {
            Some((owner, records)) => return Planned::Record(owner, records),
            None => (Verb::Delete, copy, None),
        },
    };
    let new_name = cluster_of(&copy).filter(|&other| other != name);
    let names = [name].into_iter().chain(new_name);
    let grounds = names.map(|name| Seen::of(clusters, name)).collect();
    let about = cluster.unwrap_or_else(|| copy.object_ref(&()));
    let write = Write {
        verb,
        copy,
        needs_hook,
        fallback,
        grounds,
        forced_until: forced_until.map(str::to_owned),
    };
    Planned::Write(write, about)
}

pub fn plan_record(clusters: &Clusters, destination: &Destination, name: &str) -> Option<Planned> {
    let cluster = clusters.get(name)?;
    let records = destination.record(clusters, &cluster)?;
    Some(Planned::Record(cluster, records))
}

/// An account is on record before it is made, so that whoever removes it knows to look.
fn plan_token(clusters: &Clusters, destination: &Destination, name: &str) -> Option<Planned> {
    let (cluster, entry) = (clusters.get(name)?, &destination.entry);
    let records = CopyRecords::of(&cluster);
    match records.is_ok_and(|it| !it.get(entry.kind, &entry.namespace).account) {
        true => plan_record(clusters, destination, name),
        false => Some(Planned::RequestToken(cluster)),
    }
}

fn plan_removal(clusters: &Clusters, destination: &Destination, name: &str) -> Option<Planned> {
    let cluster = clusters.get(name)?;
    let records = destination.without_spare_account(clusters, &cluster)?;
    Some(Planned::RemoveAccount(cluster, records))
}

fn is_new(cluster: &Cluster) -> bool {
    let created = cluster.metadata().creation_timestamp.as_ref();
    created.is_some_and(|at| Timestamp::now().duration_since(at.0).abs() < TIME_TO_ADOPT)
}
