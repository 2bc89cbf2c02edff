//! The annotation that lets a cluster drop out of ApplicationSets and KubeVela Applications.
//!
//! Its value lists sets as `NAMESPACE/NAME`. Anything else in the list, usually a time, marks the
//! sets before it. An entry counts only in the write that brings it, so a set needs a new mark to
//! count again.

use std::collections::BTreeSet;

use fleet_core::keys::annotation::LEAVE;
use fleet_core::labels::Labels;
use fleet_core::text::printable;
use jiff::Timestamp;

/// Each set, with its mark or `""`.
fn entries(value: &str) -> BTreeSet<(&str, &str)> {
    let (mut entries, mut mark) = (BTreeSet::new(), "");
    for item in value.rsplit(',').map(str::trim) {
        if item.contains('/') {
            entries.insert((item, mark));
        } else {
            mark = item;
        }
    }
    entries
}

/// The sets that a write from the annotations `old` to `new` lets go.
pub(crate) fn granted<'a>(old: &'a Labels, new: &'a Labels) -> BTreeSet<&'a str> {
    let [old, new] = [old, new].map(|it| entries(it.get(LEAVE).map_or("", String::as_str)));
    new.difference(&old).map(|&(set, _)| set).collect()
}

/// The way out of a refusal over `sets`, which [`asked_for`] reads back.
pub(crate) fn way_to_leave(cluster: &str, sets: &str) -> String {
    format!(
        "remove them, run `kubectl fleet label {} … --force`, or in the same write annotate it {LEAVE}={sets}",
        printable(cluster)
    )
}

/// The sets that a refusal wants named. Whoever may not read them learns them from the webhook so.
pub fn asked_for(refusal: &str) -> Option<&str> {
    let (_, sets) = refusal.rsplit_once(&format!("annotate it {LEAVE}="))?;
    sets.split_whitespace().next()
}

/// A value that lets go of `sets`. It keeps the other entries of `earlier` as they are, since a
/// copy may have yet to get them.
pub fn leave_value(earlier: &str, sets: &str, now: Timestamp) -> String {
    let now = now.to_string();
    let named = BTreeSet::from_iter(entries(sets).into_iter().map(|(set, _)| set));
    let mut kept = Vec::from_iter(entries(earlier));
    kept.retain(|(set, _)| !named.contains(set));
    // An entry without a mark goes last, or it would take the next one's.
    kept.sort_by_key(|(_, mark)| mark.is_empty());
    let kept = kept.into_iter().flat_map(|(set, mark)| [set, mark]);
    let mut items = Vec::from_iter(named);
    items.push(&now);
    items.extend(kept.filter(|item| !item.is_empty()));
    items.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_value_lets_go_of_the_named_sets_alone() {
        let annotations = |value: &str| Labels::from([(LEAVE.into(), value.into())]);
        for earlier in ["", "a/x", "a/x, a/y,1", "a/w,a/x,1,a/y,2,a/b", "a/z,1,a/y"] {
            let value = leave_value(earlier, "a/x,a/n", Timestamp::UNIX_EPOCH);
            let (old, new) = (annotations(earlier), annotations(&value));
            assert_eq!(granted(&old, &new), ["a/n", "a/x"].into(), "{value}");
            let mut lost = entries(earlier);
            lost.retain(|entry| entry.0 != "a/x" && !entries(&value).contains(entry));
            assert_eq!(lost, [].into(), "{value}");
        }
    }
}
