//! Which ClusterManager gets a workspace that several name: its holder, or else the oldest.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use fleet_client::watch::Event;
use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use kube::{Api, ResourceExt};

use super::manager::ClusterManager;
use super::path::WorkspacePath;
use crate::runtime::{Change, Context, Key, lock};

/// The claims of all ClusterManagers.
#[derive(Clone, Default)]
pub struct Claims(Arc<Mutex<Index>>);

#[derive(Default)]
struct Index {
    /// By name; `None` until the first list has ended.
    known: Option<HashMap<String, Claim>>,
}

#[derive(Clone, PartialEq)]
struct Claim {
    wants: Option<WorkspacePath>,
    holds: Option<WorkspacePath>,
    created: Option<Timestamp>,
}

impl Claim {
    fn named(object: &ClusterManager) -> (String, Self) {
        (object.name_any(), Self::of(object))
    }

    fn of(object: &ClusterManager) -> Self {
        Self {
            // A ClusterManager that OCM's operator has not processed must not block a working one.
            wants: object.health().and(object.wanted()).and_then(Result::ok),
            holds: object.held(),
            created: object.creation_timestamp().map(|time| time.0),
        }
    }

    fn workspaces(&self) -> impl Iterator<Item = &WorkspacePath> {
        self.wants.iter().chain(&self.holds)
    }

    /// The lowest rank gets the workspace. `None` if this claim does not name it.
    fn rank(&self, workspace: &WorkspacePath) -> Option<(bool, Option<Timestamp>)> {
        let is_newcomer = self.holds.as_ref() != Some(workspace);
        self.workspaces()
            .any(|named| named == workspace)
            .then_some((is_newcomer, self.created))
    }
}

impl Claims {
    /// Keeps the claims current, and names the ClusterManagers that may have won or lost a workspace.
    pub fn follow(
        &self,
        context: &Context,
        api: Api<ClusterManager>,
    ) -> BoxStream<'static, Change> {
        let claims = self.clone();
        context
            .objects(api, None, |object| Claim::named(&object))
            .map(move |event| claims.apply_event(event))
            .flat_map(stream::iter)
            .boxed()
    }

    pub fn are_known(&self) -> bool {
        lock(&self.0).known.is_some()
    }

    /// The ClusterManager that `workspace` belongs to, if that is another than `object`.
    pub fn rival(&self, object: &ClusterManager, workspace: &WorkspacePath) -> Option<String> {
        let own_name = object.name_any();
        let own = Claim::of(object)
            .rank(workspace)
            .map(|rank| (rank, &own_name));
        let index = lock(&self.0);
        let others = index
            .known
            .iter()
            .flatten()
            .filter(|(name, _)| **name != own_name);
        let best = others
            .filter_map(|(name, claim)| Some((claim.rank(workspace)?, name)))
            .min()?;
        own.is_none_or(|own| best < own).then(|| best.1.clone())
    }

    fn apply_event(&self, event: Event<(String, Claim)>) -> Vec<Change> {
        let known = &mut lock(&self.0).known;
        let (name, new) = match event {
            Event::Apply((name, claim)) => (name, Some(claim)),
            Event::Delete((name, _)) => (name, None),
            Event::Reset(claims) => {
                *known = Some(claims.into_iter().collect());
                return vec![Change::All];
            }
            Event::Heartbeat | Event::Failed(_) => return Vec::new(),
        };
        let known = known.get_or_insert_default();
        let old = match new.clone() {
            Some(claim) => known.insert(name, claim),
            None => known.remove(&name),
        };
        if old == new {
            return Vec::new();
        }
        let affected: Vec<_> = old.iter().chain(&new).flat_map(Claim::workspaces).collect();
        known
            .iter()
            .filter(|(_, claim)| claim.workspaces().any(|named| affected.contains(&named)))
            .map(|(name, _)| Change::One(Key::cluster_scoped(name)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kcp::manager;

    fn claimant(name: &str, year: u16, holds: bool) -> ClusterManager {
        let mut annotations = json!({manager::WANTED_WORKSPACE: "a"});
        if holds {
            annotations[manager::HELD_WORKSPACE] = json!("root:a");
        }
        let created = format!("{year}-01-01T00:00:00Z");
        let metadata =
            json!({"name": name, "creationTimestamp": created, "annotations": annotations});
        let status = json!({"conditions": [{"type": "Applied", "status": "True"}]});
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    }

    fn winners(all: &[ClusterManager]) -> Vec<String> {
        let (claims, workspace) = (Claims::default(), "a".parse().unwrap());
        for object in all {
            claims.apply_event(Event::Apply(Claim::named(object)));
        }
        let unrivalled = all
            .iter()
            .filter(|object| claims.rival(object, &workspace).is_none());
        unrivalled.map(ResourceExt::name_any).collect()
    }

    #[test]
    fn exactly_one_wins_by_holding_then_age_then_name() {
        for (a, b, winner) in [
            ((2020, false), (2021, true), "kcp-b"),
            ((2021, false), (2020, false), "kcp-b"),
            ((2021, true), (2020, true), "kcp-b"),
            ((2020, false), (2020, false), "kcp-a"),
        ] {
            assert_eq!(
                winners(&[claimant("kcp-a", a.0, a.1), claimant("kcp-b", b.0, b.1)]),
                [winner]
            );
        }
    }

    #[test]
    fn one_that_the_operator_has_not_taken_up_keeps_nobody_out() {
        let mut idle = claimant("kcp-a", 2020, false);
        idle.status = Default::default();
        assert_eq!(winners(&[idle, claimant("kcp-b", 2021, false)]), ["kcp-b"]);
    }
}
