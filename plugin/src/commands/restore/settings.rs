//! Restoring the policy and the integrations. The policy comes before the clusters, which it judges.
//! The integrations come after them, so that a webhook that does not start holds up no cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use fleet_core::{
    Policy,
    keys::{POLICY_KEY, label::MANAGED_BY},
    rules::Refusal,
};
use fleet_registry::{DryRun, Hooks, backup::Backup};
use fleet_tools::integrations::{ConfigSection, Integrations};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    commands::install::{InstallFlags, preflight},
    flags::DryRunFlag,
    hub::Hub,
    install::{
        apply::{self, Change},
        installed,
        integrations::{
            Entry,
            file::{self, File, Stored},
            merge,
        },
        manifests,
    },
    object::Object,
    ui,
};

pub struct Plan<'a> {
    backup: &'a Backup,
    dry_run: DryRun,
    /// The saved policy, if it is to be written.
    policy: Option<Policy>,
    /// The hub's policy as it was read.
    stored: Option<ConfigMap>,
    integrations: Integrations,
    /// The hub's own entries, with the saved ones that it lacks.
    merged: Integrations,
    /// What is left as the hub has it, and why.
    differences: Vec<String>,
}

impl<'a> Plan<'a> {
    pub async fn new(hub: &Hub<'_>, backup: &'a Backup, dry_run: DryRun) -> Result<Self> {
        let mut plan = Self {
            backup,
            dry_run,
            policy: None,
            stored: None,
            integrations: Integrations::default(),
            merged: hub.settings.integrations.clone(),
            differences: Vec::new(),
        };
        let Some(text) = &backup.policy else {
            return Ok(plan);
        };
        ensure!(
            hub.namespace() == backup.registry_namespace,
            "the backup has its clusters in {}, and this hub in {}, so nothing was changed; name the clusters to restore them without the policy",
            backup.registry_namespace,
            hub.namespace()
        );
        plan.stored = file::read_config_map(&hub.client).await?;
        match Policy::parse(text) {
            Err(_) => plan
                .differences
                .push("the saved policy is broken".to_owned()),
            Ok(saved)
                if plan.stored.is_some()
                    && hub.settings.broken_policy.is_none()
                    && is_alike(&saved, &hub.settings.policy) => {}
            Ok(saved) if plan.may_replace_policy(hub).await? => plan.policy = Some(saved),
            Ok(_) => plan
                .differences
                .push("the hub has another policy".to_owned()),
        }
        match Integrations::parse(&backup.integrations) {
            Err(broken) => plan.differences.push(format!("the saved {broken}")),
            Ok(saved) => plan.integrations = saved,
        }
        for saved in &plan.integrations.publish {
            let (kind, namespace) = (saved.kind, &saved.namespace);
            let existing = hub.settings.integrations.publishing(kind, namespace);
            if let Some(existing) = existing.filter(|it| {
                !dry_run.is_on() && (it.access(), &it.selector) != (saved.access(), &saved.selector)
            }) {
                bail!(
                    "this hub publishes to {kind} in {namespace} with another selector or access ({}) than the backup ({}), so nothing was changed; make it the same with `kubectl fleet publish`, or name the clusters to restore them under this hub's entry",
                    existing.access(),
                    saved.access()
                );
            }
        }
        let differing = merge(&mut plan.merged, &plan.integrations);
        plan.differences.extend(differing);
        if backup.controllers.is_some() {
            plan.require_namespaces(hub).await?;
        }
        Ok(plan)
    }

    /// A namespace that cannot be read is left to the install, which may not be needed.
    async fn require_namespaces(&self, hub: &Hub<'_>) -> Result<()> {
        let entries = self.merged.entries();
        let mut needed = BTreeSet::from_iter(entries.map(|(.., namespace)| namespace));
        needed.remove(hub.namespace());
        let mut lacking = Vec::new();
        for name in needed {
            if let Ok(Some(lack)) = preflight::lack_of_namespace(hub, name).await {
                lacking.push(format!("An entry needs the namespace {name}, {lack}"));
            }
        }
        ensure!(
            lacking.is_empty(),
            "nothing was changed. {}{}restore the clusters alone, name them after the file",
            lacking.join(". "),
            Refusal::WAY_OUT
        );
        Ok(())
    }

    /// Says what the hub gets besides the clusters. An entry may have been removed on purpose since.
    pub fn announce(&self, hub: &Hub<'_>) {
        if self.policy.is_some() {
            ui::note("it also restores the policy");
        }
        let own = &hub.settings.integrations;
        let is_new = |entry: &Entry<'_>| {
            self.backup.controllers.is_some() && Entry::all(own).all(|it| it != *entry)
        };
        for entry in Entry::all(&self.integrations).filter(is_new) {
            let tool = entry.tool.filter(|_| entry.list == ConfigSection::Publish);
            match tool.and_then(|tool| self.integrations.publishing(tool, entry.namespace)) {
                Some(published) => ui::note(format_args!("it adds {entry}: {}", published.grant())),
                None => ui::note(format_args!("it adds {entry}")),
            }
        }
    }

    /// Only what an install has just left on an empty hub is nobody's choice.
    async fn may_replace_policy(&self, hub: &Hub<'_>) -> Result<bool> {
        let Some(stored) = &self.stored else {
            return Ok(true);
        };
        Ok(stored
            .labels()
            .get(MANAGED_BY)
            .is_none_or(|by| by != "Helm")
            && hub.settings.broken_policy.is_none()
            && is_alike(&hub.settings.policy, &Policy::default())
            && installed::clusters_in(hub, hub.namespace())
                .await?
                .is_empty())
    }

    pub async fn restore_policy(&self, hub: &mut Hub<'_>) -> Result<()> {
        let (Some(policy), Some(text)) = (&self.policy, &self.backup.policy) else {
            return Ok(());
        };
        let write = async {
            for mut manifest in manifests::render(hub.namespace(), &[])? {
                if manifest["kind"] == "Namespace" && self.stored.is_none() {
                    apply::put(&hub.client, &manifest, self.dry_run).await?;
                } else if manifests::is_policy(&manifest) {
                    manifest["data"][POLICY_KEY] = json!(text);
                    let object = Object::new(&hub.client, &manifest)?;
                    match &self.stored {
                        None => object.create_if_absent(self.dry_run).await?,
                        Some(stored) => {
                            let patch = json!({"metadata": {"resourceVersion": stored.resource_version()}, "data": {POLICY_KEY: text}});
                            object.merge(&patch, self.dry_run).await?
                        }
                    }
                }
            }
            anyhow::Ok(())
        };
        hub.deadline()
            .run(write)
            .await
            .context("cannot restore the policy")?;
        Change::Configured.report(POLICY_KEY, self.dry_run);
        hub.assume_policy(policy.clone());
        Ok(())
    }

    /// Adds the entries that the hub lacks, with the webhook if the saved hub had one.
    pub async fn restore_the_rest(&self, hub: &Hub<'_>, flags: &InstallFlags) -> Result<()> {
        let edit = |stored: &Stored| {
            let file = File::of_hub(stored)?;
            if file.integrations == Integrations::default()
                && self.integrations != file.integrations
            {
                return Ok(File::parse(self.backup.integrations.clone())?);
            }
            file.edited(|all| drop(merge(all, &self.integrations)))
        };
        let install = async {
            let is_installed = hub
                .deadline()
                .run(Hooks::read(&hub.client))
                .await?
                .are_installed();
            // A restore that was cut off may have stored the entries, and not yet their hooks.
            let may_be_unfinished =
                self.merged != Integrations::default() && !installed::is_helms(hub).await?;
            if !is_installed || self.merged != hub.settings.integrations || may_be_unfinished {
                flags
                    .plan(hub, DryRunFlag { mode: self.dry_run }, edit)
                    .await?
                    .carry_out(hub)
                    .await?;
            }
            anyhow::Ok(())
        };
        match &self.backup.controllers {
            Some(controllers) => {
                install.await.context("the webhook and the integrations are not restored, so run this again once this is mended")?;
                if !controllers.is_empty() {
                    ui::note(format_args!(
                        "the earlier hub also ran controllers; `kubectl fleet install --controllers {}` starts them",
                        controllers.join(",")
                    ));
                }
            }
            None if self.integrations != Integrations::default() => ui::note(
                "the earlier hub had no webhook, so its integrations were not in force, and are not restored",
            ),
            None => {}
        }
        ensure!(
            self.differences.is_empty(),
            "not restored, since nothing is overwritten: {}",
            self.differences.join("; ")
        );
        Ok(())
    }
}

/// The registry namespace is compared elsewhere, and either may leave it unsaid.
fn is_alike(first: &Policy, second: &Policy) -> bool {
    *first
        == Policy {
            registry_namespace: first.registry_namespace.clone(),
            ..second.clone()
        }
}
