//! The many cluster names of one object, in eight bytes each.
//!
//! An index by name takes hundreds of bytes for each, and a tracker of 6 KB can unpack to 10,000.
//! Two names with one digest could only make a cluster seem to be in use.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

/// Up to this many are indexed by name, which is quicker to search.
pub(super) const FEW_NAMES: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Digests(Arc<[u64]>);

impl Digests {
    pub fn of(names: &[Box<str>]) -> Self {
        let mut digests = Vec::from_iter(names.iter().map(|name| digest(name)));
        digests.sort_unstable();
        Self(digests.into())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search(&digest(name)).is_ok()
    }
}

fn digest(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}
