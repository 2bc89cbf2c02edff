//! One watch request, whose answer has an event on each line.

use std::time::Duration;

use bytes::Bytes;
use fleet_core::json::{Node, split::MAX_ITEM_BYTES};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use tokio::time::{Instant, error::Elapsed, timeout_at};

use super::{event::Event, source::Position};
use crate::{large_reads::LargeRead, query::ApiError};

/// How long after it should have ended a request counts as stalled.
const GRACE: Duration = Duration::from_secs(15);
/// How much too soon a request may end, since the server goes by its own clock.
const EARLINESS: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    /// `None` once the server has ended the request.
    body: Option<Body>,
    unread: Bytes,
    /// When the server is to end the request.
    end: Instant,
    deadline: Instant,
}

impl Connection {
    pub async fn open(
        client: &Client,
        from: &Position,
        length: Duration,
    ) -> Result<Self, ApiError> {
        let end = Instant::now() + length;
        let deadline = end + GRACE;
        let opened = timeout_at(deadline, from.query.watch(client, &from.version, length));
        Ok(Self {
            body: Some(opened.await.map_err(stalled)??),
            unread: Bytes::new(),
            end,
            deadline,
        })
    }

    /// Whether it is now about the time at which the request was to end.
    pub fn is_due(&self) -> bool {
        (self.end..self.deadline).contains(&(Instant::now() + EARLINESS))
    }

    /// `None` at the end of the request.
    pub async fn next_line(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        let (mut line, mut large_read) = (Vec::new(), LargeRead::default());
        while let Some(body) = &mut self.body {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                line.extend_from_slice(&self.unread.split_to(end + 1));
                break;
            }
            line.extend_from_slice(&std::mem::take(&mut self.unread));
            if line.len() > MAX_ITEM_BYTES {
                return Err(ApiError::Failed(
                    "an event is larger than the limit of 16 MiB".into(),
                ));
            }
            large_read.wait(line.len()).await;
            let frame = timeout_at(self.deadline, body.frame()).await;
            match frame.map_err(stalled)? {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => return Err(ApiError::failed(&error)),
                None => self.body = None,
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}

fn stalled(_: Elapsed) -> ApiError {
    ApiError::Failed("the watch stalled".into())
}

/// Also moves `version` on to the event's.
pub(super) fn decode<'a>(
    line: &'a [u8],
    version: &mut String,
) -> Result<Event<Node<'a>>, ApiError> {
    let [kind, object] = Node::parse(line)
        .unwrap_or_default()
        .fields(["type", "object"]);
    let event = match kind.text().as_deref() {
        Some("ADDED" | "MODIFIED") => Event::Apply(object),
        Some("DELETED") => Event::Delete(object),
        Some("BOOKMARK") => Event::Heartbeat,
        _ => {
            let code = object
                .get("code")
                .decode()
                .and_then(|code| StatusCode::from_u16(code).ok());
            return Err(ApiError::from_status(
                code.unwrap_or(StatusCode::BAD_GATEWAY),
                object,
            ));
        }
    };
    if let Some(newer) = object.get("metadata").get("resourceVersion").text() {
        newer.as_ref().clone_into(version);
    }
    Ok(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_moves_the_version_on() {
        let mut version = "1".to_owned();
        let line = br#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"9"}}}"#;
        assert!(matches!(decode(line, &mut version), Ok(Event::Heartbeat)));
        assert_eq!(version, "9");
    }

    #[test]
    fn an_expired_or_garbled_event_ends_the_watch() {
        let expired = br#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#;
        assert!(decode(expired, &mut String::new()).is_err_and(|error| error.is(StatusCode::GONE)));
        assert!(decode(br#"{"type":"ADDED","obj"#, &mut String::new()).is_err());
    }
}
