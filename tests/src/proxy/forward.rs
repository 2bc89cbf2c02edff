//! One connection to the proxy.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING, WARNING};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Action, Routes, Seen, Switches, hold};
use crate::background::lock;

type Answer = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

pub(super) async fn connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    switches: Arc<Switches>,
    routes: Arc<Routes>,
) {
    let mut disconnect = switches.disconnect.subscribe();
    if lock(&switches.faults).refusing {
        return;
    }
    let Ok(stream) = tls.accept(stream).await else {
        return;
    };
    // An error from the service closes the connection without an answer.
    let service =
        hyper::service::service_fn(|request| answer(request, switches.clone(), routes.clone()));
    let serving =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = serving => {}
        _ = disconnect.changed() => {}
    }
}

async fn answer(
    request: Request<Incoming>,
    switches: Arc<Switches>,
    routes: Arc<Routes>,
) -> Result<Answer> {
    let (head, body) = request.into_parts();
    let seen = Seen {
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: head.headers.clone(),
        body: body.collect().await?.to_bytes(),
    };
    let (rule, holder, is_last) = {
        let mut faults = lock(&switches.faults);
        ensure!(!faults.refusing, "refusing");
        faults.seen.push(seen.clone());
        if seen.is_write() {
            faults.writes_left = faults.writes_left.map(|left| left.saturating_sub(1));
            faults.refusing = faults.writes_left == Some(0);
        }
        (faults.rule.clone(), faults.holder.clone(), faults.refusing)
    };
    let action = rule.map_or(Action::Forward, |rule| rule(&seen));
    if !matches!(action, Action::Forward) {
        return act(action, head, seen.body, &routes).await;
    }
    let forwarding = forward(head, seen.body.clone(), &routes);
    let response = match holder.filter(|_| seen.may_store()) {
        Some(holder) => hold::until_released(&holder, seen.clone(), forwarding).await?,
        None => forwarding.await?,
    };
    if is_last {
        switches.disconnect.send_replace(());
        bail!("cut off");
    }
    let counter = switches.clone();
    let count = move |frame: Frame<Bytes>| {
        lock(&counter.faults).answered_bytes += frame.data_ref().map_or(0, Bytes::len);
        frame
    };
    let response = response.map(|body| body.map_frame(count));
    if !seen.is_watch() {
        return Ok(response.map(BodyExt::boxed_unsync));
    }
    Ok(response.map(|events| {
        let gated = BodyStream::new(events).then(move |frame| {
            let mut held = switches.watches_held.subscribe();
            async move {
                let _ = held.wait_for(|held| !held).await;
                frame
            }
        });
        StreamBody::new(gated).boxed_unsync()
    }))
}

async fn act(action: Action, head: Parts, body: Bytes, routes: &Routes) -> Result<Answer> {
    match action {
        Action::Forward => Ok(forward(head, body, routes)
            .await?
            .map(BodyExt::boxed_unsync)),
        Action::Fail(code, message) => failure(code, &message),
        Action::Reply(body) => reply(200, &body),
        Action::Hang => std::future::pending().await,
        Action::Close => bail!("closing"),
        Action::RetryAfter { code, seconds } => {
            let mut answer = failure(code, "try again later")?;
            answer.headers_mut().insert(RETRY_AFTER, seconds.into());
            Ok(answer)
        }
        Action::Endless => {
            let spaces = || Ok(Frame::data(Bytes::from_static(&[b' '; 1 << 14])));
            Ok(Response::new(
                StreamBody::new(futures::stream::repeat_with(spaces)).boxed_unsync(),
            ))
        }
        Action::Warn(text, action) => {
            let mut answer = Box::pin(act(*action, head, body, routes)).await?;
            answer
                .headers_mut()
                .append(WARNING, format!("299 - {text:?}").parse()?);
            Ok(answer)
        }
        Action::AfterForwarding(action) => {
            forward(head.clone(), body.clone(), routes).await?;
            Box::pin(act(*action, head, body, routes)).await
        }
    }
}

async fn forward(mut head: Parts, body: Bytes, routes: &Routes) -> Result<Response<Incoming>> {
    let whole = head.uri.to_string();
    let routed = (lock(&routes.by_prefix).iter())
        .filter_map(|(prefix, to)| Some((whole.strip_prefix(prefix.as_str())?, to)))
        .filter(|(rest, _)| rest.is_empty() || rest.starts_with(['/', '?']))
        .min_by_key(|(rest, _)| rest.len())
        .map(|(rest, to)| (rest, to.clone()));
    let (rest, upstream) = routed
        .as_ref()
        .map_or((&*whole, &routes.default), |(rest, to)| (rest, to));
    head.uri = format!("{}{rest}", upstream.server()).parse()?;
    head.headers.remove(HOST);
    head.headers.remove(TRANSFER_ENCODING);
    let admin = format!("Bearer {}", routes.default.token()?);
    if head
        .headers
        .get(AUTHORIZATION)
        .is_some_and(|sent| *sent == admin)
    {
        match upstream.token() {
            Ok(token) => head
                .headers
                .insert(AUTHORIZATION, format!("Bearer {token}").parse()?),
            Err(_) => head.headers.remove(AUTHORIZATION),
        };
    }
    upstream
        .http
        .stream(Request::from_parts(head, body.into()))
        .await
}

fn failure(code: u16, message: &str) -> Result<Answer> {
    let reason = StatusCode::from_u16(code)?
        .canonical_reason()
        .unwrap_or_default()
        .replace(' ', "");
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": message,
    });
    reply(code, &status)
}

fn reply(code: u16, body: &Value) -> Result<Answer> {
    let body = Full::from(body.to_string())
        .map_err(|never| match never {})
        .boxed_unsync();
    Ok(Response::builder()
        .status(code)
        .header(CONTENT_TYPE, "application/json")
        .body(body)?)
}
