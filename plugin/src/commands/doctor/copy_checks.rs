//! Checks of the copies that Argo CD and Flux read.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use fleet_registry::{
    Error, Registry,
    copies::{Lag, State, Status, strays},
};
use fleet_tools::{Cluster, copies::Clusters};
use kube::ResourceExt;
use tokio::time::sleep;

use super::report::{CopyRow, Report};
use crate::{copies::words, install::permissions::Permission};

/// A change reaches its copy within this. One that was on its way is no finding.
const USUAL_LAG: Duration = Duration::from_secs(1);

pub async fn all(hub: &Registry, objects: &[Cluster], report: &mut Report) -> Result<()> {
    // That is a finding of its own, and the controller goes by a file that cannot be read here.
    if hub.settings.broken_integrations.is_some() {
        return Ok(());
    }
    let mut statuses = look(hub, report).await?;
    if (statuses.iter()).any(|it| matches!(it.state, State::Behind(..))) {
        sleep(USUAL_LAG).await;
        statuses = look(hub, report).await?;
    }
    recorded_strays(hub, objects, &statuses, report).await?;
    for status in statuses {
        let (place, state) = (status.place(), words(&status.state));
        let advice = match status.state {
            State::InStep => None,
            State::Behind(Lag::Unwanted | Lag::Predecessors, _) => {
                Some("; it stays while it is in use, or while the publish controller is down")
            }
            State::Behind(..) => Some("; check the publish controller's log and Events"),
            State::Blocked(_) | State::Abandoned | State::AbandonedImport { .. } => Some(""),
        };
        if let Some(advice) = advice {
            let message = format_args!("{place}: {state}{advice}");
            report.find("copy", &status.cluster, message);
        }
        report.copies.push(CopyRow {
            in_step: advice.is_none(),
            cluster: status.cluster,
            kind: status.kind,
            namespace: status.namespace,
            secret: status.secret,
            state,
        });
    }
    Ok(())
}

/// The copies that a removed entry has left, for a user who may not list Secrets everywhere.
async fn recorded_strays(
    hub: &Registry,
    clusters: &[Cluster],
    statuses: &[Status],
    report: &mut Report,
) -> Result<()> {
    let seen = statuses
        .iter()
        .filter_map(|it| Some((it.namespace.clone(), it.secret.clone()?)));
    let seen: HashSet<_> = seen.collect();
    let known: HashSet<_> = (statuses.iter())
        .map(|it| (&*it.cluster, it.kind, &*it.namespace))
        .collect();
    for cluster in clusters {
        let name = cluster.name();
        let places = strays::recorded(hub, cluster).unwrap_or_else(|damage| {
            report.find("copy", name, damage);
            Vec::new()
        });
        for (kind, namespace) in places {
            if known.contains(&(name, kind, &namespace)) {
                continue;
            }
            let mut found = match strays::find(hub, cluster, kind, &namespace).await {
                Err(unseen @ Error::CopyUnseen { .. }) => {
                    report.find("copy", name, unseen);
                    continue;
                }
                found => found?,
            };
            if found.is_empty() && cluster.token_created().is_some() {
                report.find("copy", name, format_args!("its copy for {kind} in {namespace} has gone, which the controllers may not see, so they revoke none of its tokens; run `kubectl fleet rotate {name}`"));
            }
            found.retain(|copy| !seen.contains(&(namespace.clone(), copy.name_any())));
            for copy in found {
                let (secret, state) = (copy.name_any(), words(&State::Abandoned));
                report.find(
                    "copy",
                    name,
                    format_args!("{kind} {namespace}/{secret}: {state}"),
                );
            }
        }
    }
    Ok(())
}

async fn look(hub: &Registry, report: &mut Report) -> Result<Vec<Status>> {
    let snapshot = hub.copies().await?;
    for entry in &snapshot.unreadable {
        let permission = Permission::to("list", "secrets").within(&entry.namespace);
        report.skip("copy", permission);
    }
    if snapshot.is_empty() {
        return Ok(Vec::new());
    }
    let clusters = Clusters::new(hub.namespace(), hub.clusters(None).await?);
    Ok(snapshot.all(&clusters))
}

/// A line for each namespace that is published to.
pub fn summary(copies: &[CopyRow]) -> Vec<String> {
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for copy in copies {
        let (in_step, all) = counts.entry((copy.kind, &copy.namespace)).or_default();
        *in_step += usize::from(copy.in_step);
        *all += 1;
    }
    let line = |((kind, namespace), (in_step, all))| {
        format!("copies for {kind} in {namespace}: {in_step} of {all} in step")
    };
    counts.into_iter().map(line).collect()
}
