//! The override: `force-detach-until` lifts the in-use rule for a few minutes.

use jiff::{SignedDuration, Timestamp};

use super::{Refusal, Rule};
use crate::{
    keys::{self, annotation::FORCE_DETACH_UNTIL},
    labels::Labels,
};

/// How far ahead the annotation may lie.
pub const FORCE_DETACH_LIMIT: SignedDuration = SignedDuration::from_mins(5);
/// Setting it takes this RBAC verb on [`FORCE_DETACH_RESOURCE`] in the group [`keys::DOMAIN`].
pub const FORCE_DETACH_VERB: &str = "force-detach";
pub const FORCE_DETACH_RESOURCE: &str = "clusters";

/// Whether the in-use rule is lifted now. A time too far ahead is ignored: the webhook refuses
/// one, so it was stored without the check of the RBAC verb.
pub fn is_forced(annotations: &Labels, now: Timestamp) -> bool {
    annotations
        .get(FORCE_DETACH_UNTIL)
        .and_then(|until| time_left(until, now))
        .is_some_and(|left| left.is_positive() && left <= FORCE_DETACH_LIMIT)
}

/// Whether a write sets or changes the annotation, and so needs the verb.
pub fn sets_force(old: Option<&Labels>, new: &Labels, now: Timestamp) -> Result<bool, Refusal> {
    let before = old.and_then(|old| old.get(FORCE_DETACH_UNTIL));
    let Some(until) = new
        .get(FORCE_DETACH_UNTIL)
        .filter(|&until| Some(until) != before)
    else {
        return Ok(false);
    };
    if time_left(until, now).is_some_and(|left| left <= FORCE_DETACH_LIMIT) {
        return Ok(true);
    }
    let message = format!(
        "{FORCE_DETACH_UNTIL} must be an RFC 3339 time at most 5 minutes ahead; `kubectl fleet detach --force` sets it for you"
    );
    Err(Rule::Override.refuse(message))
}

pub fn force_forbidden(user: &str, cluster: &str) -> Refusal {
    let message = format!(
        "{user} may not force the detach of cluster \"{cluster}\"; ask for the RBAC verb {FORCE_DETACH_VERB} on {FORCE_DETACH_RESOURCE}.{}",
        keys::DOMAIN
    );
    Rule::Override.refuse(message)
}

fn time_left(until: &str, now: Timestamp) -> Option<SignedDuration> {
    Some(until.parse::<Timestamp>().ok()?.duration_since(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(60, 0);

    fn until(time: &str) -> Labels {
        Labels::from([(FORCE_DETACH_UNTIL.to_owned(), time.to_owned())])
    }

    #[test]
    fn only_the_next_five_minutes_lift_the_rule() {
        assert!(is_forced(&until("1970-01-01T00:06:00Z"), NOW));
        for time in ["1970-01-01T00:06:01Z", "1970-01-01T00:00:59Z", "soon"] {
            assert!(!is_forced(&until(time), NOW), "{time}");
        }
    }

    #[test]
    fn only_a_change_needs_the_verb() {
        let soon = until("1970-01-01T00:02:00Z");
        assert_eq!(sets_force(None, &soon, NOW), Ok(true));
        assert_eq!(sets_force(Some(&soon), &soon, NOW), Ok(false));
        assert_eq!(sets_force(Some(&soon), &Labels::new(), NOW), Ok(false));
        assert!(sets_force(None, &until("2999-01-01T00:00:00Z"), NOW).is_err());
    }
}
