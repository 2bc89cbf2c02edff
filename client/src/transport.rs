//! One request to an API server: its address and headers, and each try of it.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use fleet_core::{Server, login::Impersonation};
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response,
    header::{AUTHORIZATION, USER_AGENT},
    request::Parts,
};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use tower::BoxError;

use super::{
    answer::Reader,
    authorizer::Authorizer,
    dialer::Dialer,
    error::Error,
    options::Options,
    retry::{Retries, Setback, TimedOut},
};

const AGENT: &str = concat!("kubectl-fleet/", env!("CARGO_PKG_VERSION"));

/// Of each connection, and the webhook may have over a hundred. It bounds an answer's headers too.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Transport {
    base: String,
    http: Client<Dialer, Full<Bytes>>,
    authorizer: Authorizer,
    headers: HeaderMap,
    options: Options,
}

type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// What one try brought back.
enum Answered {
    Success(Answer),
    /// Its body is a `Status`.
    Failure(Response<Bytes>),
}

impl Transport {
    pub fn new(
        server: &Server,
        dialer: Dialer,
        authorizer: Authorizer,
        impersonation: &Impersonation,
        options: Options,
    ) -> Result<Self, Error> {
        let mut headers = impersonation_headers(impersonation).ok_or(Error::Header)?;
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        let http = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(BUFFER_BYTES)
            .build(dialer);
        Ok(Self {
            base: server.endpoint.to_string(),
            http,
            authorizer,
            headers,
            options,
        })
    }

    pub async fn send(
        self: Arc<Self>,
        request: Request<kube::client::Body>,
    ) -> Result<Answer, BoxError> {
        let (mut head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        head.uri = format!(
            "{}{}",
            self.base,
            head.uri.path_and_query().map_or("/", |path| path.as_str())
        )
        .parse()?;
        for (name, value) in &self.headers {
            head.headers.append(name, value.clone());
        }
        if let Some(header) = self.authorizer.header().await? {
            head.headers.insert(AUTHORIZATION, header);
        }

        let mut retries = Retries::new(&head, &body);
        loop {
            let pause = match self.try_once(&head, &body).await {
                Ok(Answered::Success(answer)) => return Ok(answer),
                Ok(Answered::Failure(answer)) => {
                    match retries.after(&Setback::Answered(&answer))? {
                        Some(pause) => pause,
                        None => return Ok(whole(answer)),
                    }
                }
                Err(error) => retries.after(&Setback::Failed(&error))?.ok_or(error)?,
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn try_once(&self, head: &Parts, body: &Bytes) -> Result<Answered, BoxError> {
        let request = Request::from_parts(head.clone(), Full::new(body.clone()));
        let (response, reader) = (self.exchange(request).await?, Reader::new(head));
        if let Some(listener) = &self.options.on_warning {
            for warning in reader.warnings(response.headers()) {
                listener(&warning);
            }
        }
        Ok(if !response.status().is_success() {
            Answered::Failure(reader.failure(response).await?)
        } else if reader.is_member {
            Answered::Success(whole(reader.success(response).await?))
        } else {
            Answered::Success(response.map(Either::Left))
        })
    }

    async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, BoxError> {
        let trace = self
            .options
            .on_request
            .as_ref()
            .map(|listener| (listener, format!("{} {}", request.method(), request.uri())));
        let started = Instant::now();
        let response = match self.options.request_timeout {
            Some(limit) => tokio::time::timeout(limit, self.http.request(request))
                .await
                .map_err(|_| TimedOut(limit))?,
            None => self.http.request(request).await,
        };
        if let Some((listener, line)) = trace {
            let outcome = response.as_ref().map_or("failed".to_owned(), |response| {
                response.status().to_string()
            });
            listener(&format!(
                "{line} {outcome} in {} ms",
                started.elapsed().as_millis()
            ));
        }
        Ok(response?)
    }
}

fn whole(answer: Response<Bytes>) -> Answer {
    answer.map(|body| Either::Right(Full::new(body)))
}

fn impersonation_headers(who: &Impersonation) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    let plain = [
        ("user", who.user.as_slice()),
        ("uid", who.uid.as_slice()),
        ("group", &who.groups),
    ];
    let plain = plain
        .into_iter()
        .flat_map(|(name, values)| values.iter().map(move |value| (name.to_owned(), value)));
    let escaped =
        |key: &str| url::form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>();
    let extra = who
        .extra
        .iter()
        .map(|(key, value)| (format!("extra-{}", escaped(key)), value));
    for (name, value) in plain.chain(extra) {
        headers.append(
            HeaderName::try_from(format!("impersonate-{name}")).ok()?,
            HeaderValue::try_from(value).ok()?,
        );
    }
    Some(headers)
}
