//! The Secrets of one entry's namespace, from a watch for each [`Part`] of it.
//!
//! A Secret whose labels change leaves one watch and enters another, and either may hear of it first.
//! So each watch has a store, and a Secret is gone only when no store has it.

use std::collections::BTreeSet;

use fleet_client::watch::{Event, Store};
use fleet_registry::copies::Part;
use fleet_tools::copies::Found;
use fleet_tools::integrations::Publish;
use futures::stream::{self, BoxStream, StreamExt};

use crate::runtime::Context;

pub enum News {
    /// Every Secret, once each part has been listed and after each later list.
    All(Vec<Found>),
    /// The name of a Secret, and that Secret unless it has gone.
    One(String, Option<Found>),
}

/// After a failure, the last whole list stands.
pub fn watch(context: &Context, entry: &Publish) -> BoxStream<'static, News> {
    let (watcher, parts) = (
        context.watcher(context.client.clone()),
        Part::all(entry.kind, &entry.namespace),
    );
    let mut stores = Stores(parts.iter().map(|_| Store::default()).collect());
    let watches = parts.into_iter().enumerate().map(|(number, part)| {
        let events = part.watch(&watcher, entry.kind);
        events.map(move |event| (number, event))
    });
    stream::select_all(watches)
        .flat_map(move |(number, event)| stream::iter(stores.apply(number, event)))
        .boxed()
}

struct Stores(Vec<Store<Found>>);

impl Stores {
    fn apply(&mut self, part: usize, event: Event<Found>) -> Option<News> {
        let named = |found: Found| (found.name.clone(), found);
        let (name, event) = match event {
            Event::Reset(all) => (None, Event::Reset(all.into_iter().map(named).collect())),
            Event::Apply(one) => (Some(one.name.clone()), Event::Apply(named(one))),
            Event::Delete(one) => (Some(one.name.clone()), Event::Delete(named(one))),
            Event::Heartbeat | Event::Failed(_) => return None,
        };
        self.0[part].apply(event);
        if !self.0.iter().all(Store::is_listed) {
            return None;
        }
        let get = |name: &String| self.0.iter().find_map(|store| store.get(name)).cloned();
        Some(match name {
            Some(name) => News::One(name.clone(), get(&name)),
            None => {
                let names: BTreeSet<_> = self.0.iter().flat_map(Store::keys).collect();
                News::All(names.into_iter().filter_map(get).collect())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use fleet_tools::Tool;
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn a_watch_that_lags_does_not_take_a_secret_from_the_one_that_has_it_now() {
        let mut secret = Secret::default();
        secret.metadata.name = Some("a".into());
        let found = || Found::read(Tool::Flux, secret.clone());
        let mut stores = Stores(vec![Store::default(), Store::default()]);
        let mut known_after = |part, event| match stores.apply(part, event)? {
            News::All(all) => Some(all.len()),
            News::One(_, one) => Some(one.into_iter().count()),
        };
        assert_eq!(known_after(0, Event::Reset(vec![found()])), None);
        assert_eq!(known_after(1, Event::Reset(Vec::new())), Some(1));
        assert_eq!(known_after(1, Event::Apply(found())), Some(1));
        assert_eq!(known_after(0, Event::Delete(found())), Some(1));
        assert_eq!(known_after(1, Event::Delete(found())), Some(0));
    }
}
