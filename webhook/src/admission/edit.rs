//! Admission of an edit to a cluster, by what it will do to the cluster's workloads and copies.

use fleet_core::keys::data::ENDPOINT;
use fleet_core::rules;
use fleet_tools::kubevela::Displaced;
use fleet_tools::rules::{ClusterEdit, EditedSecret, require_application_sets_acknowledged};
use fleet_tools::usage::UsageUnknown;
use jiff::Timestamp;

use super::denial::Denial;
use super::guard::Guard;
use super::response::Response;

impl Guard {
    pub async fn edit(&self, edit: ClusterEdit<'_>, response: &mut Response) -> Result<(), Denial> {
        let ClusterEdit { before, after } = edit;
        if before.labels == after.labels && before.value(ENDPOINT) == after.value(ENDPOINT) {
            return Ok(());
        }
        let subject = format!("cluster \"{}\"", after.name);
        let unknown = |reason: UsageUnknown| Denial::effect_unknown(&subject, &reason);
        let lost = fleet_tools::kubevela::lost_labels(before.labels, after.labels);
        if !lost.is_empty() {
            let usage = Box::pin(self.index.current_usage()).await;
            let displaced = usage.and_then(|usage| Displaced::find(after.name, &lost, &*usage));
            let displaced = displaced.map_err(unknown)?;
            displaced.require_acknowledged(after.name, before.annotations, after.annotations)?;
        }

        let integrations = self
            .policy
            .integrations()
            .map_err(|it| unknown(it.into()))?;
        if !edit.reaches_copies(&integrations) {
            return Ok(());
        }
        let (usage, sets) = Box::pin(self.index.current_usage_and_sets())
            .await
            .map_err(unknown)?;
        let consequences = edit
            .consequences(&integrations, &*usage, &sets)
            .map_err(unknown)?;
        if let Err(refusal) = consequences.require_cluster_unused(after.name) {
            if !rules::is_forced(after.annotations, Timestamp::now()) {
                return Err(refusal.into());
            }
            response.forced = Some(format!("edited {} without the in-use rule", after.name));
        }
        let deleted = &consequences.harm.deleted;
        let (old, new) = (before.annotations, after.annotations);
        Ok(require_application_sets_acknowledged(
            &subject,
            EditedSecret::Cluster(after.name),
            deleted,
            old,
            new,
        )?)
    }
}
