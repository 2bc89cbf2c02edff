//! Writing and deleting the manifests' objects, without undoing what an operator has tuned.

use std::fmt;

use anyhow::Result;
use fleet_core::keys;
use fleet_registry::DryRun;
use kube::{Client, ResourceExt, core::DynamicObject};
use serde_json::{Value, json};

use super::{integrations, manifests};
use crate::{
    object::Object,
    ui::{self, output},
};

const CONTAINERS: &str = "/spec/template/spec/containers";

/// What became of an object, in kubectl's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Configured,
    Unchanged,
}

impl Change {
    pub fn report(self, object: impl fmt::Display, dry_run: DryRun) {
        let word = match self {
            Self::Created => "created",
            Self::Configured => "configured",
            // A line for each of these would bury the few that matter.
            Self::Unchanged => return,
        };
        ui::note(output::marked(dry_run, format_args!("{object} {word}")));
    }
}

/// Brings the object up to its manifest.
pub async fn put(client: &Client, manifest: &Value, dry_run: DryRun) -> Result<Change> {
    let object = Object::new(client, manifest)?;
    let stored = object.get().await?;
    if manifests::belongs_to_users(manifest) {
        if stored.is_some() {
            return Ok(Change::Unchanged);
        }
        object.create_if_absent(dry_run).await?;
        return Ok(Change::Created);
    }
    let Some(stored) = stored else {
        object.apply(dry_run).await?;
        return Ok(Change::Created);
    };

    let mut manifest = manifest.clone();
    let preparation = if manifest["kind"] == "Deployment" {
        keep_tuning(&mut manifest, &stored);
        switch_of_ports(&manifest, &stored)
    } else {
        switch_of_hooks(&manifest, &stored.data)
    };
    if let Some(patch) = preparation {
        object.merge(&patch, dry_run).await?;
        if dry_run.is_on() {
            return Ok(Change::Configured);
        }
    }
    let is_same = match Object::new(client, &manifest)?.apply(dry_run).await? {
        Some(applied) => as_authored(applied) == as_authored(stored),
        None => is_within(&manifest, &serde_json::to_value(stored)?),
    };
    Ok(if is_same {
        Change::Unchanged
    } else {
        Change::Configured
    })
}

/// Deletes those of `manifests` that exist and hold nothing of the users'.
pub async fn remove(
    client: &Client,
    manifests: impl IntoIterator<Item = &Value>,
    dry_run: DryRun,
) -> Result<()> {
    for manifest in manifests {
        let object = Object::new(client, manifest)?;
        if manifests::belongs_to_users(manifest) || is_anothers(client, manifest).await? {
            continue;
        }
        if object.delete(dry_run).await? {
            ui::note(output::marked(dry_run, format_args!("{object} deleted")));
        }
    }
    Ok(())
}

/// Those of `manifests` whose objects exist, or may.
pub async fn existing(client: &Client, manifests: Vec<Value>) -> Result<Vec<Value>> {
    let look = async |manifest: Value| {
        let is_absent = matches!(Object::new(client, &manifest)?.get().await, Ok(None));
        anyhow::Ok((!is_absent).then_some(manifest))
    };
    let found = futures::future::try_join_all(manifests.into_iter().map(look)).await?;
    Ok(found.into_iter().flatten().collect())
}

/// Whether someone else has a ClusterRole of that name. Some of ours have names that anyone might
/// choose, and whoever is bound to theirs would get the permissions of ours.
pub async fn is_anothers(client: &Client, manifest: &Value) -> Result<bool> {
    const PART_OF: &str = "app.kubernetes.io/part-of";
    let ours = manifest["metadata"]["labels"][PART_OF].as_str();
    if manifest["kind"] != "ClusterRole" || ours.is_none() {
        return Ok(false);
    }
    let stored = Object::new(client, manifest)?.get().await?;
    Ok(stored.is_some_and(|it| it.labels().get(PART_OF).map(String::as_str) != ours))
}

/// Keeps a Deployment's replicas, and its resources if anyone has edited them. Untouched resources
/// follow the release.
fn keep_tuning(manifest: &mut Value, stored: &DynamicObject) {
    manifest["spec"]["replicas"] = stored.data["spec"]["replicas"].clone();
    let Some(container) = manifest.pointer_mut(&format!("{CONTAINERS}/0")) else {
        return;
    };
    let Some(resources) = namesake(container, stored).map(|found| &found["resources"]) else {
        return;
    };
    // A field that was removed has no manager to show for it.
    let lacks_one = ["requests", "limits"].iter().any(|part| {
        let ours = container["resources"][part].as_object();
        let mut names = ours.into_iter().flat_map(|ours| ours.keys());
        names.any(|name| resources[part][name].is_null())
    });
    if lacks_one || others_wrote(stored, container, "resources") {
        container["resources"] = resources.clone();
    }
}

/// The patch that replaces a container's ports where kubectl wrote them. Applying would add the
/// new ones beside those, under the same names.
fn switch_of_ports(manifest: &Value, stored: &DynamicObject) -> Option<Value> {
    let container = manifest.pointer(&format!("{CONTAINERS}/0"))?;
    let is_same = is_within(&container["ports"], &namesake(container, stored)?["ports"]);
    if is_same || !others_wrote(stored, container, "ports") {
        return None;
    }
    let mut ports = container["ports"].as_array()?.clone();
    ports.push(json!({"$patch": "replace"}));
    let containers = json!([{"name": container["name"], "ports": ports}]);
    Some(json!({"spec": {"template": {"spec": {"containers": containers}}}}))
}

/// The patch for what applying cannot do to a webhook configuration:
/// - switch between a Service and a URL, since it removes no field that kubectl wrote;
/// - remove an integration's hook, of which the server owns the `caBundle`;
/// - add a hook with that bundle, without which the hook would fail writes until the server saw it.
fn switch_of_hooks(manifest: &Value, stored: &Value) -> Option<Value> {
    let wanted = manifest["webhooks"].as_array()?;
    let stored = stored["webhooks"].as_array()?;
    let has = |hooks: &[Value], name: &str| hooks.iter().any(|hook| hook["name"] == name);
    let old_address = &stored.first()?["clientConfig"];
    let has_url = wanted.first()?["clientConfig"]["url"].is_string();
    let is_moved = has_url != old_address["url"].is_string();

    let mut hooks = Vec::new();
    for mut hook in wanted.iter().cloned() {
        let is_new = !has(stored, hook["name"].as_str()?);
        if is_new {
            hook["clientConfig"]["caBundle"] = old_address["caBundle"].clone();
        } else if is_moved {
            hook["clientConfig"][if has_url { "service" } else { "url" }] = Value::Null;
        } else {
            continue;
        }
        hooks.push(hook);
    }
    for name in integrations::hooks() {
        if has(stored, name) && !has(wanted, name) {
            hooks.push(json!({"name": name, "$patch": "delete"}));
        }
    }
    // Otherwise a new hook would come first, and the address and the trial are read from the first.
    let order = Vec::from_iter(wanted.iter().map(|hook| json!({"name": hook["name"]})));
    (!hooks.is_empty()).then(|| json!({"$setElementOrder/webhooks": order, "webhooks": hooks}))
}

fn namesake<'a>(container: &Value, stored: &'a DynamicObject) -> Option<&'a Value> {
    let containers = stored.data.pointer(CONTAINERS)?.as_array()?;
    containers
        .iter()
        .find(|one| one["name"] == container["name"])
}

/// Whether anything but our own apply manages a part of the container's `field`.
fn others_wrote(stored: &DynamicObject, container: &Value, field: &str) -> bool {
    let key = json!({"name": container["name"]});
    let path = format!("/f:spec/f:template/f:spec/f:containers/k:{key}/f:{field}");
    let mut entries = stored.metadata.managed_fields.iter().flatten();
    entries.any(|entry| {
        let is_ours = entry.manager.as_deref() == Some(keys::MANAGER)
            && entry.operation.as_deref() == Some("Apply");
        let fields = entry.fields_v1.as_ref();
        !is_ours && fields.is_some_and(|fields| fields.0.pointer(&path).is_some())
    })
}

/// Without what controllers may write between our read and our write.
fn as_authored(mut object: DynamicObject) -> Value {
    object.data["status"].take();
    if let Some(Value::Array(hooks)) = object.data.get_mut("webhooks") {
        for hook in hooks {
            hook["clientConfig"]["caBundle"].take();
        }
    }
    let mut annotations = object.metadata.annotations.unwrap_or_default();
    annotations.remove("deployment.kubernetes.io/revision");
    json!([object.metadata.labels, annotations, object.data])
}

/// Whether `whole` is `part` with more fields, as after the API server's defaults.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), _) => fields
            .iter()
            .all(|(name, field)| is_within(field, &whole[name])),
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(a, b)| is_within(a, b))
        }
        _ => part == whole,
    }
}
