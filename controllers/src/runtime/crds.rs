//! Following CRDs as they come, go and return.
//!
//! A CRD counts as served from when it is established until it is gone. That includes the time it
//! spends terminating, which ends only once its objects' finalizers have been dealt with.

use std::future::{pending, ready};

use fleet_client::watch::Event;
use fleet_core::foreign::{Conditions, Crd};
use futures::future::{Either, select};
use futures::stream::{BoxStream, StreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ApiResource;
use serde::Deserialize;

use super::CustomObject;
use super::context::Context;

/// A CustomResourceDefinition, without the schemas that make up most of it.
type Definition = CustomObject<DefinitionSpec, DefinitionStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
struct DefinitionSpec {
    versions: Vec<DefinedVersion>,
}

#[derive(Clone, Debug, Deserialize)]
struct DefinedVersion {
    name: String,
    served: bool,
    storage: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DefinitionStatus {
    conditions: Conditions,
}

/// How `crd` is served, given its definition on the hub.
fn served_as(crd: &Crd, definition: &Definition) -> Option<ApiResource> {
    let status = definition.status.get().ok()?;
    status.conditions.require("Established").ok()?;
    let defined = &definition.spec.get().ok()?.versions;
    let served = crd.versions.iter().filter_map(|name| {
        let version = defined.iter().find(|version| version.name == *name)?;
        version.served.then_some((name, version.storage))
    });
    let (version, _) = served.min_by_key(|(_, is_storage)| !is_storage)?;
    Some(crd.at(version))
}

impl Context {
    /// How `crd` is served (`None`: it is not), now and after each change, without end. Nothing
    /// comes while the hub cannot be read. A CRD that was made anew is announced again.
    pub fn served(&self, crd: &Crd) -> BoxStream<'static, Option<ApiResource>> {
        let (context, crd, name) = (self.clone(), *crd, crd.name());
        let api = self.typed_api(&ApiResource::erase::<CustomResourceDefinition>(&()), None);
        let identify = move |definition: Definition| {
            Some((served_as(&crd, &definition)?, definition.metadata.uid))
        };
        let mut announced = None;
        let mut announcement = move |event: Event<Option<(ApiResource, Option<String>)>>| {
            let state = match event {
                Event::Reset(mut listed) => listed.pop().flatten(),
                Event::Apply(state) => state,
                Event::Delete(_) => None,
                Event::Heartbeat | Event::Failed(_) => return None,
            };
            if announced.replace(state.clone()).as_ref() == Some(&state) {
                return None;
            }
            context
                .metrics
                .set_crd_served(context.name, &name, state.is_some());
            match &state {
                Some((resource, _)) => {
                    tracing::info!(crd = name, version = resource.version, "the CRD is served")
                }
                None => tracing::info!(crd = name, versions = ?crd.versions, "waiting for the CRD"),
            }
            Some(state.map(|(resource, _)| resource))
        };
        self.objects(api, Some(&crd.name()), identify)
            .filter_map(move |event| ready(announcement(event)))
            .boxed()
    }

    /// Runs `work` with or without `crd`, dropping it and starting over whenever that changes.
    /// Ends when `work` does.
    pub async fn with_optional<F: Future>(
        &self,
        crd: &Crd,
        mut work: impl FnMut(Option<ApiResource>) -> F,
    ) -> F::Output {
        let mut changes = self.served(crd);
        let mut latest = changes.next().await;
        while let Some(resource) = latest {
            match select(changes.next(), Box::pin(work(resource))).await {
                Either::Left((change, _)) => latest = change,
                Either::Right((output, _)) => return output,
            }
        }
        pending().await
    }

    /// Runs `work` whenever `crd` is served, and drops it when that ends. Ends when `work` does.
    pub async fn while_served<F: Future>(
        &self,
        crd: &Crd,
        mut work: impl FnMut(ApiResource) -> F,
    ) -> F::Output {
        let work_or_wait = |resource| match resource {
            Some(resource) => Either::Left(work(resource)),
            None => Either::Right(pending()),
        };
        self.with_optional(crd, work_or_wait).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn version_used(established: &str, versions: &[(&str, bool, bool)]) -> Option<String> {
        let crd = Crd {
            group: "a.example",
            plural: "bs",
            kind: "B",
            versions: &["v2", "v1"],
        };
        let versions: Vec<Value> = versions
            .iter()
            .map(|(name, served, storage)| json!({"name": name, "served": served, "storage": storage}))
            .collect();
        let definition = json!({
            "metadata": {},
            "spec": {"versions": versions},
            "status": {"conditions": [{"type": "Established", "status": established}]},
        });
        Some(served_as(&crd, &serde_json::from_value(definition).unwrap())?.version)
    }

    #[test]
    fn the_storage_version_wins_and_then_the_best_one_served() {
        let used = |versions| version_used("True", versions);
        assert_eq!(
            used(&[("v1", true, true), ("v2", true, false)]).unwrap(),
            "v1"
        );
        assert_eq!(
            used(&[("v1", true, false), ("v2", true, false), ("v3", true, true)]).unwrap(),
            "v2"
        );
        assert_eq!(
            used(&[("v1", true, false), ("v2", false, true)]).unwrap(),
            "v1"
        );
    }

    #[test]
    fn a_crd_that_is_not_established_or_not_understood_is_not_served() {
        assert_eq!(version_used("False", &[("v1", true, true)]), None);
        assert_eq!(version_used("True", &[("v3", true, true)]), None);
    }
}
