//! Checks that the hub has the hooks, permissions and controllers that `integrations.yaml` calls for.

use anyhow::Result;
use fleet_core::keys::{INTEGRATIONS_KEY, SYSTEM_NAMESPACE};
use fleet_registry::{Hooks, Registry};
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhook, apps::v1::Deployment};
use kube::Api;

use super::{report::Report, webhook_checks::REINSTALL};
use crate::install::{
    enforcement::{Enforcement, permission_to_try, try_forbidden_write_for},
    integrations::{Entry, is_everywhere, roles},
    manifests::CONTROLLERS,
    permissions::Permission,
};

const CHECK: &str = "integrations";

pub async fn all(hub: &Registry, hooks: &Hooks, report: &mut Report) -> Result<()> {
    if let Some(broken) = &hub.settings.broken_integrations {
        report.find(
            CHECK,
            INTEGRATIONS_KEY,
            format_args!(
                "{broken}; running servers keep the last good one, so mend it before they restart"
            ),
        );
    }
    let published = hub.settings.integrations.publish.iter();
    for entry in published.filter(|it| it.exposes_the_hubs_credential(hub.namespace())) {
        let (kind, namespace) = (entry.kind, &entry.namespace);
        report.find("access", format_args!("publish {kind}={namespace}"), format_args!(
            "it gives that namespace the hub's own credential; give it a role with `kubectl fleet publish {kind} {namespace} --cluster-role ROLE`, and then rotate its clusters"
        ));
    }
    // Without an install, the finding is that there is none.
    let entries = Entry::all(&hub.settings.integrations).filter(|_| hooks.are_installed());
    for entry in entries {
        if let Some(gap) = first_gap(hub, hooks, entry, report).await? {
            report.find(
                CHECK,
                entry,
                format_args!("it is not installed: {gap}; {REINSTALL}"),
            );
        } else if !entry.needs().hooks.is_empty() {
            enforcement(hub, entry, report).await?;
        }
    }
    Ok(())
}

async fn enforcement(hub: &Registry, guard: Entry<'_>, report: &mut Report) -> Result<()> {
    let message = match try_forbidden_write_for(hub, guard).await? {
        // Warn mode is a finding of its own.
        Enforcement::Refused | Enforcement::Warned => return Ok(()),
        Enforcement::Allowed => format!("a forbidden write gets in; {REINSTALL}"),
        Enforcement::Unclear(answer) => format!("a test write was not judged: {answer}"),
        Enforcement::Unauthorized => {
            report.skip(CHECK, permission_to_try(guard));
            return Ok(());
        }
    };
    report.find(CHECK, guard, message);
    Ok(())
}

async fn first_gap(
    hub: &Registry,
    hooks: &Hooks,
    entry: Entry<'_>,
    report: &mut Report,
) -> Result<Option<String>> {
    for name in &entry.needs().hooks {
        if is_everywhere(name) {
            if hooks.get(name).is_none() {
                return Ok(Some(format!("there is no hook {name}")));
            }
        } else if !(hooks.get(name)).is_some_and(|hook| names(hook, entry.namespace)) {
            return Ok(Some(format!("no hook {name} selects {}", entry.namespace)));
        }
    }
    for role in roles::of(entry) {
        let needed = role.permissions();
        let denied = report
            .denied(&hub.client, CHECK, &role.account, &needed)
            .await?;
        if let Some(permission) = denied.first() {
            return Ok(Some(format!("{} may not {permission}", role.account)));
        }
    }
    let Some(controller) = entry.needs().controller.as_deref() else {
        return Ok(None);
    };
    let deployments = Api::<Deployment>::namespaced(hub.client.clone(), SYSTEM_NAMESPACE);
    let permission = Permission::to("get", "deployments.apps").within(SYSTEM_NAMESPACE);
    let deployment =
        report.if_permitted(CHECK, permission, deployments.get_opt(CONTROLLERS).await)?;
    // A missing Deployment is for the rollout check: with `--url` there is none.
    let is_left_out = (deployment.flatten()).is_some_and(|found| !runs(found, controller));
    Ok(is_left_out.then(|| format!("the {controller} controller does not run")))
}

fn names(hook: &ValidatingWebhook, namespace: &str) -> bool {
    let selector = hook.namespace_selector.iter();
    let terms = selector
        .flat_map(|selector| &selector.match_expressions)
        .flatten();
    let mut named = terms
        .filter(|term| term.operator == "In")
        .flat_map(|term| &term.values)
        .flatten();
    named.any(|name| name == namespace)
}

fn runs(deployment: Deployment, controller: &str) -> bool {
    let pod = deployment.spec.and_then(|spec| spec.template.spec);
    let containers = pod.into_iter().flat_map(|pod| pod.containers);
    let mut args = containers.flat_map(|container| container.args).flatten();
    args.any(|arg| arg.split(['=', ',']).any(|word| word == controller))
}
