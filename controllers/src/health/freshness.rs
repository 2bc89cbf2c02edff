//! Whether every verdict on the hub is up to date.
//!
//! Whoever knows of a verdict that may be stale holds a [`StaleGuard`]. The verdicts count as up to
//! date while no guard is held.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::runtime::lock;

/// Lives as long as this process is the leader. Once it is dropped, `is_current` stays false.
pub struct Freshness(StaleGuards);

/// Gives out guards.
#[derive(Clone)]
pub struct StaleGuards(Arc<Mutex<State>>);

pub struct StaleGuard(StaleGuards);

struct State {
    count: usize,
    /// `None` once leadership has ended, so that a guard which is dropped later cannot set it again.
    is_current: Option<Arc<AtomicBool>>,
}

impl Freshness {
    /// `is_current` stays false until a guard has been taken and all guards have been dropped.
    pub fn new(is_current: Arc<AtomicBool>) -> Self {
        Self(StaleGuards(Arc::new(Mutex::new(State {
            count: 0,
            is_current: Some(is_current),
        }))))
    }

    pub fn guards(&self) -> StaleGuards {
        self.0.clone()
    }
}

impl Drop for Freshness {
    fn drop(&mut self) {
        if let Some(is_current) = lock(&self.0.0).is_current.take() {
            is_current.store(false, Ordering::Relaxed);
        }
    }
}

impl StaleGuards {
    pub fn hold(&self) -> StaleGuard {
        self.add(1);
        StaleGuard(self.clone())
    }

    fn add(&self, change: isize) {
        let mut state = lock(&self.0);
        state.count = state.count.saturating_add_signed(change);
        if let Some(is_current) = &state.is_current {
            is_current.store(state.count == 0, Ordering::Relaxed);
        }
    }
}

impl Drop for StaleGuard {
    fn drop(&mut self) {
        self.0.add(-1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_is_set_only_without_guards_and_never_after_the_term() {
        let flag = Arc::new(AtomicBool::new(false));
        let is_set = || flag.load(Ordering::Relaxed);
        let freshness = Freshness::new(Arc::clone(&flag));
        let (first, second) = (freshness.guards().hold(), freshness.guards().hold());
        drop(first);
        assert!(!is_set());
        drop(second);
        assert!(is_set());
        let late = freshness.guards().hold();
        drop(freshness);
        drop(late);
        assert!(!is_set());
    }
}
