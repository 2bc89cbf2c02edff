//! Waiting for the webhook to guard an entry's copies.
//!
//! An install stores a new entry before its hook, and the namespace may hold copies from an earlier
//! entry. Until the hook is in force, nothing would stop the controller from deleting one that is in
//! use, or from taking it out of a selector.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use fleet_client::has_code;
use fleet_core::keys::annotation::FORCE_DETACH_UNTIL;
use fleet_core::policy::Mode;
use fleet_registry::{DryRun, Hooks};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::Patch;
use serde_json::json;

use super::fleet::PublishContext;

/// The hook for one entry's namespace.
#[derive(Default)]
pub struct Hook {
    has_refused: AtomicBool,
}

impl Hook {
    /// Fails if the hub has an enforcing webhook that would not be asked about `copy`.
    pub async fn require(
        &self,
        fleet: &PublishContext,
        secrets: &Api<Secret>,
        copy: &str,
    ) -> Result<()> {
        if self.has_refused.load(Ordering::Relaxed)
            || fleet.hub.policy.current().mode == Mode::Warn
            || !Hooks::read(&fleet.hub.context.client)
                .await?
                .are_installed()
        {
            return Ok(());
        }
        // The label has the API server ask the hook, which refuses an override that is no time.
        let forbidden = Patch::Merge(json!({"metadata": {
            "labels": {"kubectl-fleet.dev/hook-check": "true"},
            "annotations": {FORCE_DETACH_UNTIL: "never"},
        }}));
        match secrets
            .patch(copy, &DryRun::Server.patch(), &forbidden)
            .await
        {
            Ok(_) => bail!(
                "the webhook does not guard this namespace's copies yet, which `kubectl fleet install` sets up"
            ),
            Err(error) if has_code(&error, 403) => self.has_refused.store(true, Ordering::Relaxed),
            Err(error) if has_code(&error, 404) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
