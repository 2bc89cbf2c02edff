//! The entries of one source, as its watch last showed them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fleet_client::watch::{Event, Watcher};
use fleet_registry::usage::Collection;
use fleet_tools::argocd::ArgoCluster;
use fleet_tools::usage::{Entry, Excerpt, Key, Source};
use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::Notify;

use super::records::Records;
use super::table::{AddonTrackers, Table};
use crate::util::lock;

/// The mark of a drain lapses sooner.
const DRAINED_FOR: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Default)]
pub struct Health {
    /// The watch is running, or there is no CRD to watch.
    pub live: bool,
    pub objects: usize,
    pub last_heard: Option<Timestamp>,
}

#[derive(Default)]
struct State {
    table: Table,
    version: Option<String>,
    started: bool,
    live: bool,
    last_heard: Option<Timestamp>,
    /// See [`Reflector::drained`].
    drained: Vec<(Arc<ArgoCluster>, Instant)>,
}

/// Within a generation, its table only moves forward in time: a list that replaces it began after
/// the last event.
pub struct Reflector {
    source: Source,
    state: Mutex<State>,
    /// Where its last list found the source.
    collection: Arc<Mutex<Option<Collection>>>,
    crd_seen: Arc<Notify>,
    dropped: Notify,
}

impl Reflector {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            state: Mutex::default(),
            collection: Arc::default(),
            crd_seen: Arc::default(),
            dropped: Notify::new(),
        }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn has_started(&self) -> bool {
        lock(&self.state).started
    }

    pub fn health(&self) -> Health {
        let state = lock(&self.state);
        Health {
            live: state.live,
            objects: state.table.objects(),
            last_heard: state.last_heard,
        }
    }

    /// Nothing while the watch is down, so that an object deleted meanwhile blocks no detach.
    pub fn known(&self, keys: &[Key], trackers: AddonTrackers) -> Excerpt {
        let state = lock(&self.state);
        if state.live {
            state.table.known(keys, trackers)
        } else {
            Excerpt::default()
        }
    }

    /// Argo CD's Secrets that have just been deleted with the mark of a drain. An ApplicationSet in the
    /// middle of a run would make their Applications again, and later delete them with their workloads.
    pub fn drained(&self) -> Vec<Arc<ArgoCluster>> {
        let state = lock(&self.state);
        let recent = state
            .drained
            .iter()
            .filter(|(_, since)| since.elapsed() < DRAINED_FOR);
        recent.map(|(cluster, _)| Arc::clone(cluster)).collect()
    }

    /// The table's generation, and the resource version up to which it has every change. `None`
    /// while the watch is down.
    pub fn position(&self) -> Option<(u64, String)> {
        let state = lock(&self.state);
        Some((state.table.generation, state.version.clone()?))
    }

    /// Whether it reads the source at another version, where a name may be in another field.
    pub fn has_read_other_than(&self, collection: &Collection) -> bool {
        lock(&self.collection)
            .as_ref()
            .is_some_and(|it| it != collection)
    }

    /// Forgets everything, and lists again.
    pub fn start_over(&self) {
        *lock(&self.collection) = None;
        let mut state = lock(&self.state);
        (state.live, state.version) = (false, None);
        let dropped = std::mem::take(&mut state.table);
        state.table.generation = dropped.generation + 1;
        self.dropped.notify_one();
        drop(state);
    }

    /// Reviews wait while `read` runs, so it must not parse.
    pub fn read<T>(&self, read: impl FnOnce(&Table) -> T) -> T {
        read(&lock(&self.state).table)
    }

    /// Ends the wait for a CRD that was missing.
    pub fn crd_was_seen(&self) {
        self.crd_seen.notify_waiters();
    }

    pub async fn run(self: Arc<Self>, client: Client) {
        loop {
            let (collection, crd_seen) = (Arc::clone(&self.collection), Arc::clone(&self.crd_seen));
            let records = Records::new(self.source.clone(), collection, crd_seen);
            let mut events = Watcher::new(client.clone()).watch_versions(records);
            // Scans run on this thread too, so no event slips in between a drop and its notice.
            loop {
                tokio::select! {
                    biased;
                    () = self.dropped.notified() => break,
                    Some((event, version)) = events.next() => self.observe(event, version),
                }
            }
        }
    }

    fn observe(&self, mut event: Event<Entry>, version: Option<String>) {
        // A new table is built before the lock is taken, and the old one dropped after.
        let mut other = Table::default();
        if let Event::Reset(entries) = &mut event {
            entries.drain(..).for_each(|entry| other.apply(entry));
        }
        let mut state = lock(&self.state);
        other.generation = state.table.generation;
        state.started = true;
        state.live = !matches!(event, Event::Failed(_));
        state.version = version;
        if state.live {
            state.last_heard = Some(Timestamp::now());
        }
        match event {
            Event::Reset(_) => std::mem::swap(&mut state.table, &mut other),
            Event::Apply(entry) => state.table.apply(entry),
            Event::Delete(entry) => {
                state.table.remove(&entry.user);
                let drained = entry
                    .argo_cluster()
                    .filter(|it| it.marks().draining_until.is_some());
                state
                    .drained
                    .retain(|(_, since)| since.elapsed() < DRAINED_FOR);
                state
                    .drained
                    .extend(drained.map(|it| (Arc::clone(it), Instant::now())));
            }
            Event::Heartbeat | Event::Failed(_) => {}
        }
    }
}
