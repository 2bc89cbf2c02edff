//! When a request that failed is sent again.
//!
//! Reads are repeated where client-go repeats them. client-go also repeats any write after a 5xx
//! with `Retry-After`, though the first try may have landed. The second then gets a 404 or 409,
//! which our callers take for proof that nothing was written. So here such a write is repeated only
//! if it cannot land twice, and if it then fails, its outcome is reported as unknown.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header::RETRY_AFTER, request::Parts};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use crate::{backoff::Backoff, causes, explain::is_broken_connection};

const MAX_RETRIES: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// These take under a second together, so that a dead member is soon known to be dead.
const MAX_RECONNECTS: u32 = 5;
const RECONNECT: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
/// What a retry needs to have left of the caller's time.
const TIME_TO_ANSWER: Duration = Duration::from_millis(500);

tokio::task_local! {
    static DEADLINE: Option<Instant>;
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within {0:?}")]
pub struct TimedOut(pub Duration);

#[derive(Debug, thiserror::Error)]
#[error("the server answered {0} but may have acted on the request, and a second try failed")]
struct OutcomeUnknown(StatusCode);

/// A timeout that the requests in `work` know of. One that has no time left for another try fails
/// with its own error, which says more than "no answer".
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
    let deadlines = [Instant::now().checked_add(limit), deadline()];
    let work = DEADLINE.scope(deadlines.into_iter().flatten().min(), Box::pin(work));
    timeout(limit, work).await.map_err(|_| TimedOut(limit))
}

fn deadline() -> Option<Instant> {
    DEADLINE.try_with(|deadline| *deadline).ok().flatten()
}

/// What sending a request twice would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    /// It stores nothing.
    Read,
    /// Whoever watches has a back-off of its own, and must know that it is not being kept current.
    Watch,
    /// It names the version or the object that it changes, so it can land only once.
    ConditionalWrite,
    /// A second one conflicts with the first, for as long as that exists.
    NamedCreate,
    OtherWrite,
}

impl Effect {
    fn of(request: &Parts, body: &[u8]) -> Self {
        let (path, query) = (request.uri.path(), request.uri.query().unwrap_or_default());
        let has = |wanted| query.split('&').any(|pair| pair == wanted);
        let is_review = [
            "/apis/authentication.k8s.io/",
            "/apis/authorization.k8s.io/",
        ]
        .iter()
        .any(|group| path.contains(group));
        let is_token_request = matches!(
            path.rsplit('/').take(3).collect::<Vec<_>>()[..],
            ["token", _, "serviceaccounts"]
        );
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let names = |field| {
            let value = body.pointer(field).and_then(Value::as_str);
            value.is_some_and(|value| !value.is_empty())
        };
        match request.method {
            Method::GET if has("watch=true") || has("watch=1") => Self::Watch,
            Method::GET => Self::Read,
            Method::POST if is_review || is_token_request => Self::Read,
            Method::POST | Method::PUT | Method::PATCH if has("dryRun=All") => Self::Read,
            Method::DELETE if names("/dryRun/0") => Self::Read,
            Method::POST if names("/metadata/name") => Self::NamedCreate,
            Method::PUT | Method::PATCH if names("/metadata/resourceVersion") => {
                Self::ConditionalWrite
            }
            Method::DELETE if names("/preconditions/uid") => Self::ConditionalWrite,
            _ => Self::OtherWrite,
        }
    }
}

/// How one try failed.
pub enum Setback<'a> {
    /// An answer other than a success, with its `Status`.
    Answered(&'a Response<Bytes>),
    Failed(&'a BoxError),
}

/// The tries of one request.
pub struct Retries<'a> {
    request: &'a Parts,
    body: &'a [u8],
    count: u32,
    reconnects: u32,
    backoff: Backoff,
    /// The answer to an earlier try of a write, which may have landed all the same.
    doubt: Option<StatusCode>,
}

impl<'a> Retries<'a> {
    pub fn new(request: &'a Parts, body: &'a [u8]) -> Self {
        Self {
            request,
            body,
            count: 0,
            reconnects: 0,
            backoff: RECONNECT,
            doubt: None,
        }
    }

    /// How long to wait before the next try. `None` if the setback is the request's outcome, and an
    /// error if it would mislead as that.
    pub fn after(&mut self, setback: &Setback<'_>) -> Result<Option<Duration>, BoxError> {
        let (effect, earlier_doubt) = (Effect::of(self.request, self.body), self.doubt);
        let pause = match setback {
            Setback::Answered(answer) => self.after_answer(effect, answer),
            Setback::Failed(error) => self.after_failure(effect, error),
        };
        self.count += 1;
        let fits = |pause: &Duration| {
            deadline().is_none_or(|deadline| Instant::now() + *pause + TIME_TO_ANSWER < deadline)
        };
        let pause = pause.filter(|pause| self.count <= MAX_RETRIES && fits(pause));
        match (pause, earlier_doubt) {
            (None, Some(status)) => Err(OutcomeUnknown(status).into()),
            _ => Ok(pause),
        }
    }

    fn after_answer(&mut self, effect: Effect, answer: &Response<Bytes>) -> Option<Duration> {
        let seconds = answer.headers().get(RETRY_AFTER)?.to_str().ok()?;
        let pause = Duration::from_secs(seconds.parse().ok()?).min(LONGEST_PAUSE);
        let status = answer.status();
        match effect {
            _ if status == StatusCode::TOO_MANY_REQUESTS => {}
            _ if !status.is_server_error() => return None,
            Effect::Watch => return None,
            Effect::Read => {}
            _ if is_shutting_down(answer) => {}
            Effect::ConditionalWrite => self.doubt = Some(status),
            // After a timeout the first try may be still on its way, and land once the object is gone.
            Effect::NamedCreate if status == StatusCode::SERVICE_UNAVAILABLE => {
                self.doubt = Some(status);
            }
            Effect::NamedCreate | Effect::OtherWrite => return None,
        }
        Some(pause)
    }

    fn after_failure(&mut self, effect: Effect, error: &BoxError) -> Option<Duration> {
        let never_left = error
            .downcast_ref()
            .is_some_and(hyper_util::client::legacy::Error::is_connect);
        let may_repeat = effect == Effect::Read || (never_left && effect != Effect::Watch);
        let is_broken = causes(error.as_ref()).any(is_broken_connection);
        self.reconnects += 1;
        (may_repeat && is_broken && self.reconnects <= MAX_RECONNECTS)
            .then(|| self.backoff.next_delay())
    }
}

/// An API server that is stopping turns requests away before it looks at them.
fn is_shutting_down(answer: &Response<Bytes>) -> bool {
    answer.status() == StatusCode::SERVICE_UNAVAILABLE
        && str::from_utf8(answer.body())
            .is_ok_and(|body| body.contains("apiserver is shutting down"))
}

#[cfg(test)]
mod tests {
    use std::io;

    use http::Request;

    use super::*;

    const VERSIONED: &str = r#"{"metadata":{"name":"a","resourceVersion":"7"}}"#;
    const NAMED: &str = r#"{"metadata":{"name":"a"}}"#;

    fn request(line: &str) -> Parts {
        let (method, uri) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(uri).body(());
        request.unwrap().into_parts().0
    }

    fn busy(code: u16, message: &'static str) -> Response<Bytes> {
        let answer = Response::builder().status(code).header(RETRY_AFTER, "2");
        answer.body(Bytes::from(message)).unwrap()
    }

    #[test]
    fn a_request_is_repeated_only_where_that_is_safe() {
        let reset = io::Error::from(io::ErrorKind::ConnectionReset).into();
        let answers = [
            busy(429, ""),
            busy(503, "apiserver is shutting down"),
            busy(503, ""),
            busy(504, ""),
            busy(409, ""),
        ];
        // A mark for each of those answers, and then for the reset.
        for (line, body, expected) in [
            ("GET /secrets", "", "++++-+"),
            ("POST /apis/authorization.k8s.io/v1/x", "{}", "++++-+"),
            ("POST /serviceaccounts/a/token", "{}", "++++-+"),
            ("POST /secrets?dryRun=All", NAMED, "++++-+"),
            ("DELETE /a", r#"{"dryRun":["All"]}"#, "++++-+"),
            ("PUT /a", VERSIONED, "++++--"),
            ("PATCH /a", VERSIONED, "++++--"),
            ("DELETE /a", r#"{"preconditions":{"uid":"1"}}"#, "++++--"),
            ("POST /secrets", NAMED, "+++---"),
            ("POST /apis/example.com/v1/codereviews", "{}", "++----"),
            ("PUT /a", NAMED, "++----"),
            ("PATCH /a", "{}", "++----"),
            ("DELETE /a", "{}", "++----"),
            ("GET /secrets?watch=true", "", "+-----"),
        ] {
            let setbacks = answers.iter().map(Setback::Answered);
            let marks = setbacks.chain([Setback::Failed(&reset)]).map(|setback| {
                let pause = Retries::new(&request(line), body.as_bytes()).after(&setback);
                if pause.unwrap().is_some() { '+' } else { '-' }
            });
            assert_eq!(marks.collect::<String>(), expected, "{line} {body}");
        }
    }

    #[test]
    fn a_conflict_is_no_refusal_if_an_earlier_try_may_have_landed() {
        let (put, conflict) = (request("PUT /a"), busy(409, ""));
        for (first, is_unknown) in [(429, false), (503, true), (504, true)] {
            let mut retries = Retries::new(&put, VERSIONED.as_bytes());
            retries.after(&Setback::Answered(&busy(first, ""))).unwrap();
            let outcome = retries.after(&Setback::Answered(&conflict));
            assert_eq!(outcome.is_err(), is_unknown, "{first}");
        }
    }

    #[tokio::test]
    async fn retries_end_by_their_count_or_before_the_deadline() {
        let (get, answer) = (request("GET /"), busy(503, ""));
        let count = || async {
            let mut retries = Retries::new(&get, b"");
            std::iter::from_fn(|| retries.after(&Setback::Answered(&answer)).unwrap()).count()
        };
        assert_eq!(within(Duration::MAX, count()).await.unwrap(), 10);
        let nested = within(Duration::from_secs(2), within(Duration::MAX, count()));
        assert_eq!(nested.await.unwrap().unwrap(), 0);
    }
}
