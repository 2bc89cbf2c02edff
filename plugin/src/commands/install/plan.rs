//! The order of an install: the servers with their permissions, `integrations.yaml`, the hooks, and only
//! then the removal of what is no longer wanted, which the old hooks may still be calling.

use std::{pin::pin, time::Duration};

use anyhow::{Result, anyhow, bail};
use fleet_core::keys::{INTEGRATIONS_KEY, SYSTEM_NAMESPACE, WEBHOOK};
use fleet_registry::{DryRun, Registry, deadline::Deadline, namespace};
use fleet_tools::integrations::Integrations;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    install::{
        apply::{self, Change},
        hooks,
        integrations::{
            Entry,
            file::{File, Stored},
            roles,
        },
        manifests, rollout,
    },
    object::Object,
    ui,
};

/// A server that can be reached has answered long before this.
const TIME_BEFORE_ADVICE: Duration = Duration::from_secs(30);
const HOOKS_ARE_OFF: &str = "The hooks are off, so nothing is blocked and nothing is guarded";

pub struct Plan {
    servers: Vec<Value>,
    configurations: Vec<Value>,
    unwanted: Vec<Value>,
    file: File,
    /// The hub's `integrations.yaml` when this was planned.
    stored_file: Stored,
    has_hooks_in_force: bool,
}

impl Plan {
    /// `unwanted` is what earlier installs have made and this one removes.
    pub fn new(
        wanted: Vec<Value>,
        unwanted: Vec<Value>,
        file: File,
        stored_file: Stored,
        has_hooks_in_force: bool,
    ) -> Self {
        let (configurations, servers) = wanted
            .into_iter()
            .partition(manifests::is_webhook_configuration);
        Self {
            servers,
            configurations,
            unwanted,
            file,
            stored_file,
            has_hooks_in_force,
        }
    }

    pub fn integrations(&self) -> &Integrations {
        &self.file.integrations
    }

    pub async fn apply_at_once(
        &self,
        hub: &Registry,
        dry_run: DryRun,
        deadline: Deadline,
    ) -> Result<()> {
        self.put_servers(hub, dry_run, deadline).await?;
        let written = deadline
            .run(put_all(hub, &self.configurations, dry_run))
            .await;
        if !dry_run.is_on() {
            deadline.renewed().run(self.yield_to_uninstall(hub)).await?;
        }
        written?;
        deadline.run(self.remove_unwanted(hub, dry_run)).await
    }

    pub async fn roll_out(&self, hub: &Registry, deadline: Deadline) -> Result<()> {
        let changes = self.put_servers(hub, DryRun::Off, deadline).await?;
        let deployments: Vec<_> = (self.servers.iter().zip(changes))
            .filter(|(manifest, _)| manifest["kind"] == "Deployment")
            .filter_map(|(manifest, change)| Some((manifest["metadata"]["name"].as_str()?, change)))
            .collect();
        let wait = |&(name, change)| {
            rollout::wait(&hub.client, name, change != Change::Unchanged, deadline)
        };

        ui::note("waiting for the webhook");
        let webhook = deployments.iter().find(|(name, _)| *name == WEBHOOK);
        if let Some(webhook) = webhook {
            (wait(webhook).await)
                .map_err(|error| self.failure(&error, &self.after_failed_rollout()))?;
        }
        // A later install may have finished during that wait, and its hooks must stay.
        deadline
            .renewed()
            .run(self.file.ensure_stored(&hub.client))
            .await?;
        let turned_on = self.turn_on_hooks(hub, webhook.is_some(), deadline).await;
        deadline.renewed().run(self.yield_to_uninstall(hub)).await?;
        turned_on?;
        for entry in Entry::all(&self.file.integrations).filter(|it| !it.needs().hooks.is_empty()) {
            hooks::confirm_guard(hub, entry, deadline).await?;
        }
        deadline.run(self.remove_unwanted(hub, DryRun::Off)).await?;
        for deployment in &deployments {
            wait(deployment).await?;
        }
        Ok(())
    }

    /// The file comes last: the webhook refuses detaches while it cannot read what the file names.
    async fn put_servers(
        &self,
        hub: &Registry,
        dry_run: DryRun,
        deadline: Deadline,
    ) -> Result<Vec<Change>> {
        let written = async {
            namespace::ensure_on_hub(&hub.client, hub.namespace(), dry_run).await?;
            put_all(hub, &self.servers, dry_run).await
        };
        let changes = deadline.run(written).await?;
        if !self.stored_file.is(&self.file) {
            if !dry_run.is_on() {
                // Another install may have removed the new roles, which its own file does not need.
                tokio::select! {
                    granted = roles::wait_until_granted(&hub.client, &self.file.integrations, deadline) => granted?,
                    lost = self.file.overtaken(&hub.client, &self.stored_file) => return Err(lost),
                }
            }
            let stored = self.file.store(&hub.client, &self.stored_file, dry_run);
            deadline.run(stored).await?;
            Change::Configured.report(INTEGRATIONS_KEY, dry_run);
        }
        Ok(changes)
    }

    /// Takes the hooks back if their server has gone. `uninstall` deletes the hooks once more after
    /// the server, and this looks for the server after writing them, so one of the two sees the other.
    async fn yield_to_uninstall(&self, hub: &Registry) -> Result<()> {
        let is_the_webhooks = |manifest: &&Value| manifest["metadata"]["name"] == WEBHOOK;
        for manifest in self.servers.iter().filter(is_the_webhooks) {
            let object = Object::new(&hub.client, manifest)?;
            if object.get().await?.is_none() {
                apply::remove(&hub.client, &self.configurations, DryRun::Off).await?;
                bail!(
                    "{object} was deleted meanwhile, as by an uninstall; run the one that you meant again. {HOOKS_ARE_OFF}"
                );
            }
        }
        Ok(())
    }

    async fn remove_unwanted(&self, hub: &Registry, dry_run: DryRun) -> Result<()> {
        if !dry_run.is_on() {
            self.file.ensure_stored(&hub.client).await?;
        }
        apply::remove(&hub.client, &self.unwanted, dry_run).await
    }

    async fn turn_on_hooks(
        &self,
        hub: &Registry,
        has_pods: bool,
        deadline: Deadline,
    ) -> Result<()> {
        let advice = if has_pods {
            "if the API server cannot reach the webhook's Pods, try --port 10250 (behind a firewall, as on private GKE) or --host-network (on an overlay network, as on EKS with another CNI)"
        } else {
            "check that the server runs, and that the API server can reach --url"
        };
        let mut turning_on = pin!(hooks::turn_on(hub, &self.configurations, deadline));
        let outcome = match timeout(TIME_BEFORE_ADVICE, &mut turning_on).await {
            Ok(outcome) => outcome,
            Err(_) => {
                ui::warn(format_args!("no answer yet; {advice}"));
                turning_on.await
            }
        };
        outcome.map_err(|error| self.failure(&error.context("the webhook does not answer"), advice))
    }

    fn after_failed_rollout(&self) -> String {
        if self.has_hooks_in_force {
            format!("`kubectl -n {SYSTEM_NAMESPACE} rollout undo deployment/{WEBHOOK}` goes back")
        } else {
            "mend that, and install again".to_owned()
        }
    }

    /// The cause, the next step, and the state that the hub is left in.
    fn failure(&self, error: &anyhow::Error, advice: &str) -> anyhow::Error {
        let state = if self.has_hooks_in_force {
            "The hooks stay on, so clusters can change only while a server answers; `kubectl fleet uninstall` frees the hub"
        } else {
            HOOKS_ARE_OFF
        };
        anyhow!("{}; {advice}. {state}", ui::describe(error))
    }
}

async fn put_all(hub: &Registry, manifests: &[Value], dry_run: DryRun) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for manifest in manifests {
        let change = apply::put(&hub.client, manifest, dry_run).await?;
        change.report(Object::new(&hub.client, manifest)?, dry_run);
        changes.push(change);
    }
    Ok(changes)
}
