//! How a cluster's copies stand, in words.

use std::time::Duration;

use anyhow::Result;
use fleet_core::keys::label::COPY_OF;
use fleet_registry::{
    Registry,
    copies::{Lag, State},
};
use fleet_tools::{Cluster, copies::Clusters};
use jiff::Timestamp;

pub fn words(state: &State) -> String {
    match state {
        State::InStep => "in step".to_owned(),
        State::Behind(lag @ Lag::Token, _) => format!("behind: {lag}"),
        State::Behind(lag, Some(since)) => {
            let seconds = Timestamp::now().duration_since(*since).as_secs();
            let age =
                humantime::format_duration(Duration::from_secs(seconds.max(0).unsigned_abs()));
            format!("behind the cluster's change of {age} ago: {lag}")
        }
        State::Behind(lag, None) => format!("behind the cluster's detach or rename: {lag}"),
        State::Blocked(obstacle) => format!("cannot be published: {obstacle}"),
        State::Abandoned => {
            "no publish entry of this registry keeps it in step; add one, or delete the copy".into()
        }
        State::AbandonedImport { has_cluster: true } => format!(
            "no publish entry of this registry keeps it in step; add one, or remove its label {COPY_OF} to give it back to Argo CD"
        ),
        State::AbandonedImport { has_cluster: false } => format!(
            "it was imported, and this registry has its cluster under that name no longer; remove its label {COPY_OF} to give it back to Argo CD"
        ),
    }
}

/// A line for each copy that `cluster` has or should have.
pub async fn describe(hub: &Registry, cluster: &Cluster) -> Vec<String> {
    if let Some(broken) = &hub.settings.broken_integrations {
        return vec![format!("unknown: {broken}")];
    }
    let lines = async {
        let clusters = Clusters::new(hub.namespace(), [cluster.clone()]);
        let snapshot = hub.copies_of(&clusters).await?;
        let statuses = snapshot.of(&clusters, cluster.name()).into_iter();
        let known = statuses.map(|it| format!("{}: {}", it.place(), words(&it.state)));
        let unknown = snapshot.unreadable.iter().map(|entry| {
            let (kind, namespace) = (entry.kind, &entry.namespace);
            format!("{kind} {namespace}: unknown, since you may not list its Secrets")
        });
        Result::<_>::Ok(known.chain(unknown).collect())
    };
    let lines = hub.deadline().run(lines).await;
    lines.unwrap_or_else(|error| vec![format!("unknown: {error}")])
}
