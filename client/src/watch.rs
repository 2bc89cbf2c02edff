//! Endless watches, reduced to reset, apply and delete.
//!
//! A watch lists its objects and then follows their changes. After a failure or a stall it backs
//! off and carries on. Each object is read from its JSON text as it arrives, and only what the
//! reader returns is kept.
//!
//! kube's watcher does not serve: it decodes every object whole, logs one that it cannot decode,
//! credentials and all, and waits for ever on a list that hangs.

mod catch_up;
mod connection;
mod event;
mod failure_log;
mod source;
mod store;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use http::StatusCode;
use kube::Client;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

pub use self::{
    catch_up::{Change, NotCaughtUp, catch_up},
    event::Event,
    failure_log::FailureLog,
    source::{Listing, Position, Source},
    store::Store,
};
use self::{connection::Connection, source::Objects};
use crate::{
    backoff::Backoff,
    query::{ApiError, Query},
};

/// The delays of a watch that was given no others, and of work that depends on one.
pub const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5))
    .reset_after(Duration::from_secs(30));

/// Requests are kept short, because a stalled one looks just like a quiet one until it fails to end.
const REQUEST_LENGTH: Duration = Duration::from_secs(60);

/// Keeps a server that ends each watch at once from being asked in a tight loop.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);

/// Starts watches on one cluster. A watch works only while its stream is polled.
#[derive(Clone)]
pub struct Watcher {
    client: Client,
    retry: Backoff,
    resumes: bool,
    on_failure: Arc<dyn Fn() + Send + Sync>,
}

impl Watcher {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            retry: RETRY,
            resumes: false,
            on_failure: Arc::new(|| ()),
        }
    }

    pub fn with_retry(self, retry: Backoff) -> Self {
        Self { retry, ..self }
    }

    /// After a lost connection, watches go on from where they were instead of listing again.
    pub fn resuming(self) -> Self {
        Self {
            resumes: true,
            ..self
        }
    }

    /// Calls `on_failure` for each failure that is not routine. Those are logged in any case.
    pub fn on_failure(self, on_failure: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            on_failure: Arc::new(on_failure),
            ..self
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Watches a source that lists and reads its objects in its own way.
    pub fn watch<S: Source>(&self, source: S) -> BoxStream<'static, Event<S::Item>> {
        self.watch_versions(source).map(|(event, _)| event).boxed()
    }

    /// As [`Self::watch`], with the resource version up to which each event completes the picture.
    /// There is none while a list is due.
    pub fn watch_versions<S: Source>(
        &self,
        source: S,
    ) -> BoxStream<'static, (Event<S::Item>, Option<String>)> {
        let watch = Watch {
            log: FailureLog::new(format!("watch of {}", source.name())),
            watcher: self.clone(),
            source,
            position: None,
            connection: None,
            next_request: Instant::now(),
        };
        stream::unfold(watch, |mut watch| async {
            let event = watch.next().await;
            let version = watch.position.as_ref().map(|at| at.version.clone());
            Some(((event, version), watch))
        })
        .boxed()
    }

    /// Decodes each object as a `K`, and keeps what `read` makes of it. An object that cannot be
    /// decoded is a failure, so that it is never taken for absent.
    pub fn objects<K, T>(
        &self,
        query: Query,
        read: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> BoxStream<'static, Event<T>>
    where
        K: DeserializeOwned,
        T: Send + 'static,
    {
        self.watch(Objects::new(query, move |object| {
            object.decode().map(&read)
        }))
    }

    /// Yields after each list and each change, for a caller that reads the objects itself.
    pub fn changes(&self, query: Query) -> BoxStream<'static, ()> {
        self.watch(Objects::new(query, |_| Some(())))
            .filter(|event| ready(!matches!(event, Event::Heartbeat | Event::Failed(_))))
            .map(drop)
            .boxed()
    }
}

struct Watch<S> {
    watcher: Watcher,
    source: S,
    log: FailureLog,
    /// `None` if the next request must be a list.
    position: Option<Position>,
    connection: Option<Connection>,
    next_request: Instant,
}

impl<S: Source> Watch<S> {
    async fn next(&mut self) -> Event<S::Item> {
        let was_listed = self.position.is_some();
        let error = match self.try_next().await {
            Ok(event) => {
                self.log.clear();
                return event;
            }
            Err(error) => error,
        };
        self.connection = None;
        if !(self.watcher.resumes && matches!(error, ApiError::Failed(_))) {
            self.position = None;
        }
        self.next_request = Instant::now() + self.watcher.retry.next_delay();
        // A compacted history and a removed CRD are routine: the next list deals with both.
        let is_routine =
            error.is(StatusCode::GONE) || (was_listed && error.is(StatusCode::NOT_FOUND));
        if !is_routine {
            (self.watcher.on_failure)();
            self.log.report(&error);
        }
        Event::Failed(error)
    }

    async fn try_next(&mut self) -> Result<Event<S::Item>, ApiError> {
        if let (Some(connection), Some(position)) = (&mut self.connection, &mut self.position)
            && let Some(line) = connection.next_line().await?
        {
            let event = connection::decode(&line, &mut position.version)?;
            let event = event.try_map(|object| self.source.read(object));
            return event.inspect_err(|_| self.position = None);
        }
        // The server has restarted, or this process has stood still. If etcd was restored meanwhile,
        // its versions now stand for other changes, and a watch from ours would skip some.
        if !self.watcher.resumes && self.connection.as_ref().is_some_and(|it| !it.is_due()) {
            return Err(ApiError::Refused {
                code: StatusCode::GONE,
                message: "the watch was interrupted".into(),
            });
        }
        if self.next_request > Instant::now() {
            sleep_until(self.next_request).await;
        }
        let client = &self.watcher.client;
        let Some(position) = &self.position else {
            let Listing { items, position } = self.source.list(client).await?;
            self.position = position;
            return Ok(Event::Reset(items));
        };
        self.next_request = Instant::now() + RECONNECT_INTERVAL;
        self.connection = Some(Connection::open(client, position, REQUEST_LENGTH).await?);
        Ok(Event::Heartbeat)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Mutex;

    use http::{Request, Response};
    use kube::client::Body;
    use kube::core::ObjectMeta;
    use serde::Deserialize;

    use super::*;
    use crate::query::Form;

    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }

    /// The first `count` events of a watch whose requests get `answers` in turn.
    async fn events(answers: &[&'static str], count: usize) -> Vec<String> {
        let answers = Mutex::new(Vec::from(answers).into_iter());
        let server = tower::service_fn(move |_: Request<Body>| {
            let answer = answers.lock().unwrap().next().unwrap();
            ready(Ok::<_, Infallible>(Response::new(Body::from(Vec::from(
                answer,
            )))))
        });
        let watcher = Watcher::new(Client::new(server, "default"))
            .with_retry(Backoff::new(Duration::ZERO, Duration::ZERO))
            .resuming();
        let name = |object: Object| object.metadata.name.unwrap();
        let events = watcher.objects(Query::new("/things", Form::Whole), name);
        let describe = |event| match event {
            Event::Failed(_) => "Failed".to_owned(),
            event => format!("{event:?}").replace('"', ""),
        };
        events.take(count).map(describe).collect().await
    }

    const LIST: &str =
        r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"a"}}]}"#;

    #[tokio::test]
    async fn an_expired_watch_is_followed_by_a_new_list() {
        let changes = r#"{"type":"ADDED","object":{"metadata":{"name":"b"}}}
            {"type":"DELETED","object":{"metadata":{"name":"a"}}}
            {"type":"ERROR","object":{"code":410}}"#;
        assert_eq!(
            events(&[LIST, changes, LIST], 6).await.join(" "),
            "Reset([a]) Heartbeat Apply(b) Delete(a) Failed Reset([a])"
        );
    }

    #[tokio::test]
    async fn a_list_counts_only_if_every_page_and_object_is_read() {
        let first_page = r#"{"metadata":{"resourceVersion":"1","continue":"x"},"items":[{"metadata":{"name":"b"}}]}"#;
        let odd = r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":7}]}"#;
        assert_eq!(
            events(&[first_page, "{", odd, LIST], 3).await.join(" "),
            "Failed Failed Reset([a])"
        );
    }

    #[tokio::test]
    async fn a_change_that_cannot_be_decoded_is_not_skipped() {
        let odd = r#"{"type":"MODIFIED","object":{"metadata":{"name":7}}}"#;
        assert_eq!(
            events(&[LIST, odd, LIST], 4).await.join(" "),
            "Reset([a]) Heartbeat Failed Reset([a])"
        );
    }
}
