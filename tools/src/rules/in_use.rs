//! The in-use rule: a cluster may not be detached or renamed while objects, such as Argo CD
//! Applications, deploy to it. The rule also refuses an edit that would cut those objects off.
//!
//! A copy of a cluster can be in use too. `tool_secret.rs` applies this rule to writes of a copy.

use fleet_core::{
    rules::{Disruption, Refusal, Rule, WayOut},
    text::first_few,
};

use super::MOST_OBJECTS_LISTED;
use crate::{
    Tool,
    argocd::{ApplicationSet, generated_for},
    usage::{Lookup, UsageUnknown, Use},
};

/// Lists every object that a detach of `cluster` would harm.
pub fn all_uses(
    cluster: &str,
    usage: &impl Lookup,
    application_sets: &[ApplicationSet],
) -> Result<Vec<Use>, UsageUnknown> {
    let mut uses = usage.uses_of(cluster)?;
    // An ApplicationSet deletes the Applications that it generated for a cluster when that cluster
    // goes, even the Applications that deploy somewhere else.
    let mut generated = generated_for(cluster, usage, application_sets)?;
    generated.retain(|application| !uses.contains(application));
    uses.append(&mut generated);
    Ok(uses)
}

/// Refuses a detach, or another disruption of `cluster`, unless `uses` is empty.
pub fn require_cluster_unused(
    cluster: &str,
    disruption: Disruption,
    uses: &[Use],
) -> Result<(), Refusal> {
    let subject = format!("cluster \"{cluster}\"");
    let inputs = WayOutInputs {
        cluster_to_drain: (disruption == Disruption::Delete).then_some(cluster),
        how_to_force: &format!("run `kubectl fleet detach {cluster} --force`"),
    };
    require_unused(&subject, disruption, uses, inputs)
}

/// The last lines of a refusal's message give advice, and are called ways out. The caller supplies
/// these two inputs for them.
#[derive(Clone, Copy)]
pub(super) struct WayOutInputs<'a> {
    /// If this is set, the refusal suggests `detach --drain` for this cluster.
    pub cluster_to_drain: Option<&'a str>,
    /// The command or annotation that overrides the rule.
    pub how_to_force: &'a str,
}

/// Refuses the disruption of a cluster or a copy, unless `uses` is empty. The refusal's message
/// begins with `subject`, such as `cluster "prod"`.
pub(super) fn require_unused(
    subject: &str,
    disruption: Disruption,
    uses: &[Use],
    inputs: WayOutInputs<'_>,
) -> Result<(), Refusal> {
    let count = match uses.len() {
        0 => return Ok(()),
        1 => "1 object".to_owned(),
        total => format!("{total} objects"),
    };
    let reason = format!(
        "{subject} is in use by {count} ({}){}",
        first_few(uses, MOST_OBJECTS_LISTED),
        disruption.consequence(),
    );
    Err(Rule::InUse.refuse_with(reason, ways_out(uses, inputs)))
}

/// Lists the safest way out first, and overriding the rule last.
fn ways_out(uses: &[Use], inputs: WayOutInputs<'_>) -> Vec<WayOut> {
    let mut ways = vec![match inputs.cluster_to_drain {
        Some(cluster) => WayOut::in_order_to(
            "retire the cluster",
            format!(
                "run `kubectl fleet detach {cluster} --drain`; --keep-workloads leaves its workloads running"
            ),
        ),
        None => WayOut::in_order_to("make this change", "first move those objects elsewhere"),
    }];
    for &tool in Tool::ALL {
        let uses_by_tool = Vec::from_iter(uses.iter().filter(|it| it.object.tool() == Some(tool)));
        if !uses_by_tool.is_empty() {
            ways.extend((tool.description().removal_advice)(&uses_by_tool));
        }
    }
    ways.push(WayOut::in_order_to(
        "override this rule and cut those objects off",
        format!(
            "if you have the role fleet-force-detach, {}",
            inputs.how_to_force
        ),
    ));
    ways
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::ObjectId;

    #[test]
    fn a_refusal_names_the_first_objects_and_the_total() {
        assert_eq!(require_cluster_unused("c", Disruption::Delete, &[]), Ok(()));
        let uses = ["a", "b", "c", "d", "e", "f", "g"].map(|name| Use {
            object: ObjectId {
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
