//! The `allow-delete` annotation of each ApplicationSet, which counts for its Applications.
//!
//! The garbage collector deletes those only after their set has gone, so the allowance of a deleted
//! set is remembered. A missing owner alone allows nothing: a restore that gives the set a new UID
//! sends the collector after every Application.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use fleet_client::query::{self, ApiError, Form, Query};
use fleet_client::watch::{Event, Listing, Position, Source, Watcher};
use fleet_core::json::Node;
use fleet_core::name::{is_dns_label, is_dns_subdomain};
use fleet_tools::argocd::ApplicationSet;
use fleet_tools::rules::Allowance;
use fleet_tools::usage::ObjectId;
use fleet_tools::workloads::Owner;
use futures::StreamExt;
use http::StatusCode;
use jiff::Timestamp;
use kube::Client;

use crate::util::lock;

/// How often to look for a missing CRD. Meanwhile each set is read when it is asked for.
const CRD_POLL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub struct Set {
    pub allowance: Allowance,
    pub exists: bool,
}

#[derive(Default)]
pub struct Sets(Mutex<State>);

#[derive(Default)]
struct State {
    by_uid: HashMap<String, Set>,
    is_current: bool,
}

impl Set {
    /// What is left of it once it has been deleted.
    fn deleted(self, now: Timestamp) -> Self {
        let until = now.saturating_add(Allowance::LIMIT).unwrap_or(now);
        match self.exists && self.allowance.holds(now) {
            true => Self {
                allowance: Allowance::Until(until),
                exists: false,
            },
            false => Self {
                exists: false,
                ..self
            },
        }
    }
}

impl State {
    fn apply(&mut self, event: Event<(String, Set)>, now: Timestamp) {
        self.is_current = !matches!(event, Event::Failed(_));
        match event {
            Event::Reset(sets) => {
                self.by_uid
                    .values_mut()
                    .for_each(|set| *set = set.deleted(now));
                self.by_uid.extend(sets);
            }
            Event::Delete((uid, set)) => _ = self.by_uid.insert(uid, set.deleted(now)),
            Event::Apply((uid, set)) => {
                self.by_uid.insert(uid, set);
                return;
            }
            Event::Heartbeat | Event::Failed(_) => {}
        }
        (self.by_uid).retain(|_, set| set.exists || set.allowance.holds(now));
    }
}

impl Sets {
    pub async fn follow(&self, watcher: &Watcher) {
        let mut events = watcher.watch(AllSets::default());
        while let Some(event) = events.next().await {
            lock(&self.0).apply(event, Timestamp::now());
        }
    }

    /// Call when nothing follows them any more.
    pub fn doubt(&self) {
        lock(&self.0).is_current = false;
    }

    /// The set that owns `application`. One that the watch does not know is read from the hub.
    pub async fn get(
        &self,
        client: &Client,
        application: &ObjectId,
        owner: &Owner,
    ) -> Result<Set, ApiError> {
        let (known, is_current) = {
            let state = lock(&self.0);
            (state.by_uid.get(&owner.uid).copied(), state.is_current)
        };
        if let Some(set) = known.filter(|it| is_current || !it.exists) {
            return Ok(set);
        }
        // Both go into a URL.
        let namespace = application.namespace.as_deref().unwrap_or_default();
        if !is_dns_label(namespace) || !is_dns_subdomain(&owner.name) {
            return Ok(Set::default());
        }
        let stored = query::get(
            client,
            &ApplicationSet::path_of(namespace, &owner.name),
            read,
        )
        .await?;
        Ok(match stored.filter(|(uid, _)| *uid == owner.uid) {
            Some((_, set)) => set,
            None => known.unwrap_or_default().deleted(Timestamp::now()),
        })
    }
}

fn read(set: Node<'_>) -> (String, Set) {
    let metadata = set.get("metadata");
    let set = Set {
        allowance: Allowance::of(metadata),
        exists: true,
    };
    (metadata.get("uid").text().unwrap_or_default().into(), set)
}

/// The sets of every namespace, whether or not their CRD is installed.
#[derive(Default)]
struct AllSets {
    is_crd_missing: bool,
}

impl Source for AllSets {
    type Item = (String, Set);

    fn name(&self) -> String {
        ApplicationSet::PATH.to_owned()
    }

    async fn list(&mut self, client: &Client) -> Result<Listing<Self::Item>, ApiError> {
        if self.is_crd_missing {
            tokio::time::sleep(CRD_POLL).await;
        }
        let (query, mut items) = (Query::new(ApplicationSet::PATH, Form::Metadata), Vec::new());
        let position = match query.list(client, |set| items.push(read(set))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => None,
            version => Some(Position {
                version: version?,
                query,
            }),
        };
        self.is_crd_missing = position.is_none();
        Ok(Listing { items, position })
    }

    fn read(&self, set: Node<'_>) -> Result<Self::Item, ApiError> {
        Ok(read(set))
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_deleted_sets_allowance_lasts_an_hour_however_its_end_is_learned() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let set = |uid: &str, allowance| {
            (
                uid.to_owned(),
                Set {
                    allowance,
                    exists: true,
                },
            )
        };
        let mut state = State::default();
        let sets = [
            set("a", Allowance::Always),
            set("b", Allowance::Until(at(1))),
            set("c", Allowance::Absent),
        ];
        state.apply(Event::Reset(sets.to_vec()), at(0));
        state.apply(Event::Delete(sets[0].clone()), at(0));
        state.apply(Event::Reset(Vec::new()), at(0));
        state.apply(Event::Reset(Vec::new()), at(59));
        assert!(state.by_uid.len() == 2 && !state.by_uid.contains_key("c"));
        state.apply(Event::Heartbeat, at(60));
        assert!(state.by_uid.is_empty());
    }
}
