//! The Clusters and their members, as the watches show them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fleet_client::watch::Event;
use fleet_registry::watch::SecretEvent;

use super::origin::Origin;
use super::source::{Facts, Source};

/// What one source's task works from.
#[derive(Clone, PartialEq)]
pub struct Inputs {
    pub cluster: Option<Facts>,
    pub members: BTreeMap<String, Origin>,
    /// The UID of a Cluster of this name that was seen to be moved to another hub.
    pub moved: Option<String>,
}

/// Each `observe_…` gives the sources that an event concerns.
#[derive(Default)]
pub struct Known {
    /// By namespace, once that has been listed, and then by name.
    clusters: HashMap<String, HashMap<String, Facts>>,
    /// By the member's name. `None` until the registry has been listed.
    origins: Option<HashMap<String, Origin>>,
    /// A source has two members only in the middle of a rename, or after a copy by hand.
    members: HashMap<Source, BTreeSet<String>>,
    /// The UIDs of the moved Clusters, for as long as they have members.
    moved: HashMap<Source, String>,
}

impl Known {
    /// `None` if there is nothing to work on, or it is too early to tell.
    pub fn inputs(&self, source: &Source) -> Option<Inputs> {
        let (clusters, origins) = (
            self.clusters.get(&source.namespace)?,
            self.origins.as_ref()?,
        );
        let names = self.members.get(source).into_iter().flatten();
        let members = names.filter_map(|name| Some((name.clone(), origins.get(name)?.clone())));
        let members: BTreeMap<_, _> = members.collect();
        let cluster = clusters.get(&source.name).cloned();
        (cluster.is_some() || !members.is_empty()).then(|| Inputs {
            cluster,
            members,
            moved: self.moved.get(source).cloned(),
        })
    }

    fn all(&self) -> BTreeSet<Source> {
        let clusters = self.clusters.iter().flat_map(|(namespace, clusters)| {
            clusters.keys().map(|name| Source::new(namespace, name))
        });
        clusters.chain(self.members.keys().cloned()).collect()
    }

    pub fn observe_clusters(
        &mut self,
        namespace: &str,
        event: Event<(String, Facts)>,
    ) -> BTreeSet<Source> {
        let (name, facts) = match event {
            Event::Reset(listed) => {
                let before = self.all();
                self.clusters
                    .insert(namespace.to_owned(), listed.into_iter().collect());
                return &before | &self.all();
            }
            Event::Apply((name, facts)) => (name, Some(facts)),
            Event::Delete((name, last)) => {
                let source = Source::new(namespace, &name);
                if last.is_paused && self.members.contains_key(&source) {
                    self.moved.insert(source, last.uid);
                }
                (name, None)
            }
            Event::Heartbeat | Event::Failed(_) => return BTreeSet::new(),
        };
        let source = Source::new(namespace, &name);
        let clusters = self.clusters.entry(namespace.to_owned()).or_default();
        match facts {
            Some(facts) => clusters.insert(name, facts),
            None => clusters.remove(&name),
        };
        [source].into()
    }

    pub fn observe_members(&mut self, event: SecretEvent<Option<Origin>>) -> BTreeSet<Source> {
        let listed = match event {
            SecretEvent::Changed(Event::Apply((name, origin))) => {
                return self.set_member(name, origin);
            }
            SecretEvent::Changed(Event::Delete((name, _))) => return self.set_member(name, None),
            SecretEvent::Changed(Event::Heartbeat | Event::Failed(_)) => return BTreeSet::new(),
            SecretEvent::Changed(Event::Reset(listed)) => Some(listed),
            SecretEvent::NamespaceChangedTo(_) => None,
        };
        let mut changed = self.all();
        (self.origins, self.members) = (listed.as_ref().map(|_| HashMap::new()), HashMap::new());
        for (name, origin) in listed.into_iter().flatten() {
            changed.extend(self.set_member(name, origin));
        }
        changed
    }

    fn set_member(&mut self, name: String, origin: Option<Origin>) -> BTreeSet<Source> {
        let (origins, mut changed) = (self.origins.get_or_insert_default(), BTreeSet::new());
        if let Some(Origin { source, .. }) = origins.remove(&name) {
            let names = self.members.entry(source.clone()).or_default();
            if names.remove(&name) && names.is_empty() {
                self.members.remove(&source);
            }
            changed.insert(source);
        }
        if let Some(origin) = origin {
            changed.insert(origin.source.clone());
            self.members
                .entry(origin.source.clone())
                .or_default()
                .insert(name.clone());
            origins.insert(name, origin);
        }
        for source in changed.iter().filter(|it| !self.members.contains_key(it)) {
            self.moved.remove(source);
        }
        changed
    }
}
