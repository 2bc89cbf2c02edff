//! What the `health` controller says of the members.

use anyhow::Result;
use fleet_registry::Registry;
use fleet_tools::Cluster;

use super::report::Report;
use crate::health::Verdicts;

const STALE_NOTE: &str = "no health controller keeps the members' health up to date, so it is left out; unless you removed that controller, read the log of fleet-controllers. `kubectl fleet probe` asks the members now";
const UNPROBED_NOTE: &str = "whether the members answer was not checked, since no health controller has judged them; `kubectl fleet probe` asks them now";

pub async fn members(hub: &Registry, objects: &[Cluster], report: &mut Report) -> Result<()> {
    // A ManagedCluster's verdict only repeats its condition, which has a check of its own.
    let is_secret = |one: &&Cluster| one.secret().is_some_and(|secret| secret.is_cluster());
    let members = Vec::from_iter(objects.iter().filter(is_secret));
    let verdicts = Verdicts::check(hub, members.iter().map(|it| it.health())).await?;
    if !members.is_empty() && !verdicts.are_current {
        report.lacks_health = true;
        let is_stale = members.iter().any(|it| it.health().is_some());
        report
            .notes
            .push(if is_stale { STALE_NOTE } else { UNPROBED_NOTE });
        return Ok(());
    }
    for member in members {
        let name = member.name();
        if let Some(verdict) = member.health().filter(|it| *it != Cluster::HEALTHY) {
            report.find("health", name, format_args!("the hub's probes fail with {verdict}; its Events say more, and `kubectl fleet probe {name}` tries it from here"));
        }
    }
    Ok(())
}
