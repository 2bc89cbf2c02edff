//! The few objects of a source that bear on one question.
//!
//! An excerpt is quick to copy out from under a lock. It takes those of all sources to answer, since
//! only an Application shows that its tracker is an add-on's.

use std::sync::Arc;

use super::entry::Role;
use super::lookup::Found;
use super::object_id::ObjectId;

/// Excerpts of several sources can be collected into one.
#[derive(Default)]
pub struct Excerpt {
    pub(super) users: Vec<(Arc<ObjectId>, Option<Role>)>,
    /// The Applications of KubeVela's add-ons.
    pub(super) addons: Vec<Arc<ObjectId>>,
}

/// Whether an object with this role is a user. An add-on's tracker is none.
fn counts(role: Option<&Role>, is_addon: impl Fn(&ObjectId) -> bool) -> bool {
    !matches!(role, Some(Role::TrackerOf(owner)) if is_addon(owner))
}

impl FromIterator<Self> for Excerpt {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.users.extend(part.users);
            whole.addons.extend(part.addons);
        }
        whole
    }
}

impl From<Excerpt> for Found {
    fn from(Excerpt { users, mut addons }: Excerpt) -> Self {
        addons.sort_unstable();
        let is_addon = |owner: &ObjectId| {
            addons
                .binary_search_by(|it| ObjectId::cmp(it, owner))
                .is_ok()
        };
        let mut found = Self::default();
        for (user, role) in users {
            if counts(role.as_ref(), is_addon) {
                found.push(user, role);
            }
        }
        found.sorted()
    }
}
