//! The kustomize base and components, which are generated from the chart, embedded and rendered as
//! kustomize would.
//!
//! Only `resources` and inline JSON patches are understood; anything else fails to parse, so the
//! two cannot drift apart unnoticed.

use anyhow::{Context, Result, bail};
use fleet_core::{Endpoint, keys, yaml};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

static COMPONENTS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../manifests/components");
/// The `resources` of the base, in their order.
const BASE: [&[u8]; 6] = [
    include_bytes!("../../../manifests/namespace.yaml"),
    include_bytes!("../../../manifests/policy.yaml"),
    include_bytes!("../../../manifests/rbac.yaml"),
    include_bytes!("../../../manifests/rbac-users.yaml"),
    include_bytes!("../../../manifests/deployment.yaml"),
    include_bytes!("../../../manifests/webhooks.yaml"),
];

/// The controllers' Deployment, ServiceAccount and Lease.
pub use fleet_core::keys::CONTROLLERS;
/// The component that every controller's own builds on.
const CONTROLLER_FRAME: &str = "controllers";
/// What only a server inside the hub needs.
const WORKLOAD_KINDS: [&str; 3] = ["Deployment", "Service", "PodDisruptionBudget"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Kustomization {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default)]
    resources: Vec<String>,
    #[serde(default)]
    patches: Vec<TargetedPatch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TargetedPatch {
    target: PatchTarget,
    patch: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PatchTarget {
    kind: String,
    name: String,
}

/// Where the server runs.
pub enum Placement {
    Image(String),
    Url(Endpoint),
}

/// The names that `--controllers` takes.
pub fn controllers() -> Vec<&'static str> {
    (COMPONENTS.dirs())
        .filter_map(|folder| folder.path().file_name()?.to_str())
        .filter(|&name| name != CONTROLLER_FRAME)
        .collect()
}

/// The objects of the base and of these controllers, for a registry in `namespace`, in the order of applying.
pub fn render(namespace: &str, controllers: &[&str]) -> Result<Vec<Value>> {
    let frame = controllers.first().map(|_| &CONTROLLER_FRAME);
    let mut objects = Vec::new();
    for file in BASE {
        objects.extend(yaml::documents::<Value>(file)?);
    }
    for name in frame.into_iter().chain(controllers) {
        add(&format!("{name}/"), &mut objects)?;
    }
    objects
        .iter_mut()
        .for_each(|object| move_registry(object, namespace));
    // The hooks fail closed, so they come only once all that serves them is there.
    objects.sort_by_key(is_webhook_configuration);
    Ok(objects)
}

/// Points the objects at the server's image, or at a server outside the hub.
pub fn place(objects: &mut Vec<Value>, placement: &Placement) {
    match placement {
        Placement::Image(image) => {
            let containers = objects.iter_mut().filter_map(|object| {
                object
                    .pointer_mut("/spec/template/spec/containers")?
                    .as_array_mut()
            });
            containers
                .flatten()
                .filter(|container| container["image"] == keys::WEBHOOK)
                .for_each(|container| container["image"] = json!(image));
        }
        Placement::Url(url) => {
            objects.retain(|object| !WORKLOAD_KINDS.iter().any(|&kind| object["kind"] == kind));
            for hook in objects
                .iter_mut()
                .filter_map(|object| object.get_mut("webhooks")?.as_array_mut())
                .flatten()
            {
                let path = hook["clientConfig"]["service"]["path"]
                    .as_str()
                    .unwrap_or_default();
                hook["clientConfig"] = json!({"url": format!("{url}{path}")});
            }
        }
    }
}

pub fn is_webhook_configuration(object: &Value) -> bool {
    object.get("webhooks").is_some()
}

pub fn is_among(manifest: &Value, others: &[Value]) -> bool {
    let same = |other: &Value| {
        let is_same = |field| manifest["metadata"][field] == other["metadata"][field];
        manifest["kind"] == other["kind"] && is_same("namespace") && is_same("name")
    };
    others.iter().any(same)
}

/// Whether the object may hold what users wrote. Such a one is created, but never changed or deleted.
pub fn belongs_to_users(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition" || is_policy(object)
}

pub fn is_policy(object: &Value) -> bool {
    object["kind"] == "ConfigMap" && object["metadata"]["name"] == keys::POLICY
}

fn add(folder: &str, objects: &mut Vec<Value>) -> Result<()> {
    let Some(kustomization) = read::<Kustomization>(&format!("{folder}kustomization.yaml"))?.pop()
    else {
        bail!("the embedded {folder}kustomization.yaml is empty");
    };
    for file in kustomization.resources {
        objects.extend(read::<Value>(&format!("{folder}{file}"))?);
    }
    for TargetedPatch { target, patch } in kustomization.patches {
        let operations: Vec<json_patch::Patch> = yaml::documents(patch.as_bytes())?;
        for object in objects.iter_mut().filter(|object| {
            object["kind"] == target.kind && object["metadata"]["name"] == target.name
        }) {
            operations
                .iter()
                .try_for_each(|operations| json_patch::patch(object, operations))?;
        }
    }
    Ok(())
}

fn read<T: DeserializeOwned>(path: &str) -> Result<Vec<T>> {
    let file = COMPONENTS
        .get_file(path)
        .with_context(|| format!("{path} is not embedded"))?;
    yaml::documents(file.contents()).with_context(|| format!("the embedded {path} is damaged"))
}

fn move_registry(value: &mut Value, namespace: &str) {
    match value {
        Value::String(text) if text.contains(keys::DEFAULT_NAMESPACE) => {
            *text = text.replace(keys::DEFAULT_NAMESPACE, namespace)
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| move_registry(item, namespace)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| move_registry(field, namespace)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registry_moves_whole_and_is_never_an_object() {
        let objects = render("clusters", &controllers()).unwrap();
        assert!(!json!(objects).to_string().contains(keys::DEFAULT_NAMESPACE));
        let namespaces: Vec<_> = objects
            .iter()
            .filter(|object| object["kind"] == "Namespace")
            .collect();
        assert!(
            namespaces
                .iter()
                .all(|namespace| namespace["metadata"]["name"] == keys::SYSTEM_NAMESPACE)
        );
    }

    #[test]
    fn openshift_chooses_the_user_and_aks_leaves_the_hooks_alone() {
        let objects = render("clusters", &controllers()).unwrap();
        assert!(!json!(objects).to_string().contains("runAsUser"));
        let hooks = objects.iter().filter(|one| is_webhook_configuration(one));
        let opted_out = hooks
            .filter(|one| one["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true");
        assert_eq!(opted_out.count(), 2);
    }

    #[test]
    fn a_server_outside_the_hub_needs_no_workload() {
        let mut objects = render("clusters", &controllers()).unwrap();
        place(
            &mut objects,
            &Placement::Url("https://hooks.example/fleet".parse().unwrap()),
        );
        assert!(
            objects
                .iter()
                .all(|object| object["kind"] != "Deployment" && object["kind"] != "Service")
        );
        let hook = &objects.last().unwrap()["webhooks"][0];
        assert_eq!(
            hook["clientConfig"],
            json!({"url": "https://hooks.example:443/fleet/validate"})
        );
    }
}
