//! Makes one attempt at a rotation or a cleanup, and reports the result in a Kubernetes Event.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_client::explain;
use fleet_registry::rotate::{self, EarlierToken, TokenInfo};
use fleet_registry::{DryRun, Error, Registry, TokenIndex};
use fleet_tools::Cluster;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::capi;
use crate::hub::{Hub, event_subject_of};
use crate::runtime::Key;

/// The `action` field of this controller's Events.
const EVENT_ACTION: &str = "Rotate";

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Replaces the cluster's token with a new one, and then revokes the earlier token.
    Rotation,
    /// Revokes an earlier token that an interrupted rotation has left valid.
    Cleanup,
}

pub enum Outcome {
    Succeeded,
    /// The work was not needed, or the controller must leave this token alone.
    Skipped,
    /// The token could not be replaced, or the earlier token could not be revoked.
    Failed,
}

pub struct Rotator {
    pub hub: Arc<Hub>,
    pub token_index: Arc<TokenIndex>,
    pub rotate_after: Duration,
    pub finished_rotations: Counter,
}

impl Rotator {
    /// Work that was tried and failed gives `Ok(Outcome::Failed)`. An `Err` means that no work was
    /// tried, because the hub or the member could not be read.
    pub async fn attempt(&self, cluster_name: &str, work: Work) -> Result<Outcome> {
        let started = Instant::now();
        let mut registry = self.hub.registry();
        registry.token_index = Arc::clone(&self.token_index);
        // The cluster is read again, because it may have changed while the task waited.
        let Some((cluster, token)) = read_cluster_and_token(&registry, cluster_name).await? else {
            return Ok(Outcome::Skipped);
        };
        let is_due_for_rotation = token.time_left(self.rotate_after).is_zero();
        let work = match work {
            // Someone else has rotated the token meanwhile, so only a cleanup is left to do.
            Work::Rotation if !is_due_for_rotation => Work::Cleanup,
            unchanged => unchanged,
        };

        if let Some(reason) = reason_to_skip(&registry, &cluster, &token).await? {
            if work == Work::Rotation {
                let note = format!("its token is old, but {reason}");
                self.publish_warning(&cluster, "NotRotated", &note).await;
            }
            return Ok(Outcome::Skipped);
        }

        let (result, success_note) = match work {
            Work::Rotation => (
                self.rotate(&registry, &cluster).await,
                format!("replaced its token {}", token.name),
            ),
            Work::Cleanup => match self.find_earlier_token(&registry, &cluster).await? {
                None => return Ok(Outcome::Skipped),
                Some(earlier) => (
                    (earlier.revoke().await).context("its earlier token is not revoked"),
                    format!("finished the rotation to its token {}", token.name),
                ),
            },
        };
        self.hub
            .context
            .record_reconcile(result.is_ok(), started.elapsed());
        if let Err(error) = result {
            let note = format!(
                "it failed, and will be tried again: {}",
                explain(error.as_ref())
            );
            self.publish_warning(&cluster, "RotationFailed", &note)
                .await;
            return Ok(Outcome::Failed);
        }
        // A cleanup is counted too, because it finishes an interrupted rotation.
        self.finished_rotations.inc();
        let (events, subject) = (&self.hub.context.events, event_subject_of(&cluster));
        events
            .normal(&subject, EVENT_ACTION, "Rotated", &success_note)
            .await;
        Ok(Outcome::Succeeded)
    }

    /// Makes the Event recorder forget a cluster. The recorder keeps past Events to avoid duplicates.
    pub fn forget_events_of(&self, cluster_name: String) {
        let policy = self.hub.policy.current();
        let key = Key::namespaced(policy.namespace(), cluster_name);
        self.hub.context.events.forget(&key);
    }

    async fn publish_warning(&self, cluster: &Cluster, reason: &str, note: &str) {
        let (events, subject) = (&self.hub.context.events, event_subject_of(cluster));
        events.warning(&subject, EVENT_ACTION, reason, note).await;
    }

    /// Replaces the token. It signs in to the member with the stored token, and if the member
    /// refuses that, with the administrator's login that Cluster API keeps for the member.
    async fn rotate(&self, registry: &Registry, cluster: &Cluster) -> Result<()> {
        let result = Box::pin(rotate::rotate(registry, cluster, None, DryRun::Off)).await;
        if let Err(Error::StoredCredentialRefused(_)) = result
            && let Some(admin) = capi::admin_of(&self.hub, cluster).await?
        {
            Box::pin(rotate::rotate(registry, cluster, Some(&admin), DryRun::Off)).await?;
            return Ok(());
        }
        Ok(result?)
    }

    /// Looks for an earlier token that is still valid. It tries the same logins as [`Self::rotate`].
    async fn find_earlier_token<'a>(
        &self,
        registry: &'a Registry,
        cluster: &'a Cluster,
    ) -> Result<Option<EarlierToken<'a>>> {
        let result = rotate::find_earlier_token(registry, cluster, None).await;
        if let Err(Error::StoredCredentialRefused(refusal)) = &result {
            if let Some(admin) = capi::admin_of(&self.hub, cluster).await? {
                return Ok(rotate::find_earlier_token(registry, cluster, Some(&admin)).await?);
            }
            if refusal.has_code(403) {
                // The hub's token for this member lacks the permission to manage tokens. So this
                // controller cannot have started a rotation there, and has nothing to clean up.
                return Ok(None);
            }
        }
        Ok(result?)
    }
}

/// `None` if the cluster has gone, or has no minted token.
async fn read_cluster_and_token(
    registry: &Registry,
    cluster_name: &str,
) -> Result<Option<(Cluster, TokenInfo)>> {
    let cluster = match registry
        .deadline()
        .run(registry.cluster(cluster_name))
        .await
    {
        Err(Error::NoSuchCluster { .. }) => return Ok(None),
        other => other?,
    };
    let Cluster::Secret(secret) = &cluster else {
        return Ok(None);
    };
    Ok(TokenInfo::of(secret).map(|token| (cluster, token)))
}

/// Explains why the controller must leave this token alone, if there is a reason.
async fn reason_to_skip(
    registry: &Registry,
    cluster: &Cluster,
    token: &TokenInfo,
) -> Result<Option<String>> {
    let name = cluster.name();
    Ok(if let Some(writer) = &token.other_writer {
        Some(format!(
            "{writer} writes this Secret, and would put the revoked token back; renew the token through {writer}"
        ))
    } else if !rotate::was_minted_for_this_hub(registry, cluster).await? {
        Some(format!(
            "it was not minted under this hub's id; if the cluster comes from another hub's backup, run `kubectl fleet rotate {name}`, and otherwise detach the cluster and join it again"
        ))
    } else {
        None
    })
}
