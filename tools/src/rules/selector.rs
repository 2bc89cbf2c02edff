//! The selector rule: no edit may make an ApplicationSet delete workloads, unless it says so.

use std::collections::BTreeSet;

use fleet_core::{
    keys::annotation::LEAVE,
    labels::Labels,
    rules::{Refusal, Rule, WayOut},
    text::{first_few, printable},
};

use super::{
    MOST_OBJECTS_LISTED,
    leave_annotation::{granted, way_to_leave},
};
use crate::{argocd::RESOURCES_FINALIZER, usage::Use};

/// The ApplicationSets of these Applications, each once, as `NAMESPACE/NAME`.
pub fn application_sets_of(applications: &[Use]) -> Vec<String> {
    let sets = applications
        .iter()
        .filter_map(|it| Some(&it.generated.as_ref()?.set));
    let sets = sets.map(|set| {
        format!(
            "{}/{}",
            set.namespace.as_deref().unwrap_or_default(),
            set.name
        )
    });
    Vec::from_iter(BTreeSet::from_iter(sets))
}

/// Whose labels a refused write changes.
#[derive(Clone, Copy)]
pub enum EditedSecret<'a> {
    /// As commands call it.
    Cluster(&'a str),
    /// The `publish` controller writes to a copy of this cluster, with that cluster's annotation.
    CopyOf(&'a str),
}

/// Refuses a write that has the Applications `deleted` deleted, unless it newly names the set of
/// each in its annotations. A name that stayed from an earlier write was meant for that write.
pub fn require_application_sets_acknowledged(
    subject: &str,
    edited: EditedSecret<'_>,
    deleted: &[Use],
    old: &Labels,
    new: &Labels,
) -> Result<(), Refusal> {
    let (sets, granted) = (application_sets_of(deleted), granted(old, new));
    if sets.iter().all(|set| granted.contains(set.as_str())) {
        return Ok(());
    }
    let what = format!(
        "this change of {} would make ApplicationSet {} delete {}, with the workloads",
        printable(subject),
        first_few(&sets, MOST_OBJECTS_LISTED),
        first_few(
            &Vec::from_iter(deleted.iter().map(|it| &it.object)),
            MOST_OBJECTS_LISTED
        ),
    );
    let mut generated = deleted.iter().filter_map(|it| it.generated.as_ref());
    let how_to_keep = if generated.all(|it| it.is_set_preserving) {
        format!("first remove the finalizer {RESOURCES_FINALIZER} from the set's template")
    } else {
        "first set spec.syncPolicy.preserveResourcesOnDeletion on the set".to_owned()
    };
    let keep = WayOut::in_order_to("keep them", how_to_keep);
    let leave = sets.join(",");
    let remove = match edited {
        EditedSecret::Cluster(cluster) => way_to_leave(cluster, &leave),
        EditedSecret::CopyOf(cluster) => WayOut::in_order_to(
            "remove them",
            format!(
                "annotate the Secret of cluster \"{cluster}\" {LEAVE}={leave}, followed by a comma and the time"
            ),
        ),
    };
    Err(Rule::Selector.refuse_with(what, [keep, remove]))
}

#[cfg(test)]
mod tests;
