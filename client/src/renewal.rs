//! Running an exec plugin again when its credential expires or is refused.
//!
//! Each credential gets a transport of its own, since open connections keep the certificate that
//! they were made with.

use std::sync::Arc;

use fleet_core::login::{Access, Authorization, ExecPlugin, Login};
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;
use tokio::sync::Mutex;
use tower::BoxError;

use super::{
    error::Error,
    exec::{self, Issued},
    options::Options,
};

/// Makes a client that signs in with one credential.
type Build = fn(&Access, &Options) -> Result<kube::Client, Error>;

struct Renewing {
    access: Access,
    plugin: ExecPlugin,
    options: Options,
    build: Build,
    current: Mutex<Arc<Session>>,
}

struct Session {
    issued: Issued,
    client: kube::Client,
}

pub async fn connect(
    access: &Access,
    plugin: &ExecPlugin,
    options: &Options,
    build: Build,
) -> Result<kube::Client, Error> {
    let issued = exec::run(plugin, options.kuberc.as_deref(), options.exec_timeout).await?;
    let client = build(&signed_in(access, &issued), options)?;
    let renewing = Arc::new(Renewing {
        access: access.clone(),
        plugin: plugin.clone(),
        options: options.clone(),
        build,
        current: Mutex::new(Arc::new(Session { issued, client })),
    });
    let service = tower::service_fn(move |request| Arc::clone(&renewing).send(request));
    Ok(kube::Client::new(service, "default"))
}

impl Renewing {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = || Request::from_parts(head.clone(), Body::from(body.clone()));

        let mut session = Arc::clone(&*self.current.lock().await);
        if session.issued.is_expired(Timestamp::now()) {
            session = self.replace(&session).await?;
        }
        let answer = session.client.send(request()).await?;
        if answer.status() != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        let renewed = self.replace(&session).await?;
        if renewed.issued.has_credential_of(&session.issued) {
            return Ok(answer);
        }
        // A request that got a 401 was not acted on, so any verb may repeat.
        Ok(renewed.client.send(request()).await?)
    }

    /// Requests that find the same session stale share one run of the plugin.
    async fn replace(&self, stale: &Arc<Session>) -> Result<Arc<Session>, Error> {
        let mut current = self.current.lock().await;
        if Arc::ptr_eq(&current, stale) {
            let issued = exec::run(&self.plugin, self.options.kuberc.as_deref(), None).await?;
            let client = if issued.has_credential_of(&stale.issued) {
                stale.client.clone()
            } else {
                (self.build)(&signed_in(&self.access, &issued), &self.options)?
            };
            *current = Arc::new(Session { issued, client });
        }
        Ok(Arc::clone(&current))
    }
}

fn signed_in(access: &Access, issued: &Issued) -> Access {
    let Access { server, login } = access.clone();
    let login = Login {
        key_pair: login.key_pair.or_else(|| issued.key_pair.clone()),
        authorization: issued.token.clone().map(Authorization::Token),
        impersonation: login.impersonation,
    };
    Access { server, login }
}
