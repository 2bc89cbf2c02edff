//! Rotations that stored a new token and did not revoke the earlier one. Only the member knows.

use std::time::Duration;

use fleet_core::minted::Minted;
use fleet_registry::{Error, Registry, deadline::Deadline, rotate};
use fleet_tools::Cluster;
use futures::{StreamExt, stream};

use super::report::Report;

const ASKED_AT_ONCE: usize = 64;
/// A member that does not answer must not hold up the other checks.
const PATIENCE: Duration = Duration::from_secs(5);
const UNASKED_NOTE: &str = "some members did not answer from here, or their stored token may not list tokens, so an earlier token that a rotation left valid there would not be found";

pub async fn all(hub: &Registry, objects: &[Cluster], report: &mut Report) {
    let overall = Deadline::after(hub.options.timeout / 2);
    let ask = |cluster| async move {
        let limit = overall.left().min(PATIENCE);
        if limit.is_zero() {
            return (cluster, None);
        }
        let answer = Deadline::after(limit).run(unrevoked(hub, cluster)).await;
        (cluster, answer.ok())
    };
    let minted = objects.iter();
    let minted = minted.filter(|it| it.secret().and_then(Minted::of).is_some());
    let answers = stream::iter(minted)
        .map(ask)
        .buffer_unordered(ASKED_AT_ONCE);
    let mut answers: Vec<(&Cluster, _)> = answers.collect().await;
    answers.sort_by_key(|(cluster, _)| cluster.name());
    if answers.iter().any(|(_, answer)| answer.is_none()) {
        report.notes.push(UNASKED_NOTE);
    }
    for (cluster, answer) in answers {
        let name = cluster.name();
        if answer == Some(true) {
            report.find("token", name, format_args!("a rotation has not revoked its earlier token, which still works; run `kubectl fleet rotate {name}`"));
        }
    }
}

async fn unrevoked(hub: &Registry, cluster: &Cluster) -> Result<bool, Error> {
    match rotate::find_earlier_token(hub, cluster, None).await? {
        Some(earlier) => earlier.is_spare().await,
        None => Ok(false),
    }
}
