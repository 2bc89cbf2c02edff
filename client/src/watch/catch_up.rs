//! Reading the changes between two resource versions, with proof that none is missing.
//!
//! A watch sends every change after its starting version, in order. So an event or bookmark at or
//! past the target shows that all before it have come, whichever API server sent it and however far
//! that one lags. Silence, and the end of the request, show nothing.

use std::time::Duration;

use fleet_core::json::Node;
use kube::Client;
use tokio::time::timeout;

use super::connection::{self, Connection};
use super::event::Event;
use super::source::Position;
use crate::query::{ApiError, Query};

/// The API server sends one bookmark two seconds before a request ends, so about a second into this.
const REQUEST_LENGTH: Duration = Duration::from_secs(3);
/// That bookmark comes on a beat of up to 1.25 s, so after this long there will be none.
const LONGEST_SILENCE: Duration = Duration::from_millis(2_500);
/// The first bookmark may leave just before the API server hears of etcd's progress. And none is sent
/// if the store's last write was to an object of the same resource that the watch leaves out.
const REQUESTS: usize = 2;

pub enum Change<'a> {
    Apply(Node<'a>),
    Delete(Node<'a>),
}

#[derive(Debug, thiserror::Error)]
pub enum NotCaughtUp {
    #[error("the resource versions are not decimal numbers in rising order")]
    Unordered,
    #[error("the store is at an earlier version than it was, as after a restore")]
    RolledBack,
    #[error("no bookmark reached the latest resource version")]
    Behind,
    #[error(transparent)]
    Failed(#[from] ApiError),
}

/// Reads the latest version with a consistent list of `one_object`, which must be of the same resource.
/// Visits every change after `from`, up to that version at least, and returns the version.
pub async fn catch_up(
    client: &Client,
    mut from: Position,
    one_object: &Query,
    mut visit: impl FnMut(Change<'_>),
) -> Result<String, NotCaughtUp> {
    let latest = one_object.list(client, |_| ()).await?;
    let (mut reached, target) = (number(&from.version)?, number(&latest)?);
    if reached > target {
        return Err(NotCaughtUp::RolledBack);
    }
    if reached == target {
        return Ok(latest);
    }
    for request in 0..REQUESTS {
        if request > 0 {
            // A consistent read makes the API server ask etcd for its progress.
            one_object.list(client, |_| ()).await?;
        }
        from.version = reached.to_string();
        let mut connection = Connection::open(client, &from, REQUEST_LENGTH).await?;
        while let Ok(line) = timeout(LONGEST_SILENCE, connection.next_line()).await
            && let Some(line) = line?
        {
            let mut version = String::new();
            let change = match connection::decode(&line, &mut version)? {
                Event::Apply(object) => Some(Change::Apply(object)),
                Event::Delete(object) => Some(Change::Delete(object)),
                _ => None,
            };
            let (version, is_bookmark) = (number(&version)?, change.is_none());
            match change {
                Some(_) if version <= reached => return Err(NotCaughtUp::Unordered),
                Some(change) => visit(change),
                None => {}
            }
            reached = reached.max(version);
            if reached >= target {
                return Ok(latest);
            }
            if is_bookmark {
                break;
            }
        }
    }
    Err(NotCaughtUp::Behind)
}

/// An aggregated API may give any text. 0 is no version: a watch from it starts anywhere.
fn number(version: &str) -> Result<u128, NotCaughtUp> {
    let is_decimal = !version.starts_with('0') && version.bytes().all(|b| b.is_ascii_digit());
    let number = version.parse().ok().filter(|_| is_decimal);
    number.ok_or(NotCaughtUp::Unordered)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::ready;

    use http::{Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::query::Form;

    /// The outcome and the number of changes, when the first watch is answered with `events`.
    async fn outcome(from: &str, target: &str, events: &[(&str, &str)]) -> String {
        outcome_after(1, from, target, events).await
    }

    /// The same, but a watch brings nothing until so many `lists` have been answered.
    async fn outcome_after(
        mut lists: u32,
        from: &str,
        target: &str,
        events: &[(&str, &str)],
    ) -> String {
        let at = |version: &str| json!({"metadata": {"resourceVersion": version}, "items": []});
        let line = |&(kind, version): &(&str, &str)| {
            format!("{}\n", json!({"type": kind, "object": at(version)}))
        };
        let (mut events, list) = (
            String::from_iter(events.iter().map(line)),
            at(target).to_string(),
        );
        let server = tower::service_fn(move |request: Request<Body>| {
            let body = if !request.uri().to_string().contains("watch=true") {
                lists = lists.saturating_sub(1);
                list.clone()
            } else if lists == 0 {
                std::mem::take(&mut events)
            } else {
                String::new()
            };
            ready(Ok::<_, Infallible>(Response::new(Body::from(
                body.into_bytes(),
            ))))
        });
        let things = Query::new("/things", Form::Whole);
        let from = Position {
            query: things.clone(),
            version: from.into(),
        };
        let (client, mut changes) = (Client::new(server, "default"), 0);
        let outcome = catch_up(&client, from, &things, |_| changes += 1).await;
        format!("{:?} {changes}", outcome.map(drop))
    }

    #[tokio::test]
    async fn an_api_server_that_sends_no_bookmark_is_made_to_ask_etcd_again() {
        let bookmark = [("BOOKMARK", "11")];
        assert_eq!(outcome_after(2, "8", "10", &bookmark).await, "Ok(()) 0");
    }

    #[tokio::test]
    async fn only_an_event_or_bookmark_at_the_target_is_proof() {
        let added = ("ADDED", "9");
        assert_eq!(outcome("8", "8", &[]).await, "Ok(()) 0");
        assert_eq!(
            outcome("8", "10", &[added, ("BOOKMARK", "10")]).await,
            "Ok(()) 1"
        );
        assert_eq!(
            outcome("8", "10", &[added, ("DELETED", "11")]).await,
            "Ok(()) 2"
        );
        assert_eq!(outcome("8", "10", &[added]).await, "Err(Behind) 1");
        assert_eq!(
            outcome("8", "10", &[("BOOKMARK", "9")]).await,
            "Err(Behind) 0"
        );
        assert!(
            outcome("8", "10", &[("ERROR", "11")])
                .await
                .starts_with("Err(Failed")
        );
    }

    #[tokio::test]
    async fn versions_that_are_not_rising_numbers_prove_nothing() {
        let late = ("BOOKMARK", "99");
        assert_eq!(outcome("11", "10", &[late]).await, "Err(RolledBack) 0");
        for (from, target, first) in [
            ("0", "10", late),
            ("8", "+9", late),
            ("a8", "a8", late),
            ("8", "", late),
            ("8", "10", ("BOOKMARK", "1e3")),
            ("8", "10", ("ADDED", "7")),
        ] {
            assert_eq!(
                outcome(from, target, &[first, late]).await,
                "Err(Unordered) 0"
            );
        }
    }
}
