//! The selector rule for KubeVela, which removes an Application's workloads from a cluster that its
//! topology policy has stopped selecting.

use fleet_core::{
    labels::{self, Labels},
    rules::{Refusal, Rule, WayOut},
    text::{first_few, printable},
};

use crate::{
    rules::leave_annotation::{granted, way_to_leave},
    usage::{Key, Lookup, ObjectId, UsageUnknown},
};

/// Each `KEY=VALUE` that an edit removes or changes. The system's own labels follow the credential.
pub fn lost_labels(old: &Labels, new: &Labels) -> Vec<String> {
    let lost = old
        .iter()
        .filter(|&(key, value)| new.get(key) != Some(value));
    let lost = lost.filter(|(key, _)| !labels::is_internal(key));
    lost.map(|(key, value)| format!("{key}={value}")).collect()
}

/// The KubeVela Applications that are on a cluster, and select it by a label that it is losing.
pub struct Displaced {
    /// As `NAMESPACE/NAME`.
    pub applications: Vec<String>,
}

impl Displaced {
    /// `lost` comes from [`lost_labels`].
    pub fn find(cluster: &str, lost: &[String], usage: &impl Lookup) -> Result<Self, UsageUnknown> {
        let labels = lost.iter().map(|it| Key::SelectedLabel(it.as_str().into()));
        let keys = Vec::from_iter(labels.chain([Key::AnyLabel]));
        let selecting = usage.find(&keys)?.uses;
        let mut placed = usage.find(&[Key::Cluster(cluster.into())])?.uses;
        // Any Application may refer to a Policy object of its own namespace.
        let selects_for = |selector: &ObjectId, application: &ObjectId| {
            selector == application
                || &*selector.kind == "Policy" && selector.namespace == application.namespace
        };
        placed.retain(|it| {
            &*it.object.kind == "Application"
                && selecting
                    .iter()
                    .any(|one| selects_for(&one.object, &it.object))
        });
        let applications = placed.iter().map(|it| {
            let namespace = it.object.namespace.as_deref().unwrap_or_default();
            format!("{namespace}/{}", it.object.name)
        });
        Ok(Self {
            applications: applications.collect(),
        })
    }

    /// Refuses the edit, unless its annotations newly name each of the Applications.
    pub fn require_acknowledged(
        &self,
        cluster: &str,
        old: &Labels,
        new: &Labels,
    ) -> Result<(), Refusal> {
        let granted = granted(old, new);
        if (self.applications.iter()).all(|it| granted.contains(it.as_str())) {
            return Ok(());
        }
        let what = format!(
            "with these labels, KubeVela would remove the workloads of Application {} from cluster \"{}\"",
            first_few(&self.applications, 5),
            printable(cluster),
        );
        let keep = WayOut::in_order_to("keep them", "first change the Application's selector");
        let remove = way_to_leave(cluster, &self.applications.join(","));
        Err(Rule::Selector.refuse_with(what, [keep, remove]))
    }
}
