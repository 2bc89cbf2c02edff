//! A TLS server in the place of one of OCM's webhooks. It denies objects named `refused`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use fleet_tests::net::{self, Task};
use fleet_tests::pki::Pair;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

pub struct Server {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _task: Task,
}

struct State {
    tls: TlsAcceptor,
    calls: BTreeSet<String>,
}

impl Server {
    pub fn start(pair: &Pair) -> Result<Self> {
        let address = net::reserve()?;
        let state = Arc::new(Mutex::new(State {
            tls: pair.acceptor()?,
            calls: BTreeSet::new(),
        }));
        let shared = state.clone();
        let task = net::serve(address, move |stream| {
            let (state, handshake) = (shared.clone(), lock(&shared).tls.accept(stream));
            async move {
                let Ok(stream) = handshake.await else { return };
                let service = hyper::service::service_fn(|request| review(request, state.clone()));
                let _ = hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        })?;
        Ok(Self {
            port: address.port(),
            state,
            _task: task,
        })
    }

    /// Serves another certificate from now on.
    pub fn present(&self, pair: &Pair) -> Result<()> {
        lock(&self.state).tls = pair.acceptor()?;
        Ok(())
    }

    /// Each different call so far, as `RESOURCE PATH`, sorted.
    pub fn calls(&self) -> Vec<String> {
        lock(&self.state).calls.iter().cloned().collect()
    }
}

async fn review(request: Request<Incoming>, state: Arc<Mutex<State>>) -> Result<Response<String>> {
    let (head, body) = request.into_parts();
    let review: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let asked = &review["request"];
    let resource = asked["resource"]["resource"].as_str().unwrap_or_default();
    lock(&state)
        .calls
        .insert(format!("{resource} {}", head.uri.path()));
    let response = json!({"uid": asked["uid"], "allowed": asked["name"] != "refused"});
    let answer = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response});
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(answer.to_string())?)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
