//! The kinds of object that can name a cluster, and where a hub serves them.

use std::fmt;

use http::StatusCode;
use kube::Client;

use super::api::{self, ApiError};
use super::argocd;
use super::collection::Collection;
use super::json::Node;
use super::lookup::UsageUnknown;
use super::shape::Shape;
use crate::integrations::{CopyKind, Integrations};
use crate::policy::Policy;

/// A resource whose objects can name clusters. Its CRD may or may not be installed.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    group: String,
    pub(super) resource: String,
    /// `None` if every namespace is read.
    namespace: Option<String>,
    pub(super) shape: Shape,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.qualified_resource())?;
        self.namespace
            .iter()
            .try_for_each(|it| write!(f, " in {it}"))
    }
}

impl Source {
    fn new(group: &str, resource: &str, shape: Shape) -> Self {
        Self {
            group: group.into(),
            resource: resource.into(),
            namespace: None,
            shape,
        }
    }

    /// The built-in sources, then the policy's.
    pub fn all(policy: &Policy) -> Vec<Self> {
        let source = Self::new;
        let built_in = [
            source("core.oam.dev", "applications", Shape::Application),
            source("core.oam.dev", "policies", Shape::Policy),
            source("core.oam.dev", "workflows", Shape::Workflow),
            source("core.oam.dev", "resourcetrackers", Shape::Tracker),
            source(
                "work.open-cluster-management.io",
                "manifestworks",
                Shape::Work,
            ),
        ];
        let rules = policy.usage_rules.iter();
        let rules = rules.map(|rule| {
            source(
                &rule.group,
                &rule.resource,
                Shape::Rule(rule.json_path.clone()),
            )
        });
        built_in.into_iter().chain(rules).collect()
    }

    /// What the integrations add. `registry` is the registry namespace.
    pub fn of_integrations(integrations: &Integrations, registry: &str) -> Vec<Self> {
        let within = |namespace: &str, source| Self {
            namespace: Some(namespace.into()),
            ..source
        };
        let mut sources = Vec::new();
        for namespace in integrations.argocd_namespaces() {
            sources.push(within(
                namespace,
                Self::new("", "secrets", Shape::ArgoSecret),
            ));
        }
        if !sources.is_empty() {
            sources.push(Self::new(
                argocd::GROUP,
                "applications",
                Shape::ArgoApplication,
            ));
        }
        for entry in integrations.published(CopyKind::Flux) {
            let is_in_registry = entry.namespace == registry;
            for (group, resource) in [
                ("kustomize.toolkit.fluxcd.io", "kustomizations"),
                ("helm.toolkit.fluxcd.io", "helmreleases"),
            ] {
                let source = Self::new(group, resource, Shape::Flux { is_in_registry });
                sources.push(within(&entry.namespace, source));
            }
        }
        sources
    }

    /// As `PLURAL.GROUP`.
    pub fn qualified_resource(&self) -> String {
        self.qualify(&self.resource)
    }

    /// The one namespace that is read, if not all are.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Where to read this source; `None` if the hub does not serve it. The built-in ones skip
    /// discovery, which can lag behind a new CRD, and so may still turn out to be absent.
    pub async fn locate(&self, client: &Client) -> Result<Option<Collection>, UsageUnknown> {
        let (version, kind) = match self.shape {
            Shape::Application => ("v1beta1", "Application"),
            Shape::Policy => ("v1alpha1", "Policy"),
            Shape::Workflow => ("v1alpha1", "Workflow"),
            Shape::Tracker => ("v1beta1", "ResourceTracker"),
            Shape::Work => ("v1", "ManifestWork"),
            Shape::ArgoApplication => {
                let api = format!("/apis/{}/v1alpha1", self.group);
                return Ok(Some(self.served_at(api, "Application")));
            }
            Shape::ArgoSecret => return Ok(Some(self.served_at("/api/v1".into(), "Secret"))),
            Shape::Rule(_) | Shape::Flux { .. } => {
                return self
                    .discover(client)
                    .await
                    .map_err(|error| UsageUnknown::new(self, error));
            }
        };
        let api = format!("/apis/{}/{version}", self.group);
        Ok(Some(Collection::new(self, api, kind)))
    }

    pub(super) async fn discover(&self, client: &Client) -> Result<Option<Collection>, ApiError> {
        let apis = if self.group.is_empty() {
            vec!["/api/v1".to_owned()]
        } else {
            api::get(client, &format!("/apis/{}", self.group), apis_by_preference)
                .await?
                .unwrap_or_default()
        };
        for api in apis {
            if let Some(kind) = self.kind_served_by(client, &api).await? {
                return Ok(Some(self.served_at(api, &kind)));
            }
        }
        match self.shape {
            Shape::Rule(_) | Shape::Flux { .. } => self.defined_by_crd(client).await,
            _ => Ok(None),
        }
    }

    /// The API server takes a new CRD's objects before discovery lists it. A reader who may not
    /// get CRDs must rely on discovery.
    async fn defined_by_crd(&self, client: &Client) -> Result<Option<Collection>, ApiError> {
        let served = |crd: Node<'_>| {
            let [names, versions] = crd.get("spec").fields(["names", "versions"]);
            let mut versions = versions.items().into_iter();
            let version = versions.find(|version| version.get("served").decode() == Some(true))?;
            let api = format!("/apis/{}/{}", self.group, version.get("name").text()?);
            Some(self.served_at(api, &names.get("kind").text()?))
        };
        let crd = self.qualified_resource();
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
        match api::get(client, &path, served).await {
            Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(None),
            found => found.map(Option::flatten),
        }
    }

    fn served_at(&self, api: String, kind: &str) -> Collection {
        Collection::new(self, api, &self.qualify(kind))
    }

    async fn kind_served_by(&self, client: &Client, api: &str) -> Result<Option<String>, ApiError> {
        let kind = |list: Node<'_>| {
            list.get("resources")
                .items()
                .into_iter()
                .find_map(|resource| {
                    let [name, kind] = resource.fields(["name", "kind"]).map(Node::text);
                    kind.filter(|_| name.as_deref() == Some(&self.resource))
                        .map(String::from)
                })
        };
        Ok(api::get(client, api, kind).await?.flatten())
    }

    fn qualify(&self, name: &str) -> String {
        if self.group.is_empty() {
            name.into()
        } else {
            format!("{name}.{}", self.group)
        }
    }
}

fn apis_by_preference(group: Node<'_>) -> Vec<String> {
    let [preferred, all] = group.fields(["preferredVersion", "versions"]);
    let versions = std::iter::once(preferred).chain(all.items());
    let mut apis: Vec<_> = versions
        .filter_map(|version| Some(format!("/apis/{}", version.get("groupVersion").text()?)))
        .collect();
    apis.dedup();
    apis
}
