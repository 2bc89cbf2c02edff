//! The registry as one list found it, indexed for the questions that operations ask of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fleet_core::{keys::annotation, minted::Minted};
use fleet_tools::Cluster;

use crate::{
    api::Revision,
    identity::{Identity, IdentityIndex},
    reservation::Reservation,
    token_index::IndexedSecret,
};

#[derive(Default)]
pub(crate) struct Snapshot {
    pub members: IdentityIndex,
    pub reservations: Vec<Reservation>,
    /// The Secrets that joins through the gateway store only to prove them.
    pub trials: Vec<Cluster>,
    /// For each account's UID, the clusters that hold its tokens, and those tokens' Secrets.
    holders: HashMap<String, Vec<(String, String)>>,
    /// The name of the Secret that is at each revision.
    revisions: HashMap<Revision, String>,
    pub first_uids: HashSet<String>,
}

impl Snapshot {
    pub fn new(reservations: Vec<Reservation>, clusters: Vec<Cluster>) -> Self {
        let reserved = reservations.iter().map(|one| &one.secret().metadata);
        let all = reserved.chain(clusters.iter().map(Cluster::metadata));
        let mut snapshot = Self {
            revisions: all
                .filter_map(|it| Revision::of(it).zip(it.name.clone()))
                .collect(),
            first_uids: clusters
                .iter()
                .filter_map(Cluster::first_uid)
                .map(Into::into)
                .collect(),
            reservations,
            ..Self::default()
        };
        for cluster in clusters {
            if let Some(minted) = cluster.secret().and_then(Minted::of) {
                let holders = snapshot.holders.entry(minted.account_uid).or_default();
                holders.push((cluster.name().to_owned(), minted.secret));
            }
            if cluster.annotation(annotation::TRIAL_FOR).is_some() {
                snapshot.trials.push(cluster);
            } else {
                snapshot
                    .members
                    .insert(cluster.name(), &Identity::of(&cluster));
            }
        }
        snapshot
    }

    /// Knows only these clusters, and of those only their tokens and revisions.
    pub fn of_indexed(reservations: Vec<Reservation>, clusters: &[Arc<IndexedSecret>]) -> Self {
        let mut snapshot = Self::new(reservations, Vec::new());
        for cluster in clusters {
            let revision = cluster.revision.clone();
            (snapshot.revisions).extend(revision.map(|it| (it, cluster.name.clone())));
            if let Some((account, secret)) = cluster.token.clone() {
                let holders = snapshot.holders.entry(account).or_default();
                holders.push((cluster.name.clone(), secret));
            }
        }
        snapshot
    }

    /// The name of the Secret on which a write that is conditional on this revision could still succeed.
    pub fn at(&self, revision: &Revision) -> Option<&str> {
        self.revisions.get(revision).map(String::as_str)
    }

    /// The clusters that hold any token of the account.
    pub fn users_of(&self, account_uid: &str) -> impl Iterator<Item = &str> {
        let holders = self.holders.get(account_uid).into_iter().flatten();
        holders.map(|(cluster, _)| cluster.as_str())
    }

    /// The clusters that hold the token of that Secret.
    pub fn holders_of(&self, account_uid: &str, secret: &str) -> impl Iterator<Item = &str> {
        let holders = self.holders.get(account_uid).into_iter().flatten();
        holders
            .filter(move |(_, held)| held == secret)
            .map(|(cluster, _)| cluster.as_str())
    }
}
