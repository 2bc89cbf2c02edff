//! The work queue: the keys that a controller has yet to reconcile.
//!
//! A key waits once however often it is added, and is never worked on twice at once. A key whose
//! timer is due is given out alone and in turn with the others, so one that keeps failing holds up
//! no other. kube's queue does not serve: it is tied to one kind of object, and gives no batches.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::future::pending;
use std::hash::Hash;
use std::time::Duration;

use fleet_client::backoff::Backoff;
use tokio::time::{Instant, sleep_until};

/// When to reconcile a key again. A change ends any wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    /// With a back-off that grows with each retry in a row.
    Retry,
    After(Duration),
    OnChange,
}

/// Why a key is added. A change goes before a sweep's keys, which seldom need anything.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Change,
    Sweep,
}

pub struct Queue<K = String> {
    concurrency: usize,
    retry: Backoff,
    waiting: HashMap<K, Cause>,
    /// The order in which the keys of `waiting` are taken. A swept key that then changes is in both
    /// lists, and [`Self::take`] skips its second entry.
    changed: VecDeque<K>,
    swept: VecDeque<K>,
    running: HashSet<K>,
    failing: HashMap<K, Backoff>,
    timers: HashMap<K, Instant>,
    /// `timers`, the earliest first.
    by_time: BTreeSet<(Instant, K)>,
    last_take_was_timer: bool,
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn new(concurrency: usize, retry: Backoff) -> Self {
        Self {
            concurrency,
            retry,
            waiting: HashMap::new(),
            changed: VecDeque::new(),
            swept: VecDeque::new(),
            running: HashSet::new(),
            failing: HashMap::new(),
            timers: HashMap::new(),
            by_time: BTreeSet::new(),
            last_take_was_timer: false,
        }
    }

    /// Forgets every key.
    pub fn clear(&mut self) {
        *self = Self::new(self.concurrency, self.retry.clone());
    }

    pub fn add(&mut self, key: impl Into<K>) {
        self.add_for(key.into(), Cause::Change);
    }

    pub fn add_for(&mut self, key: K, cause: Cause) {
        let known = self.waiting.get(&key).copied();
        if known == Some(Cause::Change) || known == Some(cause) {
            return;
        }
        if self.running.contains(&key) {
            self.waiting.insert(key, cause);
        } else if !self.failing.contains_key(&key) {
            self.waiting.insert(key.clone(), cause);
            match cause {
                Cause::Change => self.changed.push_back(key),
                Cause::Sweep => self.swept.push_back(key),
            }
        } else if cause == Cause::Change {
            // The change may have mended it. It is retried now, but alone, so that it fails no batch.
            self.set_timer(&key, Some(Instant::now()));
        }
    }

    /// When [`Self::take`] next has a key. `None` if the queue is empty, or if `concurrency` keys are running.
    pub fn ready_at(&self) -> Option<Instant> {
        if self.running.len() >= self.concurrency {
            None
        } else if self.changed.is_empty() && self.swept.is_empty() {
            self.by_time.first().map(|(at, _)| *at)
        } else {
            Some(Instant::now())
        }
    }

    /// Waits until [`Self::ready_at`]. It may be cancelled.
    pub async fn ready(&self) {
        match self.ready_at() {
            Some(at) if at > Instant::now() => sleep_until(at).await,
            // A long queue of keys that need nothing must not starve the Lease.
            Some(_) => tokio::task::consume_budget().await,
            None => pending().await,
        }
    }

    /// Up to `limit` keys that wait, or one whose timer is due. [`Self::finish`] must follow for each.
    pub fn take(&mut self, limit: usize, now: Instant) -> Vec<K> {
        let due = self.by_time.first().filter(|(at, _)| *at <= now);
        let (due, mut keys) = (due.map(|(_, key)| key.clone()), Vec::new());
        while (due.is_none() || self.last_take_was_timer)
            && keys.len() < limit
            && let Some(key) = self.changed.pop_front().or_else(|| self.swept.pop_front())
        {
            if !self.running.contains(&key) && self.waiting.remove(&key).is_some() {
                keys.push(key);
            }
        }
        self.last_take_was_timer = keys.is_empty() && due.is_some();
        keys.extend(due.filter(|_| self.last_take_was_timer));
        for key in &keys {
            self.waiting.remove(key);
            self.set_timer(key, None);
            self.running.insert(key.clone());
        }
        keys
    }

    pub fn take_one(&mut self) -> Option<K> {
        self.take(1, Instant::now()).pop()
    }

    pub fn finish(&mut self, key: K, next: Next) {
        self.running.remove(&key);
        let earlier = self.failing.remove(&key);
        let wait = match next {
            Next::Retry => {
                let retry = earlier.unwrap_or_else(|| self.retry.clone());
                Some(
                    self.failing
                        .entry(key.clone())
                        .or_insert(retry)
                        .next_delay(),
                )
            }
            Next::After(wait) => Some(wait),
            Next::OnChange => None,
        };
        self.set_timer(&key, wait.and_then(|wait| Instant::now().checked_add(wait)));
        if let Some(cause) = self.waiting.remove(&key) {
            self.add_for(key, cause);
        }
    }

    /// How many keys wait or are being worked on.
    pub fn pending(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    /// How many keys have failed, and wait to be tried again.
    pub fn failing(&self) -> usize {
        let is_running = |key: &&K| self.failing.contains_key(key);
        self.failing.len() - self.running.iter().filter(is_running).count()
    }

    fn set_timer(&mut self, key: &K, at: Option<Instant>) {
        if let Some(earlier) = self.timers.remove(key) {
            self.by_time.remove(&(earlier, key.clone()));
        }
        if let Some(at) = at {
            self.timers.insert(key.clone(), at);
            self.by_time.insert((at, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn queue(swept: &str, changed: &str) -> Queue<char> {
        let mut queue = Queue::new(9, Backoff::new(HOUR, HOUR));
        swept
            .chars()
            .for_each(|key| queue.add_for(key, Cause::Sweep));
        changed.chars().for_each(|key| queue.add(key));
        queue
    }

    fn take(queue: &mut Queue<char>, later: Duration) -> String {
        String::from_iter(queue.take(9, Instant::now() + later))
    }

    #[test]
    fn a_key_waits_once_and_changes_go_first() {
        let mut queue = queue("abca", "cdc");
        assert_eq!(queue.pending(), 4);
        assert_eq!(take(&mut queue, Duration::ZERO), "cdab");
    }

    #[test]
    fn a_key_that_changes_while_it_is_worked_on_comes_again_afterwards() {
        let mut queue = queue("a", "a");
        assert_eq!(queue.take_one(), Some('a'));
        queue.add('a');
        assert_eq!(queue.take_one(), None);
        queue.finish('a', Next::After(HOUR));
        assert_eq!(queue.take_one(), Some('a'));
        queue.finish('a', Next::OnChange);
        assert_eq!((queue.ready_at(), queue.pending()), (None, 0));
    }

    #[test]
    fn failures_are_retried_alone_when_due_and_in_turn_with_the_rest() {
        let mut queue = queue("a", "");
        queue.finish('x', Next::Retry);
        queue.finish('y', Next::After(2 * HOUR));
        queue.add_for('x', Cause::Sweep);
        assert_eq!(take(&mut queue, Duration::ZERO), "a");
        "bc".chars().for_each(|key| queue.add(key));
        for expected in ["x", "bc", "y", ""] {
            assert_eq!(take(&mut queue, 3 * HOUR), expected);
        }
    }

    #[test]
    fn a_change_ends_the_wait_of_a_key_that_failed() {
        let mut queue = queue("", "a");
        queue.finish('x', Next::Retry);
        queue.add('x');
        for expected in ["x", "a"] {
            assert_eq!(take(&mut queue, Duration::ZERO), expected);
        }
        queue.finish('x', Next::OnChange);
        assert_eq!(queue.failing(), 0);
    }
}
