//! The in-use rule: left to the webhook where that enforces it, and judged here everywhere else.

use anyhow::{Context, Result};
use fleet_core::{
    client,
    keys::{self, annotation, label},
    policy::Mode,
    rules::{self, Detach},
    text::explain,
    usage::{self, Usage, UsageUnknown},
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration},
    core::v1::Secret,
};
use kube::{Api, Client};
use serde_json::json;

use super::{Entry, Hub, visible};
use crate::{flags::DryRun, ui};

/// Half the allowed five minutes, so that the clocks may differ either way.
const FORCE_WINDOW: SignedDuration = SignedDuration::from_secs(150);

/// What happens to a write that the rules forbid.
pub enum Enforcement {
    Refused,
    Allowed,
    /// The hub gave another answer, quoted here.
    Unclear(String),
}

impl Hub<'_> {
    /// Who uses each cluster. Read once, for all the clusters of a command.
    pub async fn usage(&self) -> Result<&Usage, UsageUnknown> {
        let scan = || async {
            match &self.broken_policy {
                Some(broken) => Err(UsageUnknown::new("the usage rules", broken)),
                None => usage::scan(&self.client, &self.policy).await,
            }
        };
        self.usage
            .get_or_init(scan)
            .await
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Call before deleting `entry`: refuses if it is in use and no webhook would, or with
    /// `force`, lifts the rule.
    pub async fn clear_to_delete(&self, entry: &Entry, force: bool, dry_run: DryRun) -> Result<()> {
        let name = entry.name();
        if force {
            return self.lift_in_use_rule(entry, dry_run).await;
        }
        let webhook_enforces = self.webhook_enforces().await?;
        if webhook_enforces && dry_run != DryRun::Client {
            return Ok(());
        }
        match self.usage().await {
            Ok(usage) => rules::in_use(name, Detach::Delete, &usage.users_of(name))?,
            Err(_) if webhook_enforces => ui::warn(format_args!(
                "{name}: only --dry-run=server can tell whether it is in use"
            )),
            Err(unknown) => Err(rules::usage_unknown(name, &unknown))?,
        }
        Ok(())
    }

    async fn lift_in_use_rule(&self, entry: &Entry, dry_run: DryRun) -> Result<()> {
        if hooks(&self.client).await?.is_empty() {
            return Ok(());
        }
        let until =
            Timestamp::from_second(Timestamp::now().checked_add(FORCE_WINDOW)?.as_second())?;
        self.patch_metadata(
            entry,
            json!({"annotations": {annotation::FORCE_DETACH_UNTIL: until.to_string()}}),
            dry_run,
        )
        .await
    }

    /// Whether the webhook is set up to refuse for this registry. It fails closed, so it need not be up.
    pub async fn webhook_enforces(&self) -> Result<bool> {
        let ask = || async {
            let is_guard = |hook: &ValidatingWebhook| {
                selected_namespace(hook) == Some(&self.namespace)
                    && hook.failure_policy.as_deref() != Some("Ignore")
            };
            // Under a broken policy the webhook keeps a mode that we cannot see.
            let may_enforce = self.broken_policy.is_none() && self.policy.mode == Mode::Enforce;
            anyhow::Ok(may_enforce && hooks(&self.client).await?.iter().any(is_guard))
        };
        self.webhook_enforces.get_or_try_init(ask).await.copied()
    }

    /// Tries, as a dry run, to create a cluster named `local`.
    pub async fn try_forbidden_write(&self) -> Result<Enforcement> {
        let secret: Secret = serde_json::from_value(json!({
            "metadata": {"name": keys::LOCAL, "labels": {label::CREDENTIAL_TYPE: "ServiceAccountToken"}},
            "stringData": {"endpoint": "https://127.0.0.1", "ca.crt": "", "token": "unused"},
        }))?;
        let refusal = rules::reserved_name(keys::LOCAL, &self.policy)
            .err()
            .map(|refusal| refusal.message)
            .unwrap_or_default();
        // In warn mode the answer carries a warning that is not meant for the user.
        ui::expect_warning(&refusal);
        Ok(
            match self.secrets().create(&DryRun::Server.post(), &secret).await {
                Ok(_) => Enforcement::Allowed,
                Err(error) if client::has_code(&error, 409) => Enforcement::Allowed,
                Err(error) if explain(&error).contains(&refusal) => Enforcement::Refused,
                Err(error) => Enforcement::Unclear(explain(&error)),
            },
        )
    }
}

/// The namespace whose Secrets are sent to the webhook, if it is installed.
pub(super) async fn guarded_namespace(client: &Client) -> Result<Option<String>> {
    Ok(hooks(client)
        .await?
        .iter()
        .find_map(selected_namespace)
        .cloned())
}

async fn hooks(client: &Client) -> Result<Vec<ValidatingWebhook>> {
    let configuration = visible(
        Api::<ValidatingWebhookConfiguration>::all(client.clone())
            .get(keys::WEBHOOK)
            .await,
    );
    Ok(configuration
        .context("cannot read the webhook's configuration")?
        .and_then(|found| found.webhooks)
        .unwrap_or_default())
}

fn selected_namespace(hook: &ValidatingWebhook) -> Option<&String> {
    let rules = hook.rules.iter().flatten();
    let guards_secrets = rules
        .flat_map(|rule| rule.resources.iter().flatten())
        .any(|resource| resource == "secrets");
    hook.namespace_selector
        .as_ref()
        .filter(|_| guards_secrets)?
        .match_labels
        .as_ref()?
        .get("kubernetes.io/metadata.name")
}
