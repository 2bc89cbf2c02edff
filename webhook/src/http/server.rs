//! The TLS port that the API server calls.
//!
//! Anything in the hub's network can reach it, so all that a client can hold is bounded: the time
//! for a handshake and a body, the memory for bodies, and the number of connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::body::{Bodies, ORDINARY_REVIEW};
use super::connections::{Connections, Slot};
use super::large::LargeReviews;
use super::rejection::Rejection;
use crate::admission::{Admission, Phase};
use crate::certs::Serving;
use crate::metrics::Metrics;
use crate::util::{own_thread, thread_count};

const MAX_HEADER_BYTES: usize = 64 * 1024;
/// Of one HTTP/2 connection.
const MAX_STREAMS: u32 = 64;
const STREAM_WINDOW: u32 = 64 * 1024;
/// The API server gives up on a review after 30 s.
const LONGEST_REVIEW: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Limits {
    /// How long to go on serving after SIGTERM, while the Service stops sending here
    #[arg(long, env = "FLEET_DRAIN_DELAY", default_value = "5s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    drain_delay: Duration,

    /// How long a client may take over a TLS handshake, or to send a review
    #[arg(long, env = "FLEET_CLIENT_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    client_timeout: Duration,

    /// Open connections; beyond this, the one idle longest is closed
    #[arg(
        long,
        env = "FLEET_MAX_CONNECTIONS",
        default_value = "512",
        value_name = "N"
    )]
    max_connections: std::num::NonZeroUsize,
}

pub struct Server {
    tls: TlsAcceptor,
    /// A connection stays on one of these. Moving between threads took a sixth of a review's time.
    threads: Vec<Handle>,
    admission: Arc<Admission>,
    large_reviews: LargeReviews,
    metrics: Arc<Metrics>,
    limits: Limits,
    bodies: Bodies,
    draining: CancellationToken,
    closing: CancellationToken,
}

impl Server {
    pub fn new(
        certificate: Arc<Serving>,
        admission: Admission,
        metrics: Arc<Metrics>,
        limits: Limits,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let mut tls = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificate);
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let admission = Arc::new(admission);
        Ok(Arc::new(Self {
            tls: TlsAcceptor::from(Arc::new(tls)),
            threads: (0..thread_count())
                .map(|_| own_thread("reviews"))
                .collect::<Result<_, _>>()?,
            large_reviews: LargeReviews::new(Arc::clone(&admission))?,
            admission,
            metrics,
            limits,
            bodies: Bodies::new(limits.client_timeout),
            draining: shutdown,
            closing: CancellationToken::new(),
        }))
    }

    /// Serves until the drain delay has passed, then finishes the reviews under way.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let connections = Connections::new(self.limits.max_connections.get());
        let (mut tasks, mut threads) = (JoinSet::new(), self.threads.iter().cycle());
        let mut drained = std::pin::pin!(async {
            self.draining.cancelled().await;
            sleep(self.limits.drain_delay).await;
        });
        loop {
            tokio::select! {
                () = &mut drained => break,
                Some(_) = tasks.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        if let Some((slot, thread)) = connections.admit().zip(threads.next()) {
                            tasks.spawn_on(Arc::clone(&self).connection(stream, slot), thread);
                        }
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
        drop(listener);
        self.closing.cancel();
        let finished = async { while tasks.join_next().await.is_some() {} };
        if timeout(LONGEST_REVIEW, finished).await.is_err() {
            tracing::warn!("closing connections that did not finish");
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, slot: Arc<Slot>) {
        // So that this thread polls the socket, and not the one that accepted it.
        let stream = match stream.into_std().and_then(TcpStream::from_std) {
            Ok(stream) => stream,
            Err(error) => return tracing::warn!(%error, "cannot take over a connection"),
        };
        // Without this a reply can wait 40 ms for an acknowledgement; failing to set it costs only that.
        let _ = stream.set_nodelay(true);
        let mut should_close = std::pin::pin!(slot.should_close());
        let stream = tokio::select! {
            handshake = timeout(self.limits.client_timeout, self.tls.accept(stream)) => match handshake {
                Ok(Ok(stream)) => stream,
                Ok(Err(error)) => return tracing::debug!(%error, "TLS handshake failed"),
                Err(_) => return,
            },
            () = &mut should_close => return,
        };

        let service = service_fn(|request| {
            let (server, slot) = (Arc::clone(&self), Arc::clone(&slot));
            async move { Ok::<_, Infallible>(server.respond(request, &slot).await) }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEADER_BYTES);
        // Reviews that wait for memory leave their data unread, and must not use up the others' window.
        (builder.http2().max_concurrent_streams(MAX_STREAMS))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        // Polled with each request, so it must not share a lock with other connections.
        let closing = self.closing.child_token();
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = &mut should_close => {}
            () = closing.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn respond(&self, request: Request<Incoming>, slot: &Slot) -> Response<Full<Bytes>> {
        let version = request.version();
        let (status, content_type, body) = match self.review(request, slot).await {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(Rejection { status, message }) => {
                self.metrics.count_bad_request(status);
                (
                    status,
                    "text/plain; charset=utf-8",
                    (message + "\n").into_bytes(),
                )
            }
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        // The API server does not retry a review sent on a connection just as we close it, so
        // have it give up its connections while it still has time to.
        if version < Version::HTTP_2 && self.draining.is_cancelled() {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn review(&self, request: Request<Incoming>, slot: &Slot) -> Result<Vec<u8>, Rejection> {
        let phase = match request.uri().path() {
            "/validate" => Phase::Validate,
            "/validate/integrations" => Phase::ValidateIntegration,
            "/validate/workloads" => Phase::ValidateWorkloads,
            "/mutate" => Phase::Mutate,
            _ => {
                return Err(Rejection::new(
                    StatusCode::NOT_FOUND,
                    "the paths are /validate, /validate/integrations, /validate/workloads and /mutate",
                ));
            }
        };
        if request.method() != Method::POST {
            return Err(Rejection::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "POST an AdmissionReview",
            ));
        }
        let (body, _memory) = self.bodies.read(request.into_body()).await?;
        let _busy = slot.busy();
        if body.len() > ORDINARY_REVIEW as usize {
            return self.large_reviews.answer(phase, body).await;
        }
        Ok(self.admission.answer(phase, &body).await?)
    }
}
