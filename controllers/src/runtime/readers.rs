//! Which objects read which others, so that a change wakes those that it concerns and no more.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream, Stream, StreamExt};

use super::key::Key;
use super::lock;
use super::watch::Change;

/// For one watched kind, the reconciled objects that read each object of that kind.
#[derive(Clone, Default)]
pub struct Readers(Arc<Mutex<Index>>);

#[derive(Default)]
struct Index {
    reads: HashMap<Key, Vec<Key>>,
    readers: HashMap<Key, HashSet<Key>>,
}

impl Readers {
    /// Replaces what `reader` reads. Call it before reading, or a change in between is missed.
    pub fn record(&self, reader: &Key, reads: impl IntoIterator<Item = Key>) {
        let reads: Vec<_> = reads.into_iter().collect();
        let mut index = lock(&self.0);
        for read in index.reads.remove(reader).unwrap_or_default() {
            if let Some(readers) = index.readers.get_mut(&read) {
                readers.remove(reader);
                if readers.is_empty() {
                    index.readers.remove(&read);
                }
            }
        }
        for read in &reads {
            index
                .readers
                .entry(read.clone())
                .or_default()
                .insert(reader.clone());
        }
        if !reads.is_empty() {
            index.reads.insert(reader.clone(), reads);
        }
    }

    pub fn forget(&self, reader: &Key) {
        self.record(reader, []);
    }

    /// Turns changes of the watched kind into changes of their readers.
    pub fn wake(
        &self,
        changes: impl Stream<Item = Change> + Send + 'static,
    ) -> BoxStream<'static, Change> {
        let readers = self.clone();
        changes
            .flat_map(move |change| stream::iter(readers.woken_by(&change)))
            .boxed()
    }

    fn woken_by(&self, change: &Change) -> Vec<Change> {
        let index = lock(&self.0);
        let readers: Vec<_> = match change {
            Change::One(key) => index.readers.get(key).into_iter().flatten().collect(),
            Change::All => index.reads.keys().collect(),
        };
        readers.into_iter().cloned().map(Change::One).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_only_its_present_readers_and_forgetting_leaves_nothing() {
        let readers = Readers::default();
        let reader = Key::namespaced("a", "reader");
        let woken =
            |namespace, name| readers.woken_by(&Change::One(Key::namespaced(namespace, name)));
        readers.record(&reader, [Key::namespaced("a", "old")]);
        readers.record(&reader, [Key::namespaced("a", "new")]);
        assert_eq!(woken("a", "new"), [Change::One(reader.clone())]);
        assert_eq!(
            readers.woken_by(&Change::All),
            [Change::One(reader.clone())]
        );
        assert_eq!(woken("a", "old"), []);
        assert_eq!(woken("b", "new"), []);

        readers.forget(&reader);
        let index = lock(&readers.0);
        assert!(index.reads.is_empty() && index.readers.is_empty());
    }
}
