//! Listing and fetching the objects of one source, at the version that the hub serves.

use std::fmt;
use std::sync::Arc;

use fleet_client::query::{self, ApiError, Form, Query};
use fleet_core::json::Node;
use fleet_core::keys::{LOCAL, SYSTEM_NAMESPACE, label::COPY_OF};
use fleet_tools::usage::{Entry, ObjectId, Scope, Source, Usage, UsageUnknown};
use http::StatusCode;
use kube::Client;

use super::discovery::{api_path, discover};
use crate::copies::can_be_labelled;

/// A source at the version that the hub serves.
#[derive(Clone, Debug, PartialEq)]
pub struct Collection {
    source: Source,
    api: String,
    /// What messages call the objects.
    kind: Arc<str>,
    is_compact: bool,
    /// A label selector beside the source's own.
    narrowed: Option<String>,
}

impl Collection {
    /// `None` if the hub does not serve `source`. A kind with a fixed version skips discovery, which
    /// can lag behind a new CRD, and so may still turn out to be absent.
    pub async fn locate(source: &Source, client: &Client) -> Result<Option<Self>, UsageUnknown> {
        let at = |api, kind: &str| Self {
            source: source.clone(),
            api,
            kind: kind.into(),
            is_compact: false,
            narrowed: None,
        };
        if let Some(kind) = source.kind()
            && let Some(version) = kind.version
        {
            return Ok(Some(at(api_path(kind.group, version), kind.name)));
        }
        let served = discover(source, client).await;
        let served = served.map_err(|error| UsageUnknown::new(source, error))?;
        Ok(served.map(|served| at(served.api, &source.qualify(&served.kind))))
    }

    /// Makes each of its entries [compact](Entry::compact).
    pub fn compact(self) -> Self {
        Self {
            is_compact: true,
            ..self
        }
    }

    pub(super) fn labelled(self, selector: String) -> Self {
        Self {
            narrowed: Some(selector),
            ..self
        }
    }

    /// What of it can bear on `cluster`: all but the Secrets that are copies of other clusters.
    pub(super) fn parts_about(self, cluster: Option<&str>) -> Vec<Self> {
        let has_copies = self
            .source
            .kind()
            .is_some_and(|it| it.resource == "secrets");
        let Some(cluster) = cluster.filter(|name| has_copies && can_be_labelled(name)) else {
            return vec![self];
        };
        let part = |selector| self.clone().labelled(selector);
        vec![
            part(format!("!{COPY_OF}")),
            part(format!("{COPY_OF}={cluster}")),
        ]
    }

    /// How much of an object [`Self::entry`] needs.
    pub fn form(&self) -> Form {
        if self.source.kind().is_some_and(|it| it.metadata_only) {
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
        let own = self.source.kind().and_then(|kind| kind.selector);
        let selectors = Vec::from_iter(own.into_iter().chain(self.narrowed.as_deref()));
        match selectors.is_empty() {
            true => query,
            false => query.labelled(&selectors.join(",")),
        }
    }

    /// A consistent list, as [`Query::list`]; `None` if the CRD is not installed, or the source's
    /// namespace has gone.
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
        // Authorization comes first, so a missing CRD looks forbidden to whoever has no permission to it.
        if !not_found && !error.is(StatusCode::FORBIDDEN) {
            return unknown(&error);
        }
        match discover(&self.source, client).await {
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
            _ => self.judge_forbidden(client, &error).await.map(|()| None),
        }
    }

    /// A namespace takes the reader's Role with it. Succeeds if it has gone, and so holds no users.
    async fn judge_forbidden(&self, client: &Client, error: &ApiError) -> Result<(), UsageUnknown> {
        let mut unknown = UsageUnknown::new(&self.source, error);
        let Some(namespace) = &self.source.namespace else {
            return Err(unknown);
        };
        let is_deleted = |it: Node<'_>| it.get("metadata").get("deletionTimestamp").exists();
        match query::get(
            client,
            &format!("/api/v1/namespaces/{namespace}"),
            is_deleted,
        )
        .await
        {
            Ok(None) => return Ok(()),
            Ok(Some(true)) => unknown.reason = "that namespace is still being deleted".into(),
            Ok(Some(false)) | Err(_) => unknown.lacks_role = true,
        }
        Err(unknown)
    }

    pub async fn scan(&self, client: &Client) -> Result<Usage, UsageUnknown> {
        let mut usage = Usage::default();
        let mut outcome = Ok(());
        self.list(client, self.form(), |object| {
            if outcome.is_ok() {
                outcome = usage.add(&self.entry(object));
            }
        })
        .await?;
        outcome.map(|()| usage)
    }

    /// A query for one name, which is the cheapest way to read the latest resource version. The name
    /// must come with a namespace if the objects have one, or the API server reads them all to look for it.
    pub fn one_object(&self, is_namespaced: bool) -> Query {
        let query = self.query_in(is_namespaced.then_some(SYSTEM_NAMESPACE), Form::Metadata);
        query.named(LOCAL)
    }

    pub(crate) fn path_in(&self, namespace: Option<&str>) -> String {
        let namespace = self.source.namespace.as_deref().or(namespace);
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
        user: &ObjectId,
    ) -> Result<Option<Entry>, UsageUnknown> {
        // An integration brings no permission to `get`.
        if self
            .source
            .kind()
            .is_some_and(|it| it.scope != Scope::Always)
        {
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
        query::get(client, &path, |object| self.entry(object))
            .await
            .map_err(|error| UsageUnknown::new(user, error))
    }

    /// Which object this is, and its resource version. Metadata is enough.
    pub fn identify(&self, object: Node<'_>) -> (ObjectId, Box<str>) {
        ObjectId::read_with_version(&self.kind, object.get("metadata"))
    }

    pub fn entry(&self, object: Node<'_>) -> Entry {
        let mut entry = self.source.entry(&self.kind, object);
        if self.is_compact {
            entry.compact();
        }
        entry
    }
}
