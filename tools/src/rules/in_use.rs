//! The in-use rule: while objects use a cluster, it may not be detached, renamed or edited in a
//! way that cuts them off. The same holds for a copy of the cluster.

use fleet_core::{
    rules::{Disruption, Refusal, Rule},
    text::first_few,
};

use super::MOST_OBJECTS_LISTED;
use crate::{
    Tool,
    argocd::{ApplicationSet, generated_for},
    usage::{Lookup, UsageUnknown, Use},
};

/// Every object that a detach of `cluster` would harm: the objects that deploy to it, and the
/// Applications that an ApplicationSet would delete once the cluster has gone.
pub fn all_uses(
    cluster: &str,
    usage: &impl Lookup,
    sets: &[ApplicationSet],
) -> Result<Vec<Use>, UsageUnknown> {
    let mut uses = usage.uses_of(cluster)?;
    let mut generated = generated_for(cluster, usage, sets)?;
    generated.retain(|it| !uses.contains(it));
    uses.append(&mut generated);
    Ok(uses)
}

/// Refuses a detach, or another disruption of `cluster`, unless `uses` is empty.
pub fn require_cluster_unused(cluster: &str, how: Disruption, uses: &[Use]) -> Result<(), Refusal> {
    let force_advice = format!("run `kubectl fleet detach {cluster} --force`");
    let cluster_to_drain = (how == Disruption::Delete).then_some(cluster);
    refuse_if_used(
        &format!("cluster \"{cluster}\""),
        how,
        uses,
        cluster_to_drain,
        &force_advice,
    )
}

/// Refuses a disruption of a copy, or of one of Argo CD's own cluster Secrets, unless `uses` is empty.
/// `subject` is what the refusal calls it.
pub fn require_secret_unused(
    subject: &str,
    how: Disruption,
    uses: &[Use],
    force_advice: &str,
) -> Result<(), Refusal> {
    refuse_if_used(subject, how, uses, None, force_advice)
}

/// `cluster_to_drain` is set when the write deletes a cluster, so that the refusal can suggest
/// `detach --drain`. `force_advice` tells the user how to force the write.
pub(super) fn refuse_if_used(
    subject: &str,
    how: Disruption,
    uses: &[Use],
    cluster_to_drain: Option<&str>,
    force_advice: &str,
) -> Result<(), Refusal> {
    let count = match uses.len() {
        0 => return Ok(()),
        1 => "1 object".to_owned(),
        total => format!("{total} objects"),
    };
    let what = format!(
        "{subject} is in use by {count} ({}){}",
        first_few(uses, MOST_OBJECTS_LISTED),
        how.consequence(),
    );
    let mut ways_out = vec![match cluster_to_drain {
        Some(cluster) => format!(
            "To retire the cluster, run `kubectl fleet detach {cluster} --drain`; --keep-workloads leaves its workloads running"
        ),
        None => "To make this change, first move those objects elsewhere".to_owned(),
    }];
    for &tool in Tool::ALL {
        let of_tool = Vec::from_iter(uses.iter().filter(|it| it.user.tool() == Some(tool)));
        if !of_tool.is_empty() {
            ways_out.extend((tool.description().removal_advice)(&of_tool));
        }
    }
    ways_out.push(format!(
        "To cut those objects off, if you have the role fleet-force-detach, {force_advice}"
    ));
    Err(Rule::InUse.refuse_with(what, ways_out))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::User;

    #[test]
    fn a_refusal_names_the_first_users_and_the_total() {
        assert_eq!(require_cluster_unused("c", Disruption::Delete, &[]), Ok(()));
        let uses = ["a", "b", "c", "d", "e", "f", "g"].map(|name| Use {
            user: User {
                kind: "Job".into(),
                namespace: None,
                name: name.into(),
            }
            .into(),
            generated: None,
        });
        let refusal = require_cluster_unused("c", Disruption::Delete, &uses).unwrap_err();
        let named = "7 objects (Job a, Job b, Job c, Job d, Job e and 2 more)";
        assert!(refusal.message.contains(named), "{refusal}");
    }
}
