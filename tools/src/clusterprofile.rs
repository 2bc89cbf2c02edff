//! SIG-Multicluster's ClusterProfile: the one kind of copy that holds no credential.
//!
//! One body suits `v1alpha1` and `v1alpha2`. It has all that `list` shows, so that a user without
//! a permission to Secrets can see the fleet.

mod access;
mod properties;

use fleet_core::{
    foreign::Crd,
    keys::{self, label},
    labels,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_core::{ApiResource, Object, ResourceExt};
use serde::{Deserialize, Serialize};

pub use self::properties::{member_of, without_verdict};
use self::{access::AccessProvider, properties::Property};
use crate::{
    Cluster, Member, Tool,
    copies::{self, Clusters, MAX_LABEL_VALUE, marks},
    integrations::{ConfigSection, Integrations, Publish},
    tool::Description,
};

pub(crate) static DESCRIPTION: Description = Description {
    config_sections: &[ConfigSection::Publish],
    ..Description::EMPTY
};

pub const PROFILES: Crd = Crd {
    group: "multicluster.x-k8s.io",
    plural: "clusterprofiles",
    kind: "ClusterProfile",
    versions: &["v1alpha2", "v1alpha1"],
};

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
    #[error("{}", copies::Obstacle::LongName)]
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
            Self::LongName => copies::Obstacle::LongName.reason(),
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
        let cluster = &cluster;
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
        let mut member = Member::from(cluster);
        member.health.take_if(|_| !self.has_health);
        properties::store(member, status);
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
        // Every manager's profile of one member is to have the same id, so an administrator may have
        // set it. It is ours only while it is the one that we reported in the status.
        let reported = member_of(&profile).and_then(|member| member.id);
        let labels = profile.labels_mut();
        if labels.get(ID_LABEL) == reported.as_ref() {
            labels.remove(ID_LABEL);
        }
        let id = id.filter(|_| !labels.contains_key(ID_LABEL));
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
        let mut entries = self.integrations.published(Tool::Flux);
        entries.find(|flux| flux.namespace == self.entry.namespace)
    }
}

pub fn is_ours(profile: &Profile) -> bool {
    profile.spec.cluster_manager.name == keys::MANAGER
}
