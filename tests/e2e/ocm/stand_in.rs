//! A stand-in for Open Cluster Management. None of this is OCM: it does, in the same order and with
//! the same credentials, what OCM's hub controller, operator and agents do in a join and a detach.
//! It applies no workloads, and has no webhook, taints or lease expiry.

mod agent;
pub mod hub;
mod operator;

use std::time::Duration;

use anyhow::{Result, bail};
use fleet_tests::objects::{items, text};
use fleet_tests::{Kind, Kubeconfig, unbase64};
use serde_json::{Value, json};

use crate::support::has_finalizer;

const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "RoleBinding");

/// Plays the program that a container's arguments name. A work agent has its Secret mounted and
/// needs no right to it, so that is read through `volumes`.
pub async fn run(args: Vec<String>, account: Kubeconfig, volumes: Kubeconfig) -> Result<()> {
    let flag = |name: &str| args.iter().find_map(|arg| arg.strip_prefix(name));
    let (cluster, id) = (
        flag("--spoke-cluster-name=").unwrap_or_default(),
        flag("--agent-id="),
    );
    match (args[0].as_str(), args[1].as_str()) {
        ("/registration-operator", "klusterlet") => operator::run(&account).await,
        ("/registration-operator", "agent") => tokio::select! {
            ended = agent::register(&account, cluster, id) => ended,
            ended = agent::work(&volumes, cluster) => ended,
        },
        ("/registration", "agent") => agent::register(&account, cluster, None).await,
        ("/work", "agent") => agent::work(&volumes, cluster).await,
        _ => bail!("OCM has no program {args:?}"),
    }
}

/// Between two passes of a controller, which tries again whatever came of the last.
pub async fn pause(_outcome: Result<()>) {
    tokio::time::sleep(Duration::from_millis(150)).await;
}

/// The agent's bootstrap kubeconfig.
pub struct Bootstrap {
    pub hub: Kubeconfig,
    /// The cluster entry, with its name.
    entry: Value,
}

impl Bootstrap {
    pub fn read(secret: &Value) -> Result<Self> {
        let file: Value = serde_saphyr::from_str(&unbase64(&secret["data"]["kubeconfig"])?)?;
        let named = |list: &str, name: &Value| {
            items(&file[list])
                .find(|entry| entry["name"] == *name)
                .cloned()
                .unwrap_or_default()
        };
        let context = &named("contexts", &file["current-context"])["context"];
        let (entry, user) = (
            named("clusters", &context["cluster"]),
            named("users", &context["user"]),
        );
        Ok(Self {
            hub: connect(&entry, text(&user["user"]["token"])?)?,
            entry,
        })
    }
}

fn connect(entry: &Value, token: &str) -> Result<Kubeconfig> {
    let ca = unbase64(&entry["cluster"]["certificate-authority-data"])?;
    Kubeconfig::new("hub", text(&entry["cluster"]["server"])?, &ca, token)
}

/// `NAME` or `NAMESPACE/NAME`.
pub fn name_of(object: &Value) -> Result<String> {
    let name = text(&object["metadata"]["name"])?;
    Ok(match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    })
}

/// Adds or lifts finalizers, and gives the object as it then is.
async fn set_finalizers(
    api: &Kubeconfig,
    kind: Kind<'_>,
    object: &Value,
    names: &[&str],
    on: bool,
) -> Result<Value> {
    if names.iter().all(|name| has_finalizer(object, name) == on) {
        return Ok(object.clone());
    }
    let others = items(&object["metadata"]["finalizers"]).filter_map(Value::as_str);
    let mut finalizers: Vec<_> = others.filter(|other| !names.contains(other)).collect();
    finalizers.extend(names.iter().filter(|_| on));
    let metadata =
        json!({"resourceVersion": object["metadata"]["resourceVersion"], "finalizers": finalizers});
    api.patch(kind, &name_of(object)?, &json!({"metadata": metadata}))
        .await
}

/// Sets these conditions, in one write and only if one is new, and keeps the others.
async fn set_status(
    api: &Kubeconfig,
    kind: Kind<'_>,
    object: &Value,
    mut status: Value,
) -> Result<()> {
    let (old, new) = (&object["status"]["conditions"], status["conditions"].take());
    if items(&new).all(|condition| items(old).any(|known| known == condition)) {
        return Ok(());
    }
    let kept =
        items(old).filter(|known| items(&new).all(|condition| condition["type"] != known["type"]));
    status["conditions"] = kept.chain(items(&new)).cloned().collect();
    let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "status": status});
    let path = format!("{}/status", api.locate(kind, &name_of(object)?).await?);
    api.request(http::Method::PATCH, &path, &patch)
        .await?
        .success()
        .map(drop)
}

fn binding(role: &str, subject: Value) -> Value {
    json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}
