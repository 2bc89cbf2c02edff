//! The permissions that an entry needs. A role's rules follow from its name, so a change of the file
//! only adds and removes roles: the new can come before the file does, and the old go after it.

use anyhow::{Context, Result};
use fleet_client::has_code;
use fleet_core::keys::SYSTEM_NAMESPACE;
use fleet_registry::{
    Registry,
    api::optional,
    deadline::{Deadline, Wait},
};
use fleet_tools::integrations::Integrations;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Entry;
use crate::install::permissions::{self, Permission};

const RBAC: &str = "rbac.authorization.k8s.io";
/// On each role and binding, so that those of an entry that went can be found.
const LABEL: &str = "kubectl-fleet.dev/integration";

/// A Role or a ClusterRole, with its binding to one of our ServiceAccounts, for one namespace.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Role {
    pub account: String,
    purpose: String,
    #[serde(default)]
    is_cluster_wide: bool,
    rules: Vec<PolicyRule>,
    #[serde(skip)]
    namespace: String,
}

/// Each once, though a guard and a publish entry may share an Argo CD.
pub fn all(file: &Integrations) -> Vec<Role> {
    let mut roles = Vec::new();
    for role in Entry::all(file).flat_map(of) {
        if !roles.contains(&role) {
            roles.push(role);
        }
    }
    roles
}

pub fn of(entry: Entry<'_>) -> Vec<Role> {
    let mut roles = entry.needs().roles.clone();
    for role in &mut roles {
        role.namespace = entry.namespace.to_owned();
        let names = role.rules.iter_mut().flat_map(|it| &mut it.resource_names);
        for name in names.flatten() {
            *name = name.replace("NAMESPACE", entry.namespace);
        }
    }
    roles
}

impl Role {
    pub fn permissions(&self) -> Vec<Permission<'_>> {
        let namespace = Some(&*self.namespace).filter(|_| !self.is_cluster_wide);
        Permission::granted_by(&self.rules, namespace)
    }

    /// The role and its binding.
    pub fn manifests(&self) -> [Value; 2] {
        let (account, purpose, namespace) = (&self.account, &self.purpose, &self.namespace);
        let (kind, mut metadata) = if self.is_cluster_wide {
            let name = format!("{account}-{purpose}-{namespace}");
            ("ClusterRole", json!({"name": name.trim_end_matches('-')}))
        } else {
            let name = format!("{account}-{purpose}");
            ("Role", json!({"name": name, "namespace": namespace}))
        };
        metadata["labels"] = json!({"app.kubernetes.io/part-of": "kubectl-fleet", LABEL: purpose});
        let version = format!("{RBAC}/v1");
        [
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": self.rules}),
            json!({
                "apiVersion": version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": SYSTEM_NAMESPACE}],
            }),
        ]
    }
}

/// The roles and bindings that the hub has for any entry, past or present, as bare manifests.
pub async fn stored(hub: &Registry) -> Result<Vec<Value>> {
    let settings = &hub.settings;
    let has_none =
        settings.broken_integrations.is_none() && settings.integrations == Integrations::default();
    let (ours, mut stored) = (ListParams::default().labels(LABEL), Vec::new());
    for kind in ["RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(RBAC, "v1", kind));
        let api = Api::<DynamicObject>::all_with(hub.client.clone(), &resource);
        let listed = match api.list_metadata(&ours).await {
            // Installing on a hub without integrations does not take this permission.
            Err(error) if has_none && has_code(&error, 403) => continue,
            listed => listed.with_context(|| format!("cannot list {}", resource.plural))?,
        };
        // Someone's own copy of one of ours has the label too.
        let listed = listed.into_iter().filter(|found| {
            found
                .metadata
                .name
                .iter()
                .any(|name| name.starts_with("fleet-"))
        });
        stored.extend(listed.map(|found| {
            let metadata =
                json!({"name": found.metadata.name, "namespace": found.metadata.namespace});
            json!({"apiVersion": resource.api_version, "kind": kind, "metadata": metadata})
        }));
    }
    Ok(stored)
}

/// Waits for the hub's authorizer to learn of the file's roles, if the user may ask it.
pub async fn wait_until_granted(
    client: &Client,
    file: &Integrations,
    deadline: Deadline,
) -> Result<()> {
    for role in all(file) {
        let (account, needed) = (&role.account, role.permissions());
        let is_granted = || async {
            let denied = optional(permissions::denied(client, account, &needed).await)?;
            anyhow::Ok(match denied.unwrap_or_default().first() {
                Some(permission) => Wait::Because(format!("{account} may not {permission}")),
                None => Wait::Done(()),
            })
        };
        deadline.wait_for(is_granted).await?;
    }
    Ok(())
}
