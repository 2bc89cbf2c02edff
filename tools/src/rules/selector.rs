//! The selector rule: no edit may make an ApplicationSet delete workloads, unless it says so.

use std::collections::BTreeSet;

use fleet_core::{
    keys::annotation::LEAVE,
    labels::Labels,
    rules::{Refusal, Rule},
    text::{first_few, printable},
};

use super::{USERS_NAMED, leave::granted};
use crate::usage::Use;

/// The ApplicationSets of these Applications, each once, as `NAMESPACE/NAME`.
pub fn sets_of(applications: &[Use]) -> Vec<String> {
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

/// Refuses a write that has the Applications `deleted` deleted, unless it newly names the set of
/// each in its annotations. A name that stayed from an earlier write was meant for that write.
///
/// `source` is the cluster, if this is the `publish` controller's write to a copy of it. The
/// annotation then comes from that cluster's Secret, so the refusal points there.
pub fn require_sets_acknowledged(
    subject: &str,
    source: Option<&str>,
    deleted: &[Use],
    old: &Labels,
    new: &Labels,
) -> Result<(), Refusal> {
    let (sets, granted) = (sets_of(deleted), granted(old, new));
    if sets.iter().all(|set| granted.contains(set.as_str())) {
        return Ok(());
    }
    let leave = sets.join(",");
    let way_out = match source.map(printable) {
        None => format!(
            "annotate it {LEAVE}={leave} in the same write, as `kubectl fleet label … --force` does"
        ),
        Some(cluster) => format!(
            "annotate the Secret of cluster \"{cluster}\" {LEAVE}={leave}, followed by a comma and the time"
        ),
    };
    Err(Rule::Selector.refuse(format!(
        "this change of {} would make ApplicationSet {} delete {}, with the workloads; to keep those, first set spec.syncPolicy.preserveResourcesOnDeletion on the set; to remove them, {way_out}",
        printable(subject),
        first_few(&sets, USERS_NAMED),
        first_few(&Vec::from_iter(deleted.iter().map(|it| &it.user)), USERS_NAMED),
    )))
}
