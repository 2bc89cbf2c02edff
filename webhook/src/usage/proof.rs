//! One source's current usage, in a time that does not depend on its size.
//!
//! The reflector has every change up to some version. A consistent read gives the store's latest, and a
//! watch of the proof's own replays what lies between. The reflector's watch may therefore be stalled.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fleet_client::watch::{Change, NotCaughtUp, Position, catch_up};
use fleet_registry::usage::Collection;
use fleet_tools::usage::{Excerpt, Key, ObjectId, UsageUnknown};
use kube::Client;
use tokio::time::{Instant, timeout};

use super::reflector::Reflector;
use super::table::Table;
use crate::metrics::Metrics;
use crate::util::lock;

/// An etcd that reports no progress never gives a proof, and each try delays the list.
const MISSES_BEFORE_PAUSE: u32 = 3;
const PAUSE: Duration = Duration::from_secs(60);

/// A reflector, and the changes that it lacked when the proof began.
///
/// The reflector may have moved on since. That is harmless: an object that is not among the changes
/// was the same at the latest version, and anything newer is as good an answer.
pub struct Proof {
    reflector: Arc<Reflector>,
    generation: u64,
    changed: HashSet<ObjectId>,
    /// Those of `changed` that still exist.
    newer: Table,
}

impl Proof {
    pub fn excerpt(&self, keys: &[Key]) -> Result<Excerpt, UsageUnknown> {
        let is_unchanged = |user: &ObjectId| !self.changed.contains(user);
        let older = self.reflector.read(|table| {
            if table.generation != self.generation {
                let reason = "its cache was just dropped";
                return Err(UsageUnknown::new(self.reflector.source(), reason));
            }
            table.excerpt(keys, is_unchanged)
        })?;
        Ok(Excerpt::from_iter([
            older,
            self.newer.excerpt(keys, |_| true)?,
        ]))
    }
}

/// When a proof is tried.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A source that costs no more than this many bytes to list is listed, which is quicker.
    pub list_bytes: usize,
    pub patience: Duration,
}

#[derive(Default)]
struct Misses {
    in_a_row: u32,
    last: Option<Instant>,
}

/// Makes the proofs of one reflector.
pub struct Prover {
    reflector: Arc<Reflector>,
    limits: Limits,
    metrics: Arc<Metrics>,
    misses: Mutex<Misses>,
}

impl Prover {
    pub fn new(reflector: Arc<Reflector>, limits: Limits, metrics: Arc<Metrics>) -> Self {
        Self {
            reflector,
            limits,
            metrics,
            misses: Mutex::default(),
        }
    }

    pub fn reflector(&self) -> &Reflector {
        &self.reflector
    }

    /// `None` if the source must be listed instead.
    pub async fn prove(&self, client: &Client, collection: &Collection) -> Option<Proof> {
        if self.reflector.read(Table::list_cost) <= self.limits.list_bytes || self.is_paused() {
            return None;
        }
        let (generation, version) = self.reflector.position()?;
        let attempt = self.attempt(client, collection, generation, version);
        let outcome = timeout(self.limits.patience, attempt).await;
        let outcome = outcome.unwrap_or(Err(NotCaughtUp::Behind));
        self.metrics.count_proof(outcome.is_ok());
        if let Err(NotCaughtUp::RolledBack) = outcome {
            self.reflector.start_over();
        }

        let mut misses = lock(&self.misses);
        match &outcome {
            Ok(_) => *misses = Misses::default(),
            Err(reason) => {
                let source = self.reflector.source();
                tracing::info!(%source, %reason, "cannot prove that the index is current; listing instead");
                misses.in_a_row = misses.in_a_row.saturating_add(1);
                misses.last = Some(Instant::now());
            }
        }
        outcome.ok()
    }

    fn is_paused(&self) -> bool {
        let Misses { in_a_row, last } = *lock(&self.misses);
        in_a_row >= MISSES_BEFORE_PAUSE && last.is_some_and(|last| last.elapsed() < PAUSE)
    }

    async fn attempt(
        &self,
        client: &Client,
        collection: &Collection,
        generation: u64,
        version: String,
    ) -> Result<Proof, NotCaughtUp> {
        let is_namespaced = self.reflector.read(Table::is_namespaced);
        let one_object = collection.one_object(is_namespaced);
        let from = Position {
            query: collection.query(collection.form()),
            version,
        };
        let (mut changed, mut newer) = (HashSet::new(), Table::default());
        let replay = catch_up(client, from, &one_object, |change| match change {
            Change::Apply(object) => {
                let entry = collection.entry(object);
                changed.insert(ObjectId::clone(&entry.user));
                newer.apply(entry);
            }
            Change::Delete(object) => {
                let (user, _) = collection.identify(object);
                newer.remove(&user);
                changed.insert(user);
            }
        });
        replay.await?;
        Ok(Proof {
            reflector: Arc::clone(&self.reflector),
            generation,
            changed,
            newer,
        })
    }
}
