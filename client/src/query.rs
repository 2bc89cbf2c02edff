//! Reads from the API server as text, an object at a time.
//!
//! `kube::Api` would decode each object whole, fail a list on one it cannot decode, and log that
//! one, credentials and all. Here the caller picks what it needs and the rest is dropped.

use std::error::Error;
use std::time::Duration;

use fleet_core::json::{
    Node,
    split::{MAX_ITEM_BYTES, Splitter},
};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use kube::{Api, Client, Resource};
use tokio::time::{Instant, error::Elapsed, timeout, timeout_at};

use crate::{explain, large_reads::LargeRead};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: StatusCode, message: String },
    #[error("{0}")]
    Failed(String),
}

impl ApiError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }

    pub fn failed(error: &(dyn Error + 'static)) -> Self {
        Self::Failed(explain(error))
    }

    /// From a `Status` object, as sent in a response or a watch event.
    pub fn from_status(code: StatusCode, status: Node<'_>) -> Self {
        let message = status.get("message").text();
        let message =
            message.map_or_else(|| format!("the API server answered {code}"), String::from);
        Self::Refused { code, message }
    }

    fn malformed() -> Self {
        Self::Failed("the API server's answer is not the JSON expected".into())
    }
}

/// How many objects to ask for after `seen` took `bytes`. The API server builds a page in memory,
/// but walks all remaining objects for each, so pages should be neither huge nor many.
fn page_size(seen: usize, bytes: usize) -> usize {
    const FIRST: usize = 250;
    const PAGE_BYTES: usize = 32 << 20;
    let fitting = seen.saturating_mul(PAGE_BYTES).checked_div(bytes);
    fitting.map_or(FIRST, |fitting| fitting.clamp(20, 10_000))
}

/// How much of each object to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Whole,
    Metadata,
}

/// A set of objects to list or watch.
#[derive(Clone, Debug)]
pub struct Query {
    path: String,
    selectors: Vec<(&'static str, String)>,
    form: Form,
}

impl Query {
    pub fn new(path: impl Into<String>, form: Form) -> Self {
        Self {
            path: path.into(),
            selectors: Vec::new(),
            form,
        }
    }

    /// The objects of `api`; only their metadata if `K` is a `PartialObjectMeta`.
    pub fn of<K: Resource>(api: &Api<K>) -> Self {
        let form = if K::metadata_api() {
            Form::Metadata
        } else {
            Form::Whole
        };
        Self::new(api.resource_url(), form)
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub fn labelled(mut self, selector: &str) -> Self {
        self.selectors.push(("labelSelector", selector.into()));
        self
    }

    pub fn with_fields(mut self, selector: &str) -> Self {
        self.selectors.push(("fieldSelector", selector.into()));
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    /// Visits the objects as they were at one moment after the call began, and returns that
    /// moment's resource version. Asking for no version is what makes the read consistent.
    pub async fn list(
        &self,
        client: &Client,
        mut visit: impl FnMut(Node<'_>),
    ) -> Result<String, ApiError> {
        let accept = match self.form {
            Form::Whole => JSON,
            Form::Metadata => METADATA_LIST,
        };
        let (mut next, mut seen, mut bytes) = (String::new(), 0, 0);
        loop {
            let limit = page_size(seen, bytes).to_string();
            let uri = self.uri(&[("limit", &limit), ("continue", &next)]);
            let page = read_page(client, &uri, accept, |object| {
                (seen, bytes) = (seen + 1, bytes + object.size());
                visit(object);
            });
            let (version, more) = page.await?;
            if more.is_empty() {
                return Ok(version);
            }
            next = more;
        }
    }

    /// Opens a watch that the server ends after `duration`. The body has one event a line.
    pub async fn watch(
        &self,
        client: &Client,
        since: &str,
        duration: Duration,
    ) -> Result<Body, ApiError> {
        let uri = self.uri(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", since),
            ("timeoutSeconds", &duration.as_secs().to_string()),
        ]);
        let accept = if self.form == Form::Whole {
            JSON
        } else {
            METADATA
        };
        Ok(send(client, &uri, accept).await?.into_body())
    }

    fn uri(&self, parameters: &[(&str, &str)]) -> String {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.selectors)
            .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        format!("{}?{query}", self.path)
    }
}

const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Hands the object at `path` to `read`; `None` if there is none.
pub async fn get<T>(
    client: &Client,
    path: &str,
    read: impl FnOnce(Node<'_>) -> T,
) -> Result<Option<T>, ApiError> {
    let whole = async { collect(send(client, path, JSON).await?).await };
    match timeout(REQUEST_TIMEOUT, whole).await.map_err(late)? {
        Ok(body) => Ok(Some(read(
            Node::parse(&body).map_err(|_| ApiError::malformed())?,
        ))),
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Visits each object as it arrives. Returns the page's resource version and `continue` token.
async fn read_page(
    client: &Client,
    uri: &str,
    accept: &'static str,
    mut visit: impl FnMut(Node<'_>),
) -> Result<(String, String), ApiError> {
    let mut deadline = Instant::now() + REQUEST_TIMEOUT;
    let response = timeout_at(deadline, send(client, uri, accept)).await;
    let mut body = response.map_err(late)??.into_body();
    let (mut splitter, mut is_json) = (Splitter::new(2), true);
    let mut large_read = LargeRead::default();
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(late)? {
        let arrived = Instant::now();
        let frame = frame.map_err(|error| ApiError::failed(&error))?;
        let fed = splitter.feed(&frame.into_data().unwrap_or_default(), |item| {
            is_json &= Node::parse(item).map(&mut visit).is_ok();
        });
        fed.map_err(|error| ApiError::failed(&error))?;
        large_read.wait(splitter.held()).await;
        // The time that reading takes is not the server's.
        deadline += arrived.elapsed();
    }
    let page = Node::parse(splitter.envelope()).unwrap_or_default();
    let [metadata, items] = page.fields(["metadata", "items"]);
    let [version, more] = metadata.fields(["resourceVersion", "continue"]);
    let is_list = is_json && (!items.exists() || items.decode::<[(); 0]>().is_some());
    let version = version.text().filter(|_| is_list);
    Ok((
        version.ok_or_else(ApiError::malformed)?.into_owned(),
        more.text().unwrap_or_default().into_owned(),
    ))
}

fn late(_: Elapsed) -> ApiError {
    ApiError::Failed(format!("no answer within {} s", REQUEST_TIMEOUT.as_secs()))
}

async fn send(
    client: &Client,
    uri: &str,
    accept: &'static str,
) -> Result<Response<Body>, ApiError> {
    let request = Request::get(uri)
        .header(header::ACCEPT, accept)
        .body(Body::empty());
    let request = request.map_err(|error| ApiError::failed(&error))?;
    let response = client
        .send(request)
        .await
        .map_err(|error| ApiError::failed(&error))?;
    let code = response.status();
    if code.is_success() {
        return Ok(response);
    }
    let body = collect(response).await?;
    Err(ApiError::from_status(
        code,
        Node::parse(&body).unwrap_or_default(),
    ))
}

async fn collect(response: Response<Body>) -> Result<Vec<u8>, ApiError> {
    let mut body = Limited::new(response.into_body(), MAX_ITEM_BYTES);
    let (mut text, mut large_read) = (Vec::new(), LargeRead::default());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::failed(&*error))?;
        text.extend_from_slice(&frame.into_data().unwrap_or_default());
        large_read.wait(text.len()).await;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::ready;

    use bytes::Bytes;
    use futures::stream;
    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    #[tokio::test]
    async fn an_object_is_visited_before_its_page_has_ended() {
        let server = tower::service_fn(|_| {
            let start = Bytes::from(r#"{"items":[{"name":"a"},{"na"#);
            let frames = [Ok(Frame::data(start)), Err(std::io::Error::other("cut"))];
            let body = StreamBody::new(stream::iter(frames));
            ready(Ok::<_, Infallible>(Response::new(body)))
        });
        let (client, mut visited) = (Client::new(server, "default"), 0);
        let query = Query::new("/things", Form::Whole);
        assert!(query.list(&client, |_| visited += 1).await.is_err());
        assert_eq!(visited, 1);
    }

    #[test]
    fn pages_are_sized_by_bytes() {
        assert_eq!(page_size(0, 0), 250);
        assert_eq!(page_size(250, 250 << 10), 10_000);
        assert_eq!(page_size(250, 250 << 20), 32);
    }
}
