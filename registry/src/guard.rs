//! The in-use rule: left to the webhook where that enforces it, and judged here everywhere else.

use fleet_core::{
    keys::annotation,
    policy::Mode,
    rules::{self, Disruption},
};
use fleet_tools::Cluster;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{dry_run::DryRun, error::Result, progress::Notice, registry::Registry};

/// Half the allowed five minutes, so that the clocks may differ either way.
const FORCE_WINDOW: SignedDuration = SignedDuration::from_secs(150);

/// Whether the webhook is set up to refuse for this registry. It fails closed, so it need not be up.
pub async fn webhook_enforces(registry: &Registry) -> Result<bool> {
    let settings = &registry.settings;
    // Under a broken policy the webhook keeps a mode that we cannot see.
    let may_enforce = settings.broken_policy.is_none() && settings.policy.mode == Mode::Enforce;
    Ok(may_enforce && registry.hooks().await?.fail_closed_in(registry.namespace()))
}

/// Call before deleting or replacing a cluster, with or without a webhook.
pub fn refuse_if_protected(cluster: &Cluster) -> Result<()> {
    let annotations = cluster.metadata().annotations.as_ref();
    match annotations.filter(|_| !cluster.is_terminating()) {
        Some(annotations) => Ok(rules::require_unprotected(cluster.name(), annotations)?),
        None => Ok(()),
    }
}

/// Call before deleting a cluster: refuses if it is in use and no webhook would.
pub async fn refuse_if_in_use(registry: &Registry, name: &str, dry_run: DryRun) -> Result<()> {
    let webhook_enforces = webhook_enforces(registry).await?;
    if webhook_enforces && dry_run != DryRun::Client {
        return Ok(());
    }
    match registry.uses_of(name).await {
        Ok(uses) => fleet_tools::rules::require_cluster_unused(name, Disruption::Delete, &uses)?,
        Err(_) if webhook_enforces => registry.report(name, Notice::UsageUnchecked),
        Err(unknown) => Err(rules::usage_unknown(name, &unknown))?,
    }
    Ok(())
}

/// Has the webhook, if there is one, let the cluster go for the next minutes. `cluster` is brought
/// up to date.
pub async fn lift_in_use_rule(
    registry: &Registry,
    cluster: &mut Cluster,
    dry_run: DryRun,
) -> Result<()> {
    if !registry.hooks().await?.are_installed() {
        return Ok(());
    }
    let changes = json!({"annotations": {annotation::FORCE_DETACH_UNTIL: force_until()}});
    registry.patch(cluster, changes, dry_run).await
}

/// The value of the annotation that lifts the in-use rule from now on.
pub(crate) fn force_until() -> String {
    let until = Timestamp::now().saturating_add(FORCE_WINDOW);
    format!("{:.0}", until.unwrap_or(Timestamp::MAX))
}
