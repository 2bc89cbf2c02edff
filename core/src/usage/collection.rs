//! Listing and fetching the objects of one source, at the version that the hub serves.

use std::fmt;
use std::sync::Arc;

use http::StatusCode;
use kube::Client;

use super::api::{self, ApiError, Form, Query};
use super::digests::{Digests, FEW_NAMES};
use super::entry::Entry;
use super::index::Usage;
use super::json::Node;
use super::lookup::UsageUnknown;
use super::record::{Record, User};
use super::shape::Shape;
use super::source::Source;
use crate::keys::label::ARGOCD_SECRET_TYPE;
use crate::keys::{LOCAL, SYSTEM_NAMESPACE};

/// A source at the version that the hub serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Collection {
    source: Source,
    api: String,
    kind: Arc<str>,
    is_compact: bool,
}

impl Collection {
    /// `api` is the path of a group's version, such as `/apis/core.oam.dev/v1beta1`. `kind` is
    /// what messages call the objects.
    pub(super) fn new(source: &Source, api: String, kind: &str) -> Self {
        Self {
            source: source.clone(),
            api,
            kind: kind.into(),
            is_compact: false,
        }
    }

    /// Of an object that names many clusters, its entries then keep only digests. They still tell
    /// who uses a given cluster, but the names cannot be listed.
    pub fn compact(self) -> Self {
        Self {
            is_compact: true,
            ..self
        }
    }

    /// How much of an object [`Self::entry`] needs.
    pub fn form(&self) -> Form {
        if self.source.shape == Shape::Work {
            Form::Metadata
        } else {
            Form::Whole
        }
    }

    pub fn query(&self, form: Form) -> Query {
        self.query_in(None, form)
    }

    fn query_in(&self, namespace: Option<&str>, form: Form) -> Query {
        let query = Query::new(self.path_in(namespace), form);
        match self.source.shape {
            Shape::ArgoSecret => query.labelled(&format!("{ARGOCD_SECRET_TYPE}=cluster")),
            _ => query,
        }
    }

    /// A consistent list, as [`Query::list`]; `None` if the CRD is not installed.
    pub async fn list(
        &self,
        client: &Client,
        form: Form,
        visit: impl FnMut(Node<'_>),
    ) -> Result<Option<String>, UsageUnknown> {
        let error = match self.query(form).list(client, visit).await {
            Ok(version) => return Ok(Some(version)),
            Err(error) => error,
        };
        let unknown = |reason: &dyn fmt::Display| Err(UsageUnknown::new(&self.source, reason));
        let not_found = error.is(StatusCode::NOT_FOUND);
        // Authorization comes first, so a missing CRD looks forbidden to whoever has no right to it.
        if !not_found && !error.is(StatusCode::FORBIDDEN) {
            return unknown(&error);
        }
        match self.source.discover(client).await {
            Ok(None) => Ok(None),
            Ok(Some(served)) if not_found && served.api != self.api => {
                let (served, expected) = (served.api, &self.api);
                unknown(&format_args!(
                    "the hub serves it at {served}, not at {expected}"
                ))
            }
            // One of several API servers may not have heard of a new CRD yet.
            Ok(Some(_)) if not_found => unknown(&"the hub lists it, but did not serve it"),
            // Discovery failed, so it may be served at another version.
            Err(failure) if not_found && !failure.is(StatusCode::FORBIDDEN) => unknown(&failure),
            _ if not_found => Ok(None),
            _ => unknown(&error),
        }
    }

    pub async fn scan(&self, client: &Client) -> Result<Usage, UsageUnknown> {
        let mut usage = Usage::default();
        let mut outcome = Ok(());
        self.list(client, self.form(), |object| {
            if outcome.is_ok() {
                outcome = usage.add_entry(&self.entry(object));
            }
        })
        .await?;
        outcome.map(|()| usage)
    }

    /// A resource version at or past every change that the hub acknowledged before this call.
    ///
    /// It is that of a consistent list of one name. The name must come with a namespace if the
    /// objects have one, or the API server reads them all to look for it.
    pub async fn latest_version(
        &self,
        client: &Client,
        is_namespaced: bool,
    ) -> Result<String, ApiError> {
        let query = self.query_in(is_namespaced.then_some(SYSTEM_NAMESPACE), Form::Metadata);
        query.named(LOCAL).list(client, |_| ()).await
    }

    fn path_in(&self, namespace: Option<&str>) -> String {
        let namespace = self.source.namespace().or(namespace);
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}"));
        format!(
            "{}{}/{}",
            self.api,
            scope.unwrap_or_default(),
            self.source.resource
        )
    }

    /// The current entry of one object; `None` if it is gone.
    pub async fn fetch_entry(
        &self,
        client: &Client,
        user: &User,
    ) -> Result<Option<Entry>, UsageUnknown> {
        // An integration brings no right to `get`.
        if let Shape::ArgoApplication | Shape::ArgoSecret | Shape::Flux { .. } = self.source.shape {
            let query = self.query_in(user.namespace.as_deref(), Form::Whole);
            let (query, mut found) = (query.named(&user.name), None);
            let listed = query.list(client, |object| found = Some(self.entry(object)));
            listed
                .await
                .map_err(|error| UsageUnknown::new(user, error))?;
            return Ok(found);
        }
        // Only custom resources are sure to have names that need no escaping.
        let name = url::form_urlencoded::byte_serialize(user.name.as_bytes())
            .collect::<String>()
            .replace('+', "%20");
        let path = format!("{}/{name}", self.path_in(user.namespace.as_deref()));
        api::get(client, &path, |object| self.entry(object))
            .await
            .map_err(|error| UsageUnknown::new(user, error))
    }

    /// Which object this is, and its resource version. Metadata is enough.
    pub fn identify(&self, object: Node<'_>) -> (User, Box<str>) {
        self.identify_by(object.get("metadata"))
    }

    fn identify_by(&self, metadata: Node<'_>) -> (User, Box<str>) {
        let fields = metadata.fields(["namespace", "name", "resourceVersion"]);
        let [namespace, name, version] = fields.map(|field| field.text().map(Box::<str>::from));
        (
            User {
                kind: Arc::clone(&self.kind),
                namespace,
                name: name.unwrap_or_default(),
            },
            version.unwrap_or_default(),
        )
    }

    pub fn entry(&self, object: Node<'_>) -> Entry {
        let metadata = object.get("metadata");
        let (user, version) = self.identify_by(metadata);
        let (shape, labels) = (&self.source.shape, metadata.get("labels"));
        let mut clusters = shape.clusters(object, labels, &user).map_err(Box::from);
        let digests = match &mut clusters {
            Ok(names) if self.is_compact && names.len() > FEW_NAMES => {
                Some(Digests::of(&std::mem::take(names)))
            }
            _ => None,
        };
        let (role, keys) = shape.ties(object, labels, &user);
        let record = Record {
            user: Arc::new(user),
            version,
            clusters,
        };
        Entry {
            record,
            size: object.size(),
            role,
            keys: keys.into(),
            digests,
        }
    }
}
