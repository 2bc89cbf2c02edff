//! Objects of any kind, from manifests and templates.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use fleet_client::{found, has_code};
use fleet_core::{
    foreign::{Conditions, ConditionsStatus},
    template::Template,
};
use fleet_registry::DryRun;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, Preconditions},
    core::{ApiResource, DynamicObject, GroupVersionKind, TypeMeta},
};
use serde::Deserialize;
use serde_json::Value;

/// A manifest and the cluster that it is meant for.
pub struct Object {
    api: Api<DynamicObject>,
    name: String,
    manifest: DynamicObject,
}

impl Object {
    pub fn new(client: &Client, manifest: &Value) -> Result<Self> {
        let manifest: DynamicObject = serde_json::from_value(manifest.clone())?;
        let types: &TypeMeta = manifest.types.as_ref().context("a manifest has no kind")?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        let api = match &manifest.metadata.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        Ok(Self {
            api,
            name: manifest
                .metadata
                .name
                .clone()
                .context("a manifest has no name")?,
            manifest,
        })
    }

    pub async fn get(&self) -> Result<Option<DynamicObject>> {
        found(self.api.get(&self.name).await).with_context(|| format!("cannot read {self}"))
    }

    /// A template's objects, in its order.
    pub fn render<const N: usize>(
        template: Template,
        values: &Value,
        client: &Client,
    ) -> Result<[Self; N]> {
        let manifests = template.render::<Value>(values)?;
        let objects: Result<Vec<_>> = manifests
            .iter()
            .map(|manifest| Self::new(client, manifest))
            .collect();
        <[Self; N]>::try_from(objects?)
            .map_err(|objects| anyhow!("a template has {} objects, not {N}", objects.len()))
    }

    /// Server-side apply. Gives the result, if the API server made one.
    pub async fn apply(&self, dry_run: DryRun) -> Result<Option<DynamicObject>> {
        let applied = dry_run
            .send(self.api.patch(
                &self.name,
                &dry_run.patch().force(),
                &Patch::Apply(&self.manifest),
            ))
            .await;
        self.written(applied, dry_run)
    }

    /// A strategic merge patch.
    pub async fn merge(&self, patch: &Value, dry_run: DryRun) -> Result<()> {
        let (params, patch) = (dry_run.patch(), Patch::Strategic(patch));
        let merged = dry_run
            .send(self.api.patch(&self.name, &params, &patch))
            .await;
        self.written(merged.map(drop), dry_run)
    }

    /// Creates it, or leaves the one that is there as it is.
    pub async fn create_if_absent(&self, dry_run: DryRun) -> Result<()> {
        match dry_run
            .send(self.api.create(&dry_run.post(), &self.manifest))
            .await
        {
            Err(error) if has_code(&error, 409) => Ok(()),
            created => self.written(created.map(drop), dry_run),
        }
    }

    fn written<T: Default>(&self, result: kube::Result<T>, dry_run: DryRun) -> Result<T> {
        match result {
            // What it depends on was made by the same dry run, and so is not there.
            Err(error) if dry_run.is_on() && has_code(&error, 404) => Ok(T::default()),
            other => other.with_context(|| format!("cannot write {self}")),
        }
    }

    /// Says whether there was anything to delete.
    pub async fn delete(&self, dry_run: DryRun) -> Result<bool> {
        if dry_run == DryRun::Client {
            return Ok(self.get().await?.is_some());
        }
        let deleted = found(self.api.delete(&self.name, &dry_run.delete()).await);
        Ok(deleted
            .with_context(|| format!("cannot delete {self}"))?
            .is_some())
    }

    /// Fails with 409 if it is no longer at that resource version.
    pub async fn delete_version(&self, resource_version: Option<String>) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            resource_version,
            uid: None,
        });
        let deleted = found(self.api.delete(&self.name, &params).await);
        deleted
            .map(drop)
            .with_context(|| format!("cannot delete {self}"))
    }
}

/// The conditions of an object of any kind.
pub fn conditions_of(object: &DynamicObject) -> Conditions {
    let status = ConditionsStatus::deserialize(&object.data["status"]);
    status.unwrap_or_default().conditions
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self
            .manifest
            .types
            .as_ref()
            .map(|types| types.kind.to_lowercase())
            .unwrap_or_default();
        write!(f, "{kind}/{}", self.name)
    }
}
