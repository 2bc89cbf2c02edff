//! The objects that these controllers work on, and ways to wait for what they do.

use anyhow::{Context, Result, ensure};
use fleet_tests::objects::{items, text};
use fleet_tests::{Kind, Kubeconfig, base64, eventually, kinds, unique};
use serde_json::{Value, json};

pub const GITOPS_CRD: &str = "gitopsclusters.gitops.weave.works";
pub const CLUSTER_CRD: &str = "clusters.cluster.x-k8s.io";
pub const VMC_CRD: &str = "verrazzanomanagedclusters.clusters.verrazzano.io";

pub const GITOPS_CLUSTER: Kind = Kind("gitops.weave.works/v1alpha1", "GitopsCluster");
pub const CLUSTER: Kind = Kind("cluster.x-k8s.io/v1beta2", "Cluster");
pub const VMC: Kind = Kind(
    "clusters.verrazzano.io/v1alpha1",
    "VerrazzanoManagedCluster",
);

/// An object at `NAMESPACE/NAME`, with `fields` beside its metadata.
pub fn object(Kind(version, kind): Kind, path: &str, mut fields: Value) -> Value {
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    fields["apiVersion"] = version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    fields["metadata"]["namespace"] = namespace.into();
    fields
}

pub fn secret(path: &str, entries: &[(&str, &str)]) -> Value {
    let data = entries.iter().map(|(key, value)| (*key, base64(value)));
    object(
        kinds::SECRET,
        path,
        json!({"data": data.collect::<Value>()}),
    )
}

pub fn kubeconfig_secret(path: &str, kubeconfig: &Kubeconfig) -> Result<Value> {
    Ok(secret(path, &[("value", &kubeconfig.text()?)]))
}

/// A GitopsCluster whose `field`, `secretRef` or `capiClusterRef`, has its own name.
pub fn gitops_cluster(path: &str, field: &str) -> Value {
    object(
        GITOPS_CLUSTER,
        path,
        json!({"spec": {field: {"name": name_of(path)}}}),
    )
}

pub fn cluster(path: &str) -> Value {
    object(CLUSTER, path, json!({"spec": {"paused": false}}))
}

pub async fn set_cluster_status(
    hub: &Kubeconfig,
    path: &str,
    phase: &str,
    control_plane: bool,
) -> Result<()> {
    let status =
        json!({"phase": phase, "initialization": {"controlPlaneInitialized": control_plane}});
    hub.patch_status(CLUSTER, path, &status).await.map(drop)
}

/// `NAMESPACE/NAME` in a new namespace, with a name that no other test has.
pub async fn new_path(hub: &Kubeconfig) -> Result<String> {
    Ok(format!(
        "{}/{}",
        hub.new_namespace("team").await?,
        unique("east")
    ))
}

pub fn name_of(path: &str) -> &str {
    path.split_once('/').map_or(path, |(_, name)| name)
}

pub fn namespace_of(path: &str) -> &str {
    path.split_once('/').map_or("", |(namespace, _)| namespace)
}

/// Sets an annotation, or with null removes it.
pub async fn annotate(
    hub: &Kubeconfig,
    kind: Kind<'_>,
    path: &str,
    key: &str,
    value: Value,
) -> Result<()> {
    hub.patch(
        kind,
        path,
        &json!({"metadata": {"annotations": {key: value}}}),
    )
    .await
    .map(drop)
}

/// Changes the object in a way that means nothing, which brings on a pass.
pub async fn touch(hub: &Kubeconfig, kind: Kind<'_>, path: &str) -> Result<()> {
    annotate(hub, kind, path, "touched", unique("at").into()).await
}

/// Deletes every object of the kind, whatever its finalizers.
pub async fn clear(hub: &Kubeconfig, kind: Kind<'_>, namespace: &str) -> Result<()> {
    for object in hub.list(kind, namespace).await? {
        let metadata = &object["metadata"];
        let path = format!(
            "{}/{}",
            text(&metadata["namespace"])?,
            text(&metadata["name"])?
        );
        if metadata["finalizers"].is_array() {
            hub.patch(kind, &path, &json!({"metadata": {"finalizers": null}}))
                .await?;
        }
        if metadata["deletionTimestamp"].is_null() {
            hub.delete(kind, &path).await?;
        }
    }
    Ok(())
}

/// Does what a real API server does for itself. Endpoints may not hold loopback addresses, so
/// tests use those reserved for documentation; they end up as text, and are never dialled.
pub async fn publish_endpoints(hub: &Kubeconfig, addresses: Value) -> Result<()> {
    let subsets = match items(&addresses).count() {
        0 => json!([]),
        _ => json!([{"addresses": addresses, "ports": [{"name": "https", "port": 8443}]}]),
    };
    let endpoints = object(
        Kind("v1", "Endpoints"),
        "default/kubernetes",
        json!({"subsets": subsets}),
    );
    hub.apply(&endpoints).await.map(drop)
}

/// Waits until the object passes `test`, and returns it.
pub async fn once(
    hub: &Kubeconfig,
    kind: Kind<'_>,
    path: &str,
    test: impl Fn(&Value) -> bool,
) -> Result<Value> {
    eventually(&format!("{} {path}", kind.1), || async {
        let object = hub.get(kind, path).await?;
        ensure!(test(&object), "it is {object}");
        Ok(object)
    })
    .await
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let found = items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind);
    found.unwrap_or(&Value::Null)
}

/// Waits for a GitopsCluster's condition, written `Type=Status Reason`, and returns the object.
pub async fn reports(hub: &Kubeconfig, path: &str, wanted: &str) -> Result<Value> {
    reports_with(hub, path, wanted, "").await
}

/// [`reports`], with `words` in the message.
pub async fn reports_with(
    hub: &Kubeconfig,
    path: &str,
    wanted: &str,
    words: &str,
) -> Result<Value> {
    let (kind, rest) = wanted.split_once('=').context("no type")?;
    let (status, reason) = rest.split_once(' ').context("no reason")?;
    let holds = |object: &Value| {
        let found = condition(object, kind);
        let says = found["message"]
            .as_str()
            .is_some_and(|message| message.contains(words));
        found["status"] == status && found["reason"] == reason && says
    };
    once(hub, GITOPS_CLUSTER, path, holds)
        .await
        .with_context(|| format!("wanted {wanted} {words:?}"))
}

pub async fn events(hub: &Kubeconfig, path: &str) -> Result<Vec<Value>> {
    let mut events = hub.list(kinds::EVENT, namespace_of(path)).await?;
    events.retain(|event| event["involvedObject"]["name"] == name_of(path));
    Ok(events)
}

/// Waits for an event about the object with this reason and `words` in its message.
pub async fn told(hub: &Kubeconfig, path: &str, reason: &str, words: &str) -> Result<Value> {
    eventually(
        &format!("event {reason} {words:?} about {path}"),
        || async {
            let events = events(hub, path).await?;
            let says = |event: &Value| {
                event["message"]
                    .as_str()
                    .unwrap_or_default()
                    .contains(words)
            };
            let found = events
                .iter()
                .find(|event| event["reason"] == reason && says(event));
            let said: Vec<_> = events
                .iter()
                .map(|event| format!("{} {}", event["reason"], event["message"]))
                .collect();
            found
                .cloned()
                .with_context(|| format!("there are {said:#?}"))
        },
    )
    .await
}

/// Kubeconfigs that ask for a program to be run or a file to be read, each with the word that its
/// refusal must have. All would work if obeyed; the programs would also create `marker`.
pub fn kubeconfigs_that_reach_outside(
    member: &Kubeconfig,
    marker: &std::path::Path,
) -> Result<Vec<(&'static str, String)>> {
    use fleet_tests::scratch::file;
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": member.token()?}});
    let script = format!("touch '{}'; echo '{credential}'", marker.display());
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh", "args": ["-c", script]});
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": marker}});
    let with = |pointer: &str, entry: Value| -> Result<String> {
        let mut document = member.document();
        *document.pointer_mut(pointer).context("no such entry")? = entry;
        Ok(document.to_string())
    };
    let ca =
        json!({"server": member.server(), "certificate-authority": file("ca", member.ca_pem())?});
    Ok(vec![
        ("exec", with("/users/0/user", json!({"exec": exec}))?),
        (
            "auth-provider",
            with("/users/0/user", json!({"auth-provider": provider}))?,
        ),
        (
            "tokenFile",
            with(
                "/users/0/user",
                json!({"tokenFile": file("token", member.token()?)?}),
            )?,
        ),
        ("certificate-authority", with("/clusters/0/cluster", ca)?),
    ])
}
