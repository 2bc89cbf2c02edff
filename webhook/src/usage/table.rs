//! The entries of one source, indexed by cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fleet_tools::usage::{Entry, Excerpt, Key, ObjectId, Usage, UsageUnknown};

/// What an object adds to the time of a list apart from its size, in bytes that take as long.
const OVERHEAD_BYTES: usize = 2048;

/// What becomes of the trackers that may be an add-on's, which only their Application can show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddonTrackers {
    Kept,
    LeftOut,
}

#[derive(Default)]
pub struct Table {
    /// How often the reflector has started over.
    pub generation: u64,
    entries: HashMap<Arc<ObjectId>, Entry>,
    usage: Usage,
    unreadable: BTreeMap<Arc<ObjectId>, UsageUnknown>,
    bytes: usize,
}

impl Table {
    pub fn apply(&mut self, entry: Entry) {
        let user = Arc::clone(&entry.user);
        self.remove(&user);
        if let Err(unknown) = self.usage.add(&entry) {
            self.unreadable.insert(Arc::clone(&user), unknown);
        }
        self.bytes += entry.size;
        self.entries.insert(user, entry);
    }

    pub fn remove(&mut self, user: &ObjectId) {
        if let Some(old) = self.entries.remove(user) {
            self.usage.remove(&old);
            self.unreadable.remove(user);
            self.bytes -= old.size;
        }
    }

    pub fn get(&self, user: &ObjectId) -> Option<&Entry> {
        self.entries.get(user)
    }

    pub fn objects(&self) -> usize {
        self.entries.len()
    }

    /// An estimate of what a list of these objects costs the API server, in bytes.
    pub fn list_cost(&self) -> usize {
        self.bytes + self.entries.len() * OVERHEAD_BYTES
    }

    pub fn is_namespaced(&self) -> bool {
        let any = self.entries.keys().next();
        any.is_some_and(|user| user.namespace.is_some())
    }

    /// What the readable objects say about `keys`.
    pub fn known(&self, keys: &[Key], trackers: AddonTrackers) -> Excerpt {
        self.usage.excerpt(keys, |user| {
            trackers == AddonTrackers::Kept || !self.get(user).is_none_or(Entry::may_be_an_addons)
        })
    }

    /// What the objects that `keep` accepts say about `keys`. Fails if one is unreadable.
    pub fn excerpt(
        &self,
        keys: &[Key],
        keep: impl Fn(&ObjectId) -> bool,
    ) -> Result<Excerpt, UsageUnknown> {
        match self.unreadable.iter().find(|(user, _)| keep(user)) {
            Some((_, unknown)) => Err(unknown.clone()),
            None => Ok(self.usage.excerpt(keys, keep)),
        }
    }
}
