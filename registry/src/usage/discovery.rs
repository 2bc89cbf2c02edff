//! Asking the hub at which version it serves a source.

use fleet_client::query::{self, ApiError};
use fleet_core::json::Node;
use fleet_tools::usage::Source;
use http::StatusCode;
use kube::Client;

pub(super) struct Served {
    /// The path of a group's version, such as `/apis/core.oam.dev/v1beta1`.
    pub api: String,
    pub kind: String,
}

pub(super) fn api_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{version}"),
        _ => format!("/apis/{group}/{version}"),
    }
}

/// `None` if the hub does not serve `source`.
pub(super) async fn discover(source: &Source, client: &Client) -> Result<Option<Served>, ApiError> {
    let apis = match source.group.as_str() {
        "" => vec![api_path("", "v1")],
        group => query::get(client, &format!("/apis/{group}"), apis_by_preference)
            .await?
            .unwrap_or_default(),
    };
    for api in apis {
        let kind = query::get(client, &api, |list| kind_of(&source.resource, list)).await?;
        if let Some(kind) = kind.flatten() {
            return Ok(Some(Served { api, kind }));
        }
    }
    match source.kind().and_then(|kind| kind.version) {
        Some(_) => Ok(None),
        None => defined_by_crd(source, client).await,
    }
}

/// The API server takes a new CRD's objects before discovery lists it. A reader who may not get
/// CRDs must rely on discovery.
async fn defined_by_crd(source: &Source, client: &Client) -> Result<Option<Served>, ApiError> {
    let served = |crd: Node<'_>| {
        let [names, versions] = crd.get("spec").fields(["names", "versions"]);
        let mut versions = versions.items().into_iter();
        let version = versions.find(|version| version.get("served").decode() == Some(true))?;
        Some(Served {
            api: api_path(&source.group, &version.get("name").text()?),
            kind: names.get("kind").text()?.into(),
        })
    };
    let crd = source.qualified_resource();
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{crd}");
    match query::get(client, &path, served).await {
        Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(None),
        found => found.map(Option::flatten),
    }
}

fn kind_of(resource: &str, list: Node<'_>) -> Option<String> {
    let mut listed = list.get("resources").items().into_iter();
    let found = listed.find(|it| it.get("name").text().as_deref() == Some(resource))?;
    found.get("kind").text().map(String::from)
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
