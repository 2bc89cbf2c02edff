//! Checks of the webhook: its hooks, its policy, its permissions, its answers and its Pods.

use anyhow::Result;
use fleet_client::found;
use fleet_core::{
    Policy,
    keys::{POLICY, SYSTEM_NAMESPACE, WEBHOOK},
    policy::BrokenPolicy,
    text::first_few,
};
use fleet_registry::{Hooks, Registry};
use fleet_tools::usage::Source;
use k8s_openapi::api::{
    admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
    },
    core::v1::{ConfigMap, ServiceAccount},
    rbac::v1::PolicyRule,
};
use kube::Api;

use super::{discovery::is_served, report::Report};
use crate::install::{
    enforcement::{Enforcement, try_forbidden_write},
    integrations,
    manifests::{self, CONTROLLERS},
    permissions::Permission,
    rollout::{Rollout, STOPPED},
};

pub const REINSTALL: &str = "run `kubectl fleet install` again, or upgrade its Helm release";

/// Judges by what the hub does with a forbidden write, and explains by what is installed.
pub async fn enforcement(hub: &Registry, hooks: &Hooks, report: &mut Report) -> Result<()> {
    let namespace = hub.namespace();
    if let Some(named) = hooks.namespace().filter(|&named| named != namespace) {
        report.find("webhook", WEBHOOK, format_args!(
            "its hooks guard {named}, but the registry is {namespace}; set the policy's registryNamespace to where the clusters are, and run `kubectl fleet install` again"
        ));
        return Ok(());
    }
    let configurations = Api::<MutatingWebhookConfiguration>::all(hub.client.clone());
    let mutating = report.if_permitted(
        "hooks",
        Permission::to(
            "get",
            "mutatingwebhookconfigurations.admissionregistration.k8s.io",
        ),
        found(configurations.get(WEBHOOK).await),
    )?;
    let lacks_mutating = mutating.is_some_and(|found| {
        found
            .and_then(|it| it.webhooks)
            .is_none_or(|hooks| hooks.is_empty())
    });
    let message = match try_forbidden_write(hub).await? {
        _ if lacks_mutating && !hooks.are_installed() => "it is not installed, so kubectl can break or delete any cluster; run `kubectl fleet install`".to_owned(),
        _ if lacks_mutating => "its mutating configuration is missing; run `kubectl fleet install` again".to_owned(),
        Enforcement::Refused if !hooks.are_installed() => return Ok(()),
        Enforcement::Refused => match first_gap(hub, hooks)? {
            Some(gap) => format!("{gap}; {REINSTALL}"),
            None => return Ok(()),
        },
        Enforcement::Warned => "the policy's mode is warn, so nothing is refused; set it to enforce".to_owned(),
        Enforcement::Allowed => format!("a forbidden write gets into {namespace}; run `kubectl fleet install`"),
        Enforcement::Unclear(answer) => format!("a test write was not judged: {answer}"),
        Enforcement::Unauthorized => {
            report.skip("webhook", Permission::to("create", "secrets").within(namespace));
            return Ok(());
        }
    };
    report.find("webhook", WEBHOOK, message);
    Ok(())
}

/// How the hooks select less than those of the manifests. One test write cannot show that.
fn first_gap(hub: &Registry, hooks: &Hooks) -> Result<Option<String>> {
    let mut objects = manifests::render(hub.namespace(), &[])?;
    integrations::configure(&mut objects, &hub.settings.integrations);
    let wanted =
        (objects.into_iter()).find(|object| object["kind"] == "ValidatingWebhookConfiguration");
    let wanted: ValidatingWebhookConfiguration =
        serde_json::from_value(wanted.unwrap_or_default())?;
    let selection = |hook: &ValidatingWebhook| {
        let mut rules = hook.rules.clone().unwrap_or_default();
        rules.iter_mut().for_each(|rule| rule.scope = None);
        // An integration's namespaces are checked for each entry.
        let is_fixed = !integrations::hooks().any(|it| it == hook.name);
        let namespaces = hook.namespace_selector.clone().filter(|_| is_fixed);
        let selectors = [hook.object_selector.clone(), namespaces].map(Option::unwrap_or_default);
        (
            rules,
            selectors,
            hook.match_conditions.clone().unwrap_or_default(),
        )
    };
    Ok(wanted.webhooks.iter().flatten().find_map(|wanted| {
        let name = &wanted.name;
        match hooks.get(name) {
            // Reported for each entry that needs it.
            None if integrations::hooks().any(|it| it == name) => None,
            None => Some(format!("its hook {name} is missing")),
            Some(hook)
                if hook.failure_policy.as_deref() == Some("Ignore")
                    && hook.failure_policy != wanted.failure_policy =>
            {
                Some("it fails open, so its outage would let anything through".to_owned())
            }
            Some(hook) if selection(hook) != selection(wanted) => Some(format!(
                "its hook {name} has other rules or selectors than were installed"
            )),
            Some(_) => None,
        }
    }))
}

pub async fn policy(hub: &Registry, hooks: &Hooks, report: &mut Report) -> Result<()> {
    let broken = hub.settings.broken_policy.as_ref();
    if let Some(broken) = broken.filter(|&it| *it != BrokenPolicy::missing()) {
        report.find("policy", POLICY, broken);
    } else if hooks.are_installed() {
        let config_maps = Api::<ConfigMap>::namespaced(hub.client.clone(), SYSTEM_NAMESPACE);
        let permission = Permission::to("get", "configmaps").within(SYSTEM_NAMESPACE);
        let stored = config_maps.get_metadata_opt(POLICY).await;
        if let Some(None) = report.if_permitted("policy", permission, stored)? {
            let namespace = hooks.namespace().unwrap_or(hub.namespace());
            report.find("policy", POLICY, format_args!(
                "it has been deleted; restore it, or get the defaults with `kubectl fleet install -n {namespace}`"
            ));
        }
    }
    Ok(())
}

/// Asks the hub for each right that the manifests give the webhook. Those to the sources of usage
/// have a check of their own.
pub async fn permissions(hub: &Registry, namespace: &str, report: &mut Report) -> Result<()> {
    let objects = manifests::render(namespace, &[])?;
    let mut roles = Vec::new();
    for name in [WEBHOOK, "fleet-webhook-registry"] {
        for role in objects.iter().filter(|one| one["metadata"]["name"] == name) {
            let rules: Option<Vec<PolicyRule>> = serde_json::from_value(role["rules"].clone())?;
            roles.extend(rules.map(|rules| (rules, role["metadata"]["namespace"].as_str())));
        }
    }
    let sources = Source::all(&Policy::default());
    let mut exempt: Vec<_> = sources.iter().map(Source::to_string).collect();
    let managed_clusters = "managedclusters.cluster.open-cluster-management.io".to_owned();
    if !is_served(&hub.client, &managed_clusters).await? {
        exempt.push(managed_clusters);
    }
    let needed: Vec<_> = (roles.iter())
        .flat_map(|(rules, namespace)| Permission::granted_by(rules, *namespace))
        .filter(|permission| {
            !exempt.contains(&format!("{}.{}", permission.resource, permission.group))
        })
        .collect();
    let denied = report
        .denied(&hub.client, "usage", WEBHOOK, &needed)
        .await?;
    if !denied.is_empty() {
        let denied = first_few(&denied, 3);
        report.find(
            "webhook",
            WEBHOOK,
            format_args!("it may not {denied}; {REINSTALL}"),
        );
    }
    Ok(())
}

pub async fn rollouts(hub: &Registry, hooks: &Hooks, report: &mut Report) -> Result<()> {
    let permission = Permission::to("get", "deployments.apps").within(SYSTEM_NAMESPACE);
    for name in [WEBHOOK, CONTROLLERS] {
        let rollout = Rollout::of(&hub.client, name).await;
        match report.if_permitted("rollout", permission, rollout)? {
            Some(Rollout::Incomplete(trouble)) => report.find("rollout", name, trouble.reason),
            Some(Rollout::Stopped) => report.find("rollout", name, STOPPED),
            Some(Rollout::Absent) if was_deployed(hub, hooks, name, report).await? => {
                report.find(
                    "rollout",
                    name,
                    format_args!("its Deployment has been deleted; {REINSTALL}"),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// An install makes a Deployment for each of its ServiceAccounts, unless the server runs outside the hub.
async fn was_deployed(
    hub: &Registry,
    hooks: &Hooks,
    name: &str,
    report: &mut Report,
) -> Result<bool> {
    let hook = hooks.get(Hooks::CLUSTERS);
    if hook.is_none_or(|hook| hook.client_config.service.is_none()) {
        return Ok(false);
    }
    let accounts = Api::<ServiceAccount>::namespaced(hub.client.clone(), SYSTEM_NAMESPACE);
    let permission = Permission::to("get", "serviceaccounts").within(SYSTEM_NAMESPACE);
    let account =
        report.if_permitted("rollout", permission, accounts.get_metadata_opt(name).await)?;
    Ok(account.flatten().is_some())
}
