//! Admission of the Secrets that other tools read: Argo CD's own clusters, and our copies.

use fleet_client::query;
use fleet_core::json::Node;
use fleet_core::keys::label::COPY_OF;
use fleet_core::name::is_dns_label;
use fleet_tools::Tool;
use fleet_tools::argocd::ArgoCluster;
use fleet_tools::rules::{Evidence, SecretWrite, Verdict};
use fleet_tools::usage::UsageUnknown;
use jiff::Timestamp;
use serde::Deserialize;

use super::denial::Denial;
use super::guard::{Guard, within_time};
use super::response::Response;
use super::review::{Change, UserInfo};
use super::secret::Secret;
use super::validate::Validate;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct ToolSecret(Secret);

impl Validate<ToolSecret> for Guard {
    async fn validate(
        &self,
        change: &Change<ToolSecret>,
        requester: &UserInfo<'_>,
        response: &mut Response,
    ) -> Result<(), Denial> {
        let (old, new, ToolSecret(secret)) = match change {
            Change::Delete(old) => (Some(&old.0), None, old),
            Change::Write { old, new } => (old.as_ref().map(|old| &old.0), Some(&new.0), new),
        };
        // The name goes into a URL, and anything in the hub's network can send a review.
        let namespace = secret
            .metadata
            .namespace
            .as_deref()
            .filter(|it| is_dns_label(it));
        let namespace = namespace
            .ok_or_else(|| Denial::bad_review("the review's Secret has no legal namespace"))?;
        if let Some(new) = new {
            // An override set before admission saw the Secret was never authorised.
            let seen = old.filter(|old| {
                old.view().label(COPY_OF).is_some()
                    || ArgoCluster::of(namespace, old.view()).is_some()
            });
            let seen = seen.map(|old| &old.metadata);
            self.authorize_override(seen, &new.metadata, requester, response)
                .await?;
        }
        if old.is_some_and(|old| old.metadata.is_terminating()) {
            return Ok(());
        }
        let integrations = self.policy.integrations().unwrap_or_default();
        let (old, secret) = (old.map(Secret::typed), secret.typed());
        let write = SecretWrite {
            old: old.as_ref(),
            secret: &secret,
            is_delete: new.is_none(),
            namespace,
            is_guarded: integrations.guards(Tool::ArgoCd, namespace),
            is_by_controller: requester.is_controllers(),
            now: Timestamp::now(),
        };
        match self.judge(&write, response).await {
            // A tool's controllers go with its namespace, so the Secret's users might never go.
            Err(_) if self.is_terminating(namespace).await => Ok(()),
            judged => judged,
        }
    }
}

impl Guard {
    /// Fetches what the verdict asks for, until there is one.
    async fn judge(&self, write: &SecretWrite<'_>, response: &mut Response) -> Result<(), Denial> {
        let unknown = |reason: UsageUnknown| Denial::effect_unknown(&write.subject(), &reason);
        let (mut sets, mut usage) = (None, None);
        loop {
            let verdict = write.judge(&Evidence {
                cached: &self.index.cache(),
                application_sets: sets.as_deref(),
                fresh_usage: usage.as_deref(),
            });
            match verdict.map_err(unknown)? {
                Verdict::NeedsSets => {
                    sets = Some(self.index.current_sets().await.map_err(unknown)?)
                }
                Verdict::NeedsUsage => {
                    usage = Some(self.index.current_usage().await.map_err(unknown)?)
                }
                Verdict::Refuse(refusal) => return Err(refusal.into()),
                Verdict::Forced(what) => {
                    response.forced = Some(what);
                    return Ok(());
                }
                Verdict::Allow if write.deletes_an_argocd_copy() => {
                    return self.require_recorded(write.secret, &write.subject()).await;
                }
                Verdict::Allow => return Ok(()),
            }
        }
    }

    async fn is_terminating(&self, namespace: &str) -> bool {
        let path = format!("/api/v1/namespaces/{namespace}");
        let is_deleted = |it: Node<'_>| it.get("metadata").get("deletionTimestamp").exists();
        within_time(query::get(&self.client, &path, is_deleted)).await == Ok(Some(true))
    }
}
