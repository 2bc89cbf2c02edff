//! One write of a copy, and the reads that must come before it.
//!
//! The watches are enough for a create, which harms nothing and fails if the copy exists. An update
//! or a delete is conditional on the copy's version, and follows a consistent read of the cluster.
//! So a copy never goes back to an earlier token, whichever watch lags and whoever thinks it leads.

use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_client::{found, has_code};
use fleet_core::keys::annotation::FORCE_DETACH_UNTIL;
use fleet_tools::integrations::Publish;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use tokio::time::timeout;

use super::fleet::{PublishContext, Seen};
use super::hook::Hook;
use crate::runtime::post_params;

/// Longer than the webhook may take over a delete.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

pub struct Write {
    pub verb: Verb,
    /// As it is to be stored, or as it is to be deleted.
    pub copy: Box<Secret>,
    /// Whether it deletes the copy or changes its labels, which the webhook must be there to judge.
    pub needs_hook: bool,
    /// What is stored in its place if an update is refused.
    pub fallback: Option<Box<Secret>>,
    /// The cluster, and after a rename its new name too.
    pub grounds: Vec<Seen>,
    /// The force annotation that the cluster was detached with. A delete first puts it on the copy.
    pub forced_until: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Done,
    /// The plan was made from a watch that lagged, and nothing was written.
    Stale,
}

impl Write {
    pub async fn send(
        &self,
        fleet: &PublishContext,
        entry: &Publish,
        hook: &Hook,
    ) -> Result<Written> {
        let verb = match self.verb {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Delete => "delete",
        };
        let written = timeout(TIMEOUT, self.try_send(fleet, entry, hook)).await;
        let written = written.context("the API server did not answer").flatten();
        written.with_context(|| format!("cannot {verb} Secret {}", self.copy.name_any()))
    }

    async fn try_send(
        &self,
        fleet: &PublishContext,
        entry: &Publish,
        hook: &Hook,
    ) -> Result<Written> {
        for seen in self.grounds.iter().filter(|_| self.verb != Verb::Create) {
            // Read the policy after the cluster: the cluster may be missing only because the
            // registry has moved to another namespace.
            if !fleet
                .is_still(seen)
                .await
                .context("cannot read its cluster")?
                || (self.verb == Verb::Delete && !fleet.is_in_force(entry, seen).await?)
            {
                return Ok(Written::Stale);
            }
        }
        let secrets = Api::<Secret>::namespaced(fleet.hub.context.client.clone(), &entry.namespace);
        let (copy, name) = (&*self.copy, self.copy.name_any());
        let send = async {
            if self.needs_hook {
                hook.require(fleet, &secrets, &name).await?;
            }
            let is_written = match self.verb {
                Verb::Create => secrets.create(&post_params(), copy).await.map(|_| true),
                Verb::Update => {
                    found(secrets.replace(&name, &post_params(), copy).await).map(|it| it.is_some())
                }
                Verb::Delete => self.delete(&secrets).await,
            };
            match is_written {
                Err(error) if has_code(&error, 409) => Ok(false),
                other => anyhow::Ok(other?),
            }
        };
        match send.await {
            Ok(true) => Ok(Written::Done),
            Ok(false) => Ok(Written::Stale),
            Err(error) => {
                if let Some(fallback) = &self.fallback {
                    // The first failure is the one to report, and the retry comes here again.
                    let _ = secrets.replace(&name, &post_params(), fallback).await;
                }
                Err(error)
            }
        }
    }

    /// Says whether the copy was still there.
    async fn delete(&self, secrets: &Api<Secret>) -> kube::Result<bool> {
        let (mut copy, name) = (Secret::clone(&self.copy), self.copy.name_any());
        if let Some(until) = &self.forced_until {
            // No label changes, so the webhook is not asked.
            (copy.annotations_mut()).insert(FORCE_DETACH_UNTIL.into(), until.clone());
            match found(secrets.replace(&name, &post_params(), &copy).await)? {
                Some(stored) => copy = stored,
                None => return Ok(false),
            }
        }
        let unchanged = fleet_client::unchanged(&copy.metadata);
        Ok(found(secrets.delete(&name, &unchanged).await)?.is_some())
    }
}
