//! The objects of one kind, as a watch last showed them.

use std::borrow::Borrow;
use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use super::Event;

pub struct Store<T, K = String> {
    objects: HashMap<K, T>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// No list has succeeded yet, so a missing object may still exist.
    Unknown,
    /// The kind's CRD is missing.
    Unserved,
    Listed,
    /// The watch has failed since. The last whole list stands.
    Stale,
}

impl<T, K> Default for Store<T, K> {
    fn default() -> Self {
        Self::empty(true)
    }
}

impl<T, K> Store<T, K> {
    /// For a kind that is yet to be listed, or that the hub does not serve.
    pub fn empty(is_served: bool) -> Self {
        Self {
            objects: HashMap::new(),
            state: if is_served {
                State::Unknown
            } else {
                State::Unserved
            },
        }
    }

    /// Whether an object that is not here did not exist, when the watch last heard.
    pub fn is_known(&self) -> bool {
        self.state != State::Unknown
    }

    pub fn is_listed(&self) -> bool {
        matches!(self.state, State::Listed | State::Stale)
    }

    /// Whether it is known, and the watch is running.
    pub fn is_current(&self) -> bool {
        matches!(self.state, State::Listed | State::Unserved)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        self.objects.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.objects.keys()
    }
}

impl<T, K: Clone + Ord + Hash> Store<T, K> {
    pub fn listed(objects: impl IntoIterator<Item = (K, T)>) -> Self {
        Self {
            objects: objects.into_iter().collect(),
            state: State::Listed,
        }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&T>
    where
        K: Borrow<Q>,
    {
        self.objects.get(key)
    }

    /// Gives the keys that `event` concerns.
    pub fn apply(&mut self, event: Event<(K, T)>) -> BTreeSet<K> {
        if self.is_listed() {
            let has_failed = matches!(event, Event::Failed(_));
            self.state = if has_failed {
                State::Stale
            } else {
                State::Listed
            };
        }
        match event {
            Event::Reset(objects) => self.reset_to(Self::listed(objects)),
            Event::Apply((key, object)) => {
                self.objects.insert(key.clone(), object);
                [key].into()
            }
            Event::Delete((key, _)) => {
                self.objects.remove(&key);
                [key].into()
            }
            Event::Heartbeat | Event::Failed(_) => BTreeSet::new(),
        }
    }

    /// Gives the keys of both, since those that `new` lacks have gone.
    pub fn reset_to(&mut self, new: Self) -> BTreeSet<K> {
        let old = std::mem::replace(self, new).objects.into_keys();
        old.chain(self.keys().cloned()).collect()
    }

    pub fn remove(&mut self, key: &K) -> Option<T> {
        self.objects.remove(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::ApiError;

    #[test]
    fn a_new_list_also_names_the_objects_that_it_lacks() {
        let mut store = Store::listed([("gone", ())]);
        assert_eq!(
            store.apply(Event::Reset(vec![("new", ())])),
            ["gone", "new"].into()
        );
        assert_eq!(store.get("gone"), None);
    }

    #[test]
    fn the_last_list_stands_after_a_failure_but_is_not_current() {
        let mut store = Store::listed([("a", ())]);
        store.apply(Event::Failed(ApiError::Failed("down".into())));
        assert!(store.is_known() && store.get("a").is_some() && !store.is_current());
        store.apply(Event::Heartbeat);
        assert!(store.is_current());
    }
}
