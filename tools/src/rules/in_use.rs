//! The in-use rule: nothing may take a cluster, or a copy of it, from the objects that use it.

use fleet_core::{
    rules::{Disruption, Refusal, Rule},
    text::first_few,
};

use super::USERS_NAMED;
use crate::{
    Tool,
    argocd::{ApplicationSet, generated_for},
    usage::{Lookup, UsageUnknown, Use},
};

/// The users of a cluster, and the Applications that ApplicationSets make for it and deploy elsewhere.
pub fn all_users(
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

pub fn require_unused(cluster: &str, how: Disruption, uses: &[Use]) -> Result<(), Refusal> {
    let force = format!("run `kubectl fleet detach {cluster} --force`");
    let retired = (how == Disruption::Delete).then_some(cluster);
    refuse_if_used(
        &format!("cluster \"{cluster}\""),
        how,
        uses,
        retired,
        &force,
    )
}

/// As [`require_unused`], for any `subject`. `force` says how to override the rule for it.
pub fn require_secret_unused(
    subject: &str,
    how: Disruption,
    uses: &[Use],
    force: &str,
) -> Result<(), Refusal> {
    refuse_if_used(subject, how, uses, None, force)
}

/// `retired` is the cluster, if a drain would do what the write is after.
pub(super) fn refuse_if_used(
    subject: &str,
    how: Disruption,
    uses: &[Use],
    retired: Option<&str>,
    force: &str,
) -> Result<(), Refusal> {
    let count = match uses.len() {
        0 => return Ok(()),
        1 => "1 object".to_owned(),
        total => format!("{total} objects"),
    };
    let what = format!(
        "{subject} is in use by {count} ({}){}",
        first_few(uses, USERS_NAMED),
        how.consequence(),
    );
    let mut ways_out = vec![match retired {
        Some(cluster) => format!(
            "retire it, run `kubectl fleet detach {cluster} --drain`; --keep-workloads leaves what they deployed"
        ),
        None => "go ahead, move them off it first".to_owned(),
    }];
    for &tool in Tool::ALL {
        let of_tool = Vec::from_iter(uses.iter().filter(|it| it.user.tool() == Some(tool)));
        if !of_tool.is_empty() {
            ways_out.extend((tool.description().removal_advice)(&of_tool));
        }
    }
    ways_out.push(format!(
        "cut them off, {force}, which takes the role fleet-force-detach"
    ));
    Err(Rule::InUse.refuse_with(what, ways_out))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::User;

    #[test]
    fn a_refusal_names_the_first_users_and_the_total() {
        assert_eq!(require_unused("c", Disruption::Delete, &[]), Ok(()));
        let uses = ["a", "b", "c", "d", "e", "f", "g"].map(|name| Use {
            user: User {
                kind: "Job".into(),
                namespace: None,
                name: name.into(),
            }
            .into(),
            generated: None,
        });
        let refusal = require_unused("c", Disruption::Delete, &uses).unwrap_err();
        let named = "7 objects (Job a, Job b, Job c, Job d, Job e and 2 more)";
        assert!(refusal.message.contains(named), "{refusal}");
    }
}
