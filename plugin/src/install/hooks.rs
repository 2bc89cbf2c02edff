//! Turning the hooks on and off without failing anyone's write.
//!
//! The hooks fail closed, and ready Pods do not prove that the API server can call them: it still
//! needs their CA, and a route. So new hooks begin *on trial*, selecting only our own test write.
//! They select clusters once that has been answered. An install that is killed in between blocks nothing.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_client::has_code;
use fleet_registry::{
    DryRun, Registry,
    deadline::{Deadline, Wait},
};
use serde_json::{Value, json};

use super::{
    apply::{self, Change},
    enforcement::{
        Enforcement, TRIAL_LABEL, permission_to_try, try_forbidden_write, try_forbidden_write_for,
        try_trial_write,
    },
    integrations,
    permissions::Permission,
};
use crate::{object::Object, ui::interrupt};

/// More than an API server takes to notice that a configuration is gone.
const PROPAGATION_LIMIT: Duration = Duration::from_secs(10);
/// However short `--timeout` is.
const UNDO_LIMIT: Duration = Duration::from_secs(60);

/// One run's trial. Its id tells its hooks from those of an install that runs beside it.
struct Trial {
    id: String,
    is_passed: Cell<bool>,
}

struct Configuration<'a> {
    manifest: &'a Value,
    object: Object,
    /// Its hooks before this install, unless it had none in force.
    in_force: Option<Value>,
}

/// Applies the webhook configurations, and waits until the hub enforces by them. If that fails,
/// new ones are removed, and those that were given another address get the old one back.
pub async fn turn_on(hub: &Registry, manifests: &[Value], deadline: Deadline) -> Result<()> {
    let mut configurations = Vec::new();
    for manifest in manifests {
        let object = Object::new(&hub.client, manifest)?;
        let stored = deadline.run(object.get()).await?;
        let hooks = stored.map(|mut stored| stored.data["webhooks"].take());
        configurations.push(Configuration {
            manifest,
            object,
            in_force: hooks.filter(|hooks| !is_on_trial(hooks)),
        });
    }
    let trial = Trial::new()?;
    let outcome = tokio::select! {
        outcome = try_then_enforce(hub, &configurations, &trial, deadline) => outcome,
        () = interrupt::requested() => Err(anyhow!("interrupted")),
    };
    if outcome.is_err() {
        let undone = Deadline::after(UNDO_LIMIT)
            .run(undo(&configurations, &trial))
            .await;
        undone.context("the webhook does not answer, and its hooks could not be taken back; run `kubectl fleet uninstall`")?;
    }
    outcome
}

async fn try_then_enforce(
    hub: &Registry,
    configurations: &[Configuration<'_>],
    trial: &Trial,
    deadline: Deadline,
) -> Result<()> {
    let put = async |manifest: &Value| {
        let written = apply::put(&hub.client, manifest, DryRun::Off);
        deadline.run(written).await
    };
    let new: Vec<_> = (configurations.iter().filter(|one| one.in_force.is_none())).collect();
    for configuration in &new {
        put(&trial.apply_to(configuration.manifest)).await?;
    }
    if !new.is_empty() {
        deadline
            .wait_for(|| has_passed_trial(hub, configurations, trial))
            .await?;
    }
    trial.is_passed.set(true);
    for configuration in configurations {
        let change = put(configuration.manifest).await?;
        let change = (configuration.in_force.as_ref()).map_or(Change::Created, |_| change);
        change.report(&configuration.object, DryRun::Off);
    }
    deadline
        .wait_for(|| async { was_answered(hub.namespace(), try_forbidden_write(hub).await?) })
        .await
}

async fn undo(configurations: &[Configuration<'_>], trial: &Trial) -> Result<()> {
    for configuration in configurations {
        let is_conflict = |error: &anyhow::Error| {
            (error.downcast_ref()).is_some_and(|error| has_code(error, 409))
        };
        while let Err(error) = configuration.undo(trial).await {
            if !is_conflict(&error) {
                return Err(error);
            }
        }
    }
    Ok(())
}

impl Configuration<'_> {
    /// Leaves what another install has written since. It fails with 409 if one writes meanwhile.
    async fn undo(&self, trial: &Trial) -> Result<()> {
        let url = |hooks: &Value| hooks[0]["clientConfig"]["url"].clone();
        let Some(stored) = self.object.get().await? else {
            return Ok(());
        };
        let (version, stored) = (stored.metadata.resource_version, &stored.data["webhooks"]);
        let has_our_address = url(stored) == url(&self.manifest["webhooks"]);
        match &self.in_force {
            None if trial.marks(stored) || (trial.is_passed.get() && has_our_address) => {
                self.object.delete_version(version).await
            }
            Some(hooks) if has_our_address && url(hooks) != url(stored) => {
                let mut hooks = hooks.as_array().cloned().unwrap_or_default();
                hooks.push(json!({"$patch": "replace"}));
                let patch = json!({"metadata": {"resourceVersion": version}, "webhooks": hooks});
                self.object.merge(&patch, DryRun::Off).await
            }
            _ => Ok(()),
        }
    }
}

impl Trial {
    fn new() -> Result<Self> {
        let mut random = [0; 8];
        aws_lc_rs::rand::fill(&mut random).context("cannot draw a random id")?;
        Ok(Self {
            id: format!("{:x}", u64::from_be_bytes(random)),
            is_passed: Cell::new(false),
        })
    }

    fn apply_to(&self, manifest: &Value) -> Value {
        let mut manifest = manifest.clone();
        for hook in manifest["webhooks"].as_array_mut().into_iter().flatten() {
            hook["objectSelector"]["matchLabels"][TRIAL_LABEL] = json!(self.id);
        }
        manifest
    }

    fn marks(&self, hooks: &Value) -> bool {
        hooks[0]["objectSelector"]["matchLabels"][TRIAL_LABEL] == self.id
    }
}

fn is_on_trial(hooks: &Value) -> bool {
    hooks[0]["objectSelector"]["matchLabels"][TRIAL_LABEL].is_string()
}

async fn has_passed_trial(
    hub: &Registry,
    configurations: &[Configuration<'_>],
    trial: &Trial,
) -> Result<Wait<()>> {
    let mut bundles = Vec::new();
    for Configuration {
        object, in_force, ..
    } in configurations
    {
        let stored = object.get().await?;
        ensure!(
            in_force.is_some()
                || stored
                    .as_ref()
                    .is_some_and(|found| trial.marks(&found.data["webhooks"])),
            "another install or uninstall has changed {object}; wait for that one, then run `kubectl fleet doctor`"
        );
        bundles.push(
            stored.map(|found| found.data["webhooks"][0]["clientConfig"]["caBundle"].clone()),
        );
    }
    // The refusal comes from the validating one, and does not show that the other was called.
    if !bundles.windows(2).all(|pair| pair[0] == pair[1]) {
        return Ok(Wait::Because(
            "its two configurations differ in caBundle".to_owned(),
        ));
    }
    was_answered(hub.namespace(), try_trial_write(hub, &trial.id).await?)
}

fn was_answered(namespace: &str, enforcement: Enforcement) -> Result<Wait<()>> {
    was_answered_with(
        Permission::to("create", "secrets").within(namespace),
        enforcement,
    )
}

/// `permission` is what the test write takes.
fn was_answered_with(permission: Permission<'_>, enforcement: Enforcement) -> Result<Wait<()>> {
    Ok(match enforcement {
        Enforcement::Refused | Enforcement::Warned => Wait::Done(()),
        Enforcement::Allowed => Wait::Because("the API server does not call it yet".to_owned()),
        Enforcement::Unclear(answer) => Wait::Because(answer),
        Enforcement::Unauthorized => {
            bail!("testing it takes the right to {permission}; get that, or pass --no-wait")
        }
    })
}

/// Waits until the entry's hooks answer.
pub async fn confirm_guard(
    hub: &Registry,
    entry: integrations::Entry<'_>,
    deadline: Deadline,
) -> Result<()> {
    let is_guarded = || async {
        was_answered_with(
            permission_to_try(entry),
            try_forbidden_write_for(hub, entry).await?,
        )
    };
    let confirmed = deadline.wait_for(is_guarded).await;
    confirmed.with_context(|| format!("the hook for {entry} does not answer"))
}

/// Deletes the webhook configurations, and gives the API server time to stop calling their server.
pub async fn turn_off(hub: &Registry, manifests: &[Value], dry_run: DryRun) -> Result<()> {
    apply::remove(&hub.client, manifests, dry_run).await?;
    if !dry_run.is_on() {
        let is_off = || async {
            anyhow::Ok(match try_forbidden_write(hub).await? {
                Enforcement::Refused | Enforcement::Warned => Wait::Because(String::new()),
                _ => Wait::Done(()),
            })
        };
        // The hooks are gone either way, so nothing here may stop an uninstall.
        let _ = Deadline::after(PROPAGATION_LIMIT).wait_for(is_off).await;
    }
    Ok(())
}
