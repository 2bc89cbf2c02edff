//! SIG-Multicluster's ClusterProfile: the one kind of copy that holds no credential.
//!
//! One body suits `v1alpha1` and `v1alpha2`. It has all that `list` shows, so that a user without
//! a right to Secrets can see the fleet.

mod access;
mod summary;

use std::collections::BTreeMap;

use fleet_core::{
    client::found,
    integrations::{CopyKind, Integrations, Publish},
    keys::{self, label},
    labels,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, GroupVersionKind, ListParams, Patch},
    core::Object,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::summary::Summary;
use self::{access::AccessProvider, summary::Property};
use super::{marks, render::MAX_LABEL_VALUE, target::Clusters};
use crate::{
    api::optional,
    cluster::Cluster,
    dry_run::DryRun,
    error::{Context, Result},
    registry::Registry,
};

pub const GROUP: &str = "multicluster.x-k8s.io";
pub const KIND: &str = "ClusterProfile";
pub const PLURAL: &str = "clusterprofiles";
/// Best first.
pub const VERSIONS: [&str; 2] = ["v1alpha2", "v1alpha1"];

const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const ID_LABEL: &str = "multicluster.x-k8s.io/inventory-member-id";

pub type Profile = Object<Spec, Status>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    display_name: String,
    /// It cannot be changed, so it says for good whose the profile is.
    cluster_manager: Manager,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Manager {
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    version: Option<Version>,
    properties: Vec<Property>,
    access_providers: Vec<AccessProvider>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Version {
    kubernetes: String,
}

/// What one cluster's profile needs next.
pub enum Step {
    Nothing,
    /// The API server drops a status that comes with it, so [`Step::UpdateStatus`] follows.
    Create(Profile),
    Update(Profile),
    UpdateStatus(Profile),
    /// The cluster has left the registry or the selector.
    Delete(Profile),
    Blocked(Obstacle),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{}", super::Obstacle::LongName)]
    LongName,
    #[error(
        "the ClusterProfile of its name belongs to {0}; leave the cluster out with the entry's selector, or publish to another namespace"
    )]
    NameTaken(String),
    #[error(
        "it comes from registry namespace {0}; join the cluster to the present one, or delete the profile"
    )]
    RegistryMoved(String),
}

impl Obstacle {
    /// One word for an Event or a metric.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::LongName => super::Obstacle::LongName.reason(),
            Self::NameTaken(_) => "NameTaken",
            Self::RegistryMoved(_) => "RegistryMoved",
        }
    }
}

/// One `clusterprofile` entry.
pub struct Inventory<'a> {
    pub entry: &'a Publish,
    /// The version in which profiles are written.
    pub resource: &'a ApiResource,
    pub integrations: &'a Integrations,
    /// Whether the `health` controller runs. If not, any verdict is a leftover.
    pub has_health: bool,
    /// Whether the cluster's own Flux copy is in the namespace. `None` until that is known.
    pub has_kubeconfig: Option<bool>,
}

impl Inventory<'_> {
    /// For the cluster `name`, given the profile of that name.
    pub fn plan(&self, clusters: &Clusters, name: &str, found: Option<&Profile>) -> Step {
        let Some(cluster) = clusters.chosen(name, self.entry) else {
            let ours = found.filter(|it| is_ours(it) && it.metadata.deletion_timestamp.is_none());
            return ours.map_or(Step::Nothing, |profile| {
                match marks::other_registry(profile, &clusters.namespace) {
                    Some(other) => Step::Blocked(Obstacle::RegistryMoved(other.to_owned())),
                    None => Step::Delete(profile.clone()),
                }
            });
        };
        if name.len() > MAX_LABEL_VALUE {
            return Step::Blocked(Obstacle::LongName);
        }
        let Some(found) = found else {
            let blank = Profile::new(name, self.resource, Spec::default());
            let blank = blank.within(&self.entry.namespace);
            return Step::Create(self.described(blank, cluster, &clusters.namespace));
        };
        if !is_ours(found) {
            return Step::Blocked(Obstacle::NameTaken(found.spec.cluster_manager.name.clone()));
        }
        let mut wanted = self.described(found.clone(), cluster, &clusters.namespace);
        if (&wanted.metadata, &wanted.spec) != (&found.metadata, &found.spec) {
            return Step::Update(wanted);
        }
        let status = wanted.status.get_or_insert_default();
        let mut summary = Summary::from(cluster);
        summary.health.take_if(|_| !self.has_health);
        summary.store(status);
        access::offer(status, cluster, self.kubeconfigs(), self.has_kubeconfig);
        if wanted.status == found.status {
            Step::Nothing
        } else {
            Step::UpdateStatus(wanted)
        }
    }

    /// `profile` with our part of its metadata and spec put right.
    fn described(&self, mut profile: Profile, cluster: &Cluster, registry: &str) -> Profile {
        let name = cluster.name();
        marks::carry_labels(&mut profile, cluster.labels(), self.entry);
        profile
            .annotations_mut()
            .insert(marks::REGISTRY.into(), registry.into());
        let markers = [
            (label::COPY_OF, name),
            (label::MANAGED_BY, keys::MANAGER),
            (MANAGER_LABEL, keys::MANAGER),
        ];
        let id = cluster
            .id()
            .filter(|id| labels::check(ID_LABEL, id).is_ok());
        let labels = profile.labels_mut();
        labels.remove(ID_LABEL);
        let markers = markers.into_iter().chain(id.map(|id| (ID_LABEL, id)));
        labels.extend(markers.map(|(key, value)| (key.into(), value.into())));
        profile.spec = Spec {
            display_name: cluster
                .annotation(keys::annotation::ALIAS)
                .unwrap_or(name)
                .to_owned(),
            cluster_manager: Manager {
                name: keys::MANAGER.to_owned(),
            },
        };
        profile
    }

    /// The entry that keeps kubeconfigs beside the profiles.
    fn kubeconfigs(&self) -> Option<&Publish> {
        let mut entries = self.integrations.published(CopyKind::Flux);
        entries.find(|flux| flux.namespace == self.entry.namespace)
    }
}

pub fn is_ours(profile: &Profile) -> bool {
    profile.spec.cluster_manager.name == keys::MANAGER
}

/// The published clusters by name, from every namespace in which the user may list profiles.
/// `None` if there is no such namespace.
pub async fn summaries(
    registry: &Registry,
    selector: Option<&str>,
) -> Result<Option<Vec<Summary>>> {
    let params = ListParams {
        label_selector: selector.map(str::to_owned),
        ..ListParams::default()
    };
    let mut found = None::<BTreeMap<_, _>>;
    for entry in registry
        .settings
        .integrations
        .published(CopyKind::ClusterProfile)
    {
        if let Some((_, profiles)) = list(registry, entry, &params).await? {
            let ours = profiles.iter();
            let ours = ours.filter_map(|it| Some((it.name_any(), Summary::of_profile(it)?)));
            found.get_or_insert_default().extend(ours);
        }
    }
    Ok(found.map(|found| found.into_values().collect()))
}

/// For when the controllers have gone: no profile may go on saying that its cluster is healthy.
pub async fn withdraw_verdicts(registry: &Registry) -> Result<()> {
    for entry in (registry.settings.integrations).published(CopyKind::ClusterProfile) {
        let Some((api, profiles)) = list(registry, entry, &ListParams::default()).await? else {
            continue;
        };
        for profile in profiles {
            let name = profile.name_any();
            let mut conditions = profile.status.unwrap_or_default().conditions;
            summary::set_health(&mut conditions, None);
            let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
            let patched = api.patch_status(&name, &DryRun::None.patch(), &patch).await;
            found(patched).context(format!("cannot mark the ClusterProfile {name} as unknown"))?;
        }
    }
    Ok(())
}

/// This registry's profiles in the entry's namespace, and the API that serves them. `None` if there
/// is no such API, or the user may not list them.
pub(super) async fn list(
    registry: &Registry,
    entry: &Publish,
    params: &ListParams,
) -> Result<Option<(Api<Profile>, Vec<Profile>)>> {
    for version in VERSIONS {
        let kind = GroupVersionKind::gvk(GROUP, version, KIND);
        let resource = ApiResource::from_gvk_with_plural(&kind, PLURAL);
        let api = Api::namespaced_with(registry.client.clone(), &entry.namespace, &resource);
        let listed = optional(api.list(params).await).context("cannot list the ClusterProfiles")?;
        if let Some(listed) = listed {
            let ours = listed.into_iter().filter(|profile| {
                is_ours(profile) && marks::other_registry(profile, registry.namespace()).is_none()
            });
            return Ok(Some((api, ours.collect())));
        }
    }
    Ok(None)
}
