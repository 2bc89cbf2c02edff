//! Reading and writing any object as JSON.
//!
//! An object is addressed by its [`Kind`] and `NAME` or `NAMESPACE/NAME`. A refusal is an error that
//! shows the server's message, and downcasts to [`Reply`](crate::web::Reply).

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::{Value, json};

use crate::background::lock;
use crate::{Kubeconfig, eventually, unique};

/// An `apiVersion` and a `kind`.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

/// The kinds that most suites use.
pub mod kinds {
    use super::Kind;

    pub const NAMESPACE: Kind = Kind("v1", "Namespace");
    pub const SECRET: Kind = Kind("v1", "Secret");
    pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap");
    pub const SERVICE: Kind = Kind("v1", "Service");
    pub const SERVICE_ACCOUNT: Kind = Kind("v1", "ServiceAccount");
    pub const EVENT: Kind = Kind("v1", "Event");
    pub const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment");
    pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");
    pub const CRD: Kind = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const CLUSTER_ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "ClusterRole");
    pub const CLUSTER_ROLE_BINDING: Kind =
        Kind("rbac.authorization.k8s.io/v1", "ClusterRoleBinding");
    pub const VALIDATING: Kind = Kind(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
    );
    pub const MUTATING: Kind = Kind(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
    );
    pub const APPLICATION: Kind = Kind("core.oam.dev/v1beta1", "Application");
    pub const RESOURCE_TRACKER: Kind = Kind("core.oam.dev/v1beta1", "ResourceTracker");
    pub const POLICY: Kind = Kind("core.oam.dev/v1alpha1", "Policy");
    pub const WORKFLOW: Kind = Kind("core.oam.dev/v1alpha1", "Workflow");
    pub const MANAGED_CLUSTER: Kind =
        Kind("cluster.open-cluster-management.io/v1", "ManagedCluster");
    pub const MANIFEST_WORK: Kind = Kind("work.open-cluster-management.io/v1", "ManifestWork");
}

/// The plural of each kind met so far.
#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<String, String>>);

impl Kubeconfig {
    /// The URL path of a kind's objects in `namespace`; with `""`, of all of them.
    pub async fn collection(
        &self,
        Kind(version, kind): Kind<'_>,
        namespace: &str,
    ) -> Result<String> {
        let base = format!(
            "/{}/{version}",
            if version.contains('/') { "apis" } else { "api" }
        );
        let key = format!("{version} {kind}");
        let known = lock(&self.discovery.0).get(&key).cloned();
        let plural = match known {
            Some(plural) => plural,
            None => {
                let served = self.call(Method::GET, &base, &Value::Null).await?;
                let plural = (items(&served["resources"])
                    .filter(|resource| resource["kind"] == kind))
                .filter_map(|resource| resource["name"].as_str())
                .find(|name| !name.contains('/'))
                .with_context(|| format!("{key} is not served; is its CRD installed?"))?;
                lock(&self.discovery.0).insert(key, plural.to_owned());
                plural.to_owned()
            }
        };
        Ok(match namespace {
            "" => format!("{base}/{plural}"),
            _ => format!("{base}/namespaces/{namespace}/{plural}"),
        })
    }

    /// The URL path of one object.
    pub async fn locate(&self, kind: Kind<'_>, name: &str) -> Result<String> {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Ok(format!(
            "{}/{name}",
            self.collection(kind, namespace).await?
        ))
    }

    async fn collection_of(&self, object: &Value) -> Result<String> {
        let kind = Kind(text(&object["apiVersion"])?, text(&object["kind"])?);
        self.collection(
            kind,
            object["metadata"]["namespace"].as_str().unwrap_or_default(),
        )
        .await
    }

    async fn path_of(&self, object: &Value) -> Result<String> {
        Ok(format!(
            "{}/{}",
            self.collection_of(object).await?,
            text(&object["metadata"]["name"])?
        ))
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        self.request(method, path, body).await?.success()?.json()
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.call(Method::POST, &self.collection_of(object).await?, object)
            .await
    }

    /// Server-side apply, taking over any field.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.apply_text(&self.path_of(object).await?, object.to_string())
            .await
    }

    pub(crate) async fn apply_text(&self, path: &str, yaml: String) -> Result<Value> {
        let request = Request::patch(format!("{path}?fieldManager=sandbox&force=true"))
            .header(CONTENT_TYPE, "application/apply-patch+yaml");
        self.send(request.body(yaml.into_bytes())?)
            .await?
            .success()?
            .json()
    }

    pub async fn replace(&self, object: &Value) -> Result<Value> {
        self.call(Method::PUT, &self.path_of(object).await?, object)
            .await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, &self.locate(kind, name).await?, patch)
            .await
    }

    /// Merges `status` into the status subresource.
    pub async fn patch_status(&self, kind: Kind<'_>, name: &str, status: &Value) -> Result<Value> {
        let path = format!("{}/status", self.locate(kind, name).await?);
        self.call(Method::PATCH, &path, &json!({"status": status}))
            .await
    }

    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Result<Value> {
        self.find(kind, name)
            .await?
            .with_context(|| format!("there is no {} {name}", kind.1))
    }

    pub async fn find(&self, kind: Kind<'_>, name: &str) -> Result<Option<Value>> {
        let reply = self
            .request(Method::GET, &self.locate(kind, name).await?, &Value::Null)
            .await?;
        if reply.status == 404 {
            Ok(None)
        } else {
            reply.success()?.json().map(Some)
        }
    }

    /// The objects in `namespace`; with `""`, all of them.
    pub async fn list(&self, kind: Kind<'_>, namespace: &str) -> Result<Vec<Value>> {
        let mut list = self
            .call(
                Method::GET,
                &self.collection(kind, namespace).await?,
                &Value::Null,
            )
            .await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub async fn delete(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        self.call(
            Method::DELETE,
            &self.locate(kind, name).await?,
            &Value::Null,
        )
        .await
        .map(drop)
    }

    /// Waits until the object does not exist.
    pub async fn gone(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        eventually(&format!("{} {name} to go", kind.1), || async {
            let found = self.find(kind, name).await?;
            ensure!(
                found.is_none(),
                "it is there: {}",
                found.unwrap_or_default()["metadata"]
            );
            Ok(())
        })
        .await
    }

    /// Creates the namespace unless it exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await
            .map(drop)
    }

    /// Creates a namespace for one test, and returns its name.
    pub async fn new_namespace(&self, prefix: &str) -> Result<String> {
        let name = unique(prefix);
        self.ensure_namespace(&name).await?;
        Ok(name)
    }
}

/// The elements of a JSON array; none if it is anything else.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A JSON string.
pub fn text(field: &Value) -> Result<&str> {
    field
        .as_str()
        .with_context(|| format!("expected a string, found {field}"))
}
