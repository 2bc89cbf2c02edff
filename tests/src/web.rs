//! An HTTP client whose connections outlive the test that opened them.
//!
//! It shares no code with the product's, so that a fault there cannot hide itself.

use std::fmt;

use anyhow::{Context, Result};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::Body;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use crate::background::runtime;
use crate::pki::{self, Pair};

#[derive(Clone)]
pub struct Http(Client<HttpsConnector<HttpConnector>, Body>);

impl Http {
    /// A client that trusts only `ca_pem`, and speaks plain HTTP too.
    pub fn new(ca_pem: &str, identity: Option<&Pair>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pki::certificates(ca_pem)?);
        let tls = ClientConfig::builder_with_provider(pki::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let tls = match identity {
            Some(pair) => tls.with_client_auth_cert(pair.chain()?, pair.private_key()?)?,
            None => tls.with_no_client_auth(),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// Sends a request and returns as soon as the headers are back.
    pub async fn stream(&self, request: Request<Body>) -> Result<Response<Incoming>> {
        let what = format!("{} {}", request.method(), request.uri());
        runtime()?
            .spawn(self.0.request(request))
            .await?
            .context(what)
    }

    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Reply> {
        let (head, body) = self.stream(request.map(Body::from)).await?.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }
}

/// GET over plain HTTP.
pub async fn get(url: &str) -> Result<Reply> {
    Http::new("", None)?
        .send(Request::get(url).body(Vec::new())?)
        .await
}

/// An answer of any status. As an error, it shows the status and the server's message.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// Fails, with itself as the error, unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            Ok(self)
        } else {
            Err(self.into())
        }
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }

    /// The message of a Kubernetes Status, or else the body.
    pub fn message(&self) -> String {
        let status = self.json().unwrap_or_default();
        status["message"].as_str().unwrap_or(&self.body).to_owned()
    }

    pub fn warnings(&self) -> Vec<String> {
        let values = self.headers.get_all(http::header::WARNING).iter();
        values
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            .collect()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}: {}", self.status, self.message())
    }
}

impl std::error::Error for Reply {}
