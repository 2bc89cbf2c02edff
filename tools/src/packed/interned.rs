//! Strings that are in memory once, however many hold them.
//!
//! An interning crate would do this, but the ones that free their values bring a concurrent map and
//! a hasher along.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

/// It is freed when its last holder goes. It is `None` only while it is dropped.
#[derive(PartialEq)]
pub struct Interned(Option<Arc<[u8]>>);

fn all() -> MutexGuard<'static, HashSet<Arc<[u8]>>> {
    static ALL: LazyLock<Mutex<HashSet<Arc<[u8]>>>> = LazyLock::new(Mutex::default);
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Interned {
    pub fn new(bytes: &[u8]) -> Self {
        let mut all = all();
        Self(all.get(bytes).cloned().or_else(|| {
            let new = Arc::<[u8]>::from(bytes);
            all.insert(Arc::clone(&new));
            Some(new)
        }))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Drop for Interned {
    fn drop(&mut self) {
        // The count falls under the lock, or the last two holders could each leave it to the other.
        let mut all = all();
        if let Some(last) = self.0.take().filter(|it| Arc::strong_count(it) == 2) {
            all.remove(&last);
        }
    }
}

/// `None` if the string is not in memory.
#[cfg(test)]
pub fn holders(bytes: &[u8]) -> Option<usize> {
    all().get(bytes).map(|it| Arc::strong_count(it) - 1)
}
