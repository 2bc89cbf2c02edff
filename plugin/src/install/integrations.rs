//! What follows from `integrations.yaml`: hooks, roles and controllers. The chart derives the same.

pub mod file;
pub mod roles;

use std::{collections::BTreeSet, fmt};

use anyhow::Result;
use fleet_core::{keys::label, template::Template};
use fleet_tools::{Tool, integrations::Integrations};
use serde_json::{Value, json};

use super::{manifests::CONTROLLERS, rights};

/// The hook for Argo CD's own cluster Secrets.
pub const ARGOCD_HOOK: &str = "argocd.kubectl-fleet.dev";
/// The hook for the Secrets that the `publish` controller keeps.
pub const COPIES_HOOK: &str = "copies.kubectl-fleet.dev";
pub const HOOKS: [&str; 2] = [ARGOCD_HOOK, COPIES_HOOK];

const PUBLISH: &str = "publish";
const CAPI: &str = "capi";
/// The controllers that come and go with their entries.
pub const DERIVED_CONTROLLERS: [&str; 2] = [CAPI, PUBLISH];

const HOOKS_TEMPLATE: Template = Template::new(
    "integration-hooks.yaml",
    include_str!("../../templates/integration-hooks.yaml"),
);

/// An entry of the file, as far as an install goes by it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Guard,
    Publish(Tool),
    AutoJoin,
}

impl<'a> Entry<'a> {
    pub fn all(file: &'a Integrations) -> impl Iterator<Item = Self> {
        let guard = (file.guard.iter()).map(|one| (Kind::Guard, &one.namespace));
        let publish = (file.publish.iter()).map(|one| (Kind::Publish(one.kind), &one.namespace));
        let auto_join = (file.auto_join.iter()).map(|one| (Kind::AutoJoin, &one.namespace));
        let all = guard.chain(publish).chain(auto_join);
        all.map(|(kind, namespace)| Self { kind, namespace })
    }

    /// The hooks that must select its namespace.
    pub fn hooks(self) -> &'static [&'static str] {
        match self.kind {
            Kind::Guard => &HOOKS,
            Kind::Publish(tool) if tool.format().is_some() => &[COPIES_HOOK],
            Kind::Publish(_) | Kind::AutoJoin => &[],
        }
    }

    pub fn controller(self) -> Option<&'static str> {
        match self.kind {
            Kind::Guard => None,
            Kind::Publish(_) => Some(PUBLISH),
            Kind::AutoJoin => Some(CAPI),
        }
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Guard => write!(f, "guard argocd={}", self.namespace),
            Kind::Publish(kind) => write!(f, "publish {kind}={}", self.namespace),
            Kind::AutoJoin => write!(f, "autoJoin capi={}", self.namespace),
        }
    }
}

/// Adds the file's roles and hooks to the rendered manifests.
pub fn configure(objects: &mut Vec<Value>, file: &Integrations) -> Result<()> {
    let namespaces_of = |hook| -> BTreeSet<_> {
        let entries = Entry::all(file).filter(|entry| entry.hooks().contains(&hook));
        entries.map(|entry| entry.namespace).collect()
    };
    let hooks: Vec<Value> = HOOKS_TEMPLATE.render(&json!({
        "guarded": namespaces_of(ARGOCD_HOOK),
        "with_copies": namespaces_of(COPIES_HOOK),
        "copy_of": label::COPY_OF,
        "controllers": rights::user_of(CONTROLLERS),
    }))?;
    let validating = objects
        .iter_mut()
        .find(|object| object["kind"] == "ValidatingWebhookConfiguration");
    if let Some(all) = validating.and_then(|found| found["webhooks"].as_array_mut()) {
        all.extend(hooks);
    }
    // Before the Pods, so that none starts without its rights.
    let workload = objects.iter().position(|one| one["kind"] == "Deployment");
    let place = workload.unwrap_or_default();
    let roles = roles::all(file);
    objects.splice(place..place, roles.iter().flat_map(roles::Role::manifests));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::manifests;

    #[test]
    fn without_an_entry_hooks_and_rights_are_those_of_the_manifests() {
        let plain = manifests::render("clusters", &manifests::controllers()).unwrap();
        let mut configured = plain.clone();
        configure(&mut configured, &Integrations::default()).unwrap();
        assert_eq!(configured, plain);
    }
}
