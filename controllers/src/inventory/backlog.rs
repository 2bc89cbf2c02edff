//! One worker's queue of cluster names, which can be closed and knows of an outage.

use std::sync::Mutex;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::metrics::Depth;
use crate::runtime::{Backoff, Cause, Next, Queue, lock};

pub struct Backlog {
    state: Mutex<State>,
    added: Notify,
    depth: Depth,
}

struct State {
    is_open: bool,
    is_stalled: bool,
    queue: Queue,
}

impl Backlog {
    /// It starts closed.
    pub fn new(retry: Backoff, depth: Depth) -> Self {
        let state = State {
            is_open: false,
            is_stalled: false,
            queue: Queue::new(usize::MAX, retry),
        };
        Self {
            state: Mutex::new(state),
            added: Notify::new(),
            depth,
        }
    }

    /// Opens it with a sweep's names, in one step so that it is not seen to be empty.
    pub fn open(&self, names: Vec<String>) {
        self.edit(|state| {
            state.is_open = true;
            for name in names {
                state.queue.add_for(name, Cause::Sweep);
            }
        });
        self.added.notify_one();
    }

    /// Notes an outage, which lasts until the backlog is open and empty. One good batch does not
    /// end it: a database that takes no writes still passes those that need none.
    pub fn stall(&self) {
        self.edit(|state| state.is_stalled = true);
    }

    pub fn is_stalled(&self) -> bool {
        lock(&self.state).is_stalled
    }

    /// Forgets every name, and ignores those added until it is opened.
    pub fn close(&self) {
        self.edit(|state| {
            (state.is_open, state.is_stalled) = (false, false);
            state.queue.clear();
        });
    }

    pub fn add(&self, names: impl IntoIterator<Item = String>, cause: Cause) {
        self.edit(|state| {
            if state.is_open {
                names
                    .into_iter()
                    .for_each(|name| state.queue.add_for(name, cause));
            }
        });
        self.added.notify_one();
    }

    /// Waits for up to `limit` names, or for one that failed before. [`Self::finish`] must follow.
    pub async fn take(&self, limit: usize) -> Vec<String> {
        loop {
            let (names, ready_at) = self.edit(|state| {
                (
                    state.queue.take(limit, Instant::now()),
                    state.queue.ready_at(),
                )
            });
            match ready_at {
                _ if !names.is_empty() => return names,
                Some(at) => drop(timeout_at(at, self.added.notified()).await),
                None => self.added.notified().await,
            }
        }
    }

    /// Ends the work on `taken`, of which `failed` are to be tried again.
    pub fn finish(&self, taken: &[String], failed: &[String]) {
        self.edit(|state| {
            for name in taken {
                let next = if failed.contains(name) {
                    Next::Retry
                } else {
                    Next::OnChange
                };
                state.queue.finish(name.clone(), next);
            }
        });
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = edit(&mut state);
        if state.is_open && state.queue.pending() == 0 {
            state.is_stalled = false;
        }
        self.depth.failing.set(state.queue.failing() as i64);
        self.depth.pending.set(state.queue.pending() as i64);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn closed() -> Backlog {
        Backlog::new(
            Backoff::new(Duration::ZERO, Duration::ZERO),
            Depth::default(),
        )
    }

    #[test]
    fn a_closed_backlog_holds_nothing() {
        let backlog = closed();
        backlog.open(vec!["a".into()]);
        backlog.close();
        backlog.add(["b".into()], Cause::Change);
        assert_eq!(backlog.depth.pending.get(), 0);
    }

    #[tokio::test]
    async fn an_outage_lasts_until_the_next_sweep_is_worked_off() {
        let backlog = closed();
        backlog.stall();
        backlog.open(vec!["a".into(), "b".into()]);
        for _batch in 0..2 {
            assert!(backlog.is_stalled());
            backlog.finish(&backlog.take(1).await, &[]);
        }
        assert!(!backlog.is_stalled());
    }
}
