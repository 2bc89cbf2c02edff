//! One identity at one server: a kubeconfig file, and clients that act as it does.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use kube::client::Body;
use serde_json::{Value, json};

use crate::objects::Discovery;
use crate::pki::Pair;
use crate::wait::PATIENCE;
use crate::web::{Http, Reply};
use crate::{Cmd, background, scratch};

#[derive(Clone)]
pub(crate) enum Login {
    Token(String),
    Certificate(Pair),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub name: String,
    pub server: String,
    pub ca_pem: String,
    pub namespace: Option<String>,
    pub login: Login,
}

/// It displays as its path, so `format!("join {member}")` is a command line.
#[derive(Clone)]
pub struct Kubeconfig {
    entry: Entry,
    path: PathBuf,
    pub(crate) http: Http,
    pub(crate) discovery: Arc<Discovery>,
}

impl Kubeconfig {
    pub(crate) fn write(entry: Entry) -> Result<Self> {
        let identity = match &entry.login {
            Login::Certificate(pair) => Some(pair),
            Login::Token(_) => None,
        };
        Ok(Self {
            http: Http::new(&entry.ca_pem, identity)?,
            path: scratch::file("kubeconfig", serde_saphyr::to_string(&entry.document())?)?,
            discovery: Arc::default(),
            entry,
        })
    }

    /// For a server that the sandbox did not start.
    pub fn new(name: &str, server: &str, ca_pem: &str, token: &str) -> Result<Self> {
        Self::write(Entry {
            name: name.into(),
            server: server.into(),
            ca_pem: ca_pem.into(),
            namespace: None,
            login: Login::Token(token.into()),
        })
    }

    fn changed(&self, change: impl FnOnce(&mut Entry)) -> Result<Self> {
        let mut entry = self.entry.clone();
        change(&mut entry);
        Self::write(entry)
    }

    /// A copy whose cluster, user and context have another name.
    pub fn with_name(&self, name: &str) -> Result<Self> {
        self.changed(|entry| entry.name = name.into())
    }

    pub fn with_server(&self, url: &str) -> Result<Self> {
        self.changed(|entry| entry.server = url.into())
    }

    pub fn with_ca(&self, pem: &str) -> Result<Self> {
        self.changed(|entry| entry.ca_pem = pem.into())
    }

    pub fn with_namespace(&self, namespace: &str) -> Result<Self> {
        self.changed(|entry| entry.namespace = Some(namespace.into()))
    }

    pub fn with_token(&self, token: &str) -> Result<Self> {
        self.changed(|entry| entry.login = Login::Token(token.into()))
    }

    pub fn with_certificate(&self, pair: &Pair) -> Result<Self> {
        self.changed(|entry| entry.login = Login::Certificate(pair.clone()))
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn server(&self) -> &str {
        &self.entry.server
    }

    pub fn ca_pem(&self) -> &str {
        &self.entry.ca_pem
    }

    pub fn token(&self) -> Result<&str> {
        match &self.entry.login {
            Login::Token(token) => Ok(token),
            Login::Certificate(_) => {
                anyhow::bail!("this kubeconfig has a certificate, not a token")
            }
        }
    }

    /// The file's contents, as YAML.
    pub fn text(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.path)?)
    }

    /// The file's contents, to edit into an odd form and save with [`scratch::file`].
    pub fn document(&self) -> Value {
        self.entry.document()
    }

    /// `kubectl WORDS…`, with this file as `KUBECONFIG`.
    pub fn kubectl(&self, words: impl AsRef<str>) -> Cmd {
        Cmd::kubectl(words).env("KUBECONFIG", &self.path)
    }

    /// `kubectl fleet WORDS…`, with this file as `KUBECONFIG`.
    pub fn fleet(&self, words: impl AsRef<str>) -> Cmd {
        self.kubectl("fleet").words(words)
    }

    /// A typed client that any test may use, whichever one made it.
    pub fn client(&self) -> Result<kube::Client> {
        let this = Arc::new(self.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            let this = this.clone();
            async move { this.http.stream(this.address(request)?).await }
        });
        let _entered = background::runtime()?.enter();
        Ok(kube::Client::new(
            service,
            self.entry.namespace.as_deref().unwrap_or("default"),
        ))
    }

    /// Any request, with a JSON body unless that is null. Every status is `Ok`; PATCH is a merge patch.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        let media = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            serde_json::to_vec(body)?
        };
        self.send(
            Request::builder()
                .method(method)
                .uri(path)
                .header(CONTENT_TYPE, media)
                .body(body)?,
        )
        .await
    }

    /// Sends a request whose URI is only a path. A read is repeated after a 429, which is what the API
    /// server answers until it has filled its cache of a new CRD's objects.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Reply> {
        let (request, started) = (self.address(request)?, Instant::now());
        loop {
            let reply = self.http.send(request.clone()).await?;
            if reply.status != 429
                || request.method() != Method::GET
                || started.elapsed() > PATIENCE
            {
                return Ok(reply);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn address<B>(&self, mut request: Request<B>) -> Result<Request<B>> {
        let url = format!(
            "{}{}",
            self.entry.server.trim_end_matches('/'),
            request.uri()
        );
        *request.uri_mut() = url.parse().with_context(|| format!("{url} is not a URL"))?;
        if let Login::Token(token) = &self.entry.login {
            request
                .headers_mut()
                .insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        Ok(request)
    }
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Entry {
    fn document(&self) -> Value {
        let name = &self.name;
        let user = match &self.login {
            Login::Token(token) => json!({"token": token}),
            Login::Certificate(pair) => json!({
                "client-certificate-data": base64(&pair.certificate),
                "client-key-data": base64(&pair.key),
            }),
        };
        let mut context = json!({"cluster": name, "user": name});
        if let Some(namespace) = &self.namespace {
            context["namespace"] = json!(namespace);
        }
        let cluster =
            json!({"server": self.server, "certificate-authority-data": base64(&self.ca_pem)});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": context}],
        })
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The text in a base64 field, such as `secret["data"]["token"]`.
pub fn unbase64(field: &Value) -> Result<String> {
    let text = field
        .as_str()
        .with_context(|| format!("expected base64 text, found {field}"))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(text)?)?)
}
