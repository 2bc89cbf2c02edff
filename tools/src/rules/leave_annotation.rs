//! The annotation that lets a cluster drop out of ApplicationSets and KubeVela Applications.
//!
//! Its value is a list such as `argocd/apps,argocd/addons,2026-01-01T00:00:00Z`: sets, written as
//! `NAMESPACE/NAME`, followed by a stamp, which is any text without a slash.
//!
//! A set is released only by the write that adds it to the list. To release the same set a second
//! time, write it with another stamp.

use std::collections::BTreeSet;

use fleet_core::keys::annotation::LEAVE;
use fleet_core::labels::Labels;
use fleet_core::rules::WayOut;
use jiff::Timestamp;

/// Each set, with its stamp or `""`.
fn entries(value: &str) -> BTreeSet<(&str, &str)> {
    let (mut entries, mut stamp) = (BTreeSet::new(), "");
    for item in value.rsplit(',').map(str::trim) {
        if item.contains('/') {
            entries.insert((item, stamp));
        } else {
            stamp = item;
        }
    }
    entries
}

/// The sets that a write from the annotations `old` to `new` releases.
pub(crate) fn granted<'a>(old: &'a Labels, new: &'a Labels) -> BTreeSet<&'a str> {
    let [old, new] = [old, new].map(|it| entries(it.get(LEAVE).map_or("", String::as_str)));
    new.difference(&old).map(|&(set, _)| set).collect()
}

/// The way out of a refusal over `sets`, which [`sets_named_in_refusal`] reads back.
pub(crate) fn way_to_leave(cluster: &str, sets: &str) -> WayOut {
    let action = format!(
        "run `kubectl fleet label {cluster} … --force`, or in the same write annotate it {LEAVE}={sets}"
    );
    WayOut::in_order_to("remove them", action)
}

/// Extracts the sets from the text of the webhook's refusal. The plugin needs this for a user who
/// lacks the permission to list ApplicationSets.
pub fn sets_named_in_refusal(refusal: &str) -> Option<&str> {
    let (_, sets) = refusal.rsplit_once(&format!("annotate it {LEAVE}="))?;
    sets.split_whitespace().next()
}

/// A value that releases `sets`. It keeps the other entries of `earlier` as they are, since a
/// copy may have yet to get them.
pub fn leave_value(earlier: &str, sets: &str, now: Timestamp) -> String {
    let now = now.to_string();
    let named = BTreeSet::from_iter(entries(sets).into_iter().map(|(set, _)| set));
    let mut kept = Vec::from_iter(entries(earlier));
    kept.retain(|(set, _)| !named.contains(set));
    // An entry without a stamp goes last, or it would take the next one's.
    kept.sort_by_key(|(_, stamp)| stamp.is_empty());
    let kept = kept.into_iter().flat_map(|(set, stamp)| [set, stamp]);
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
