//! How an API server is reached: building a `kube::Client`, and probing, listing and watching.
//!
//! The transport is our own because kube's differs from kubectl where it matters here: it drops
//! the server's warnings, runs an exec plugin three times, refuses X.509 v1 client certificates
//! and pinned server certificates, and sends loopback traffic to `HTTPS_PROXY`.

mod answer;
mod authorizer;
pub mod backoff;
mod dialer;
mod distrust;
mod error;
mod exec;
mod explain;
mod in_cluster;
mod kuberc;
mod large_reads;
mod options;
pub mod probe;
mod program;
#[doc(hidden)]
pub mod protobuf;
pub mod query;
mod renewal;
mod retry;
pub mod tls;
mod transport;
pub mod verifier;
pub mod watch;

use std::{path::Path, sync::Arc};

pub(crate) use self::answer::BadAnswer;
pub use self::{
    answer::untrusted,
    error::Error,
    exec::ExecError,
    explain::{causes, explain},
    in_cluster::{in_cluster, in_cluster_flags},
    options::{Listener, Options},
    retry::{TimedOut, within},
};
use fleet_core::{
    Connection,
    kubeconfig::{Kubeconfig, Overrides, Stored},
    login::{Access, Authorization},
};
use kube::api::{DeleteParams, Preconditions};

/// An [`untrusted`] client for a member's stored connection. It runs nothing, and reads no file but
/// the system's roots.
pub fn for_member(connection: &Connection, options: &Options) -> Result<kube::Client, Error> {
    Ok(untrusted(
        &build(&connection.clone().into(), options)?,
        None,
    ))
}

/// As [`connect`], for a member: the client is [`untrusted`].
pub async fn connect_member(access: &Access, options: &Options) -> Result<kube::Client, Error> {
    Ok(untrusted(&connect(access, options).await?, None))
}

/// A client for a kubeconfig that is stored on the hub. As kubectl does, it offers a certificate and
/// a token together.
pub fn for_stored(stored: &Stored, options: &Options) -> Result<kube::Client, Error> {
    build(&stored.0, options)
}

/// A client for any login. An exec plugin runs once here, and again when its credential expires or
/// is refused.
pub async fn connect(access: &Access, options: &Options) -> Result<kube::Client, Error> {
    match &access.login.authorization {
        Some(Authorization::Exec(plugin)) => renewal::connect(access, plugin, options, build).await,
        _ => build(access, options),
    }
}

/// The current context of the kubeconfig at `path`, or without one, the Pod's own account.
pub fn access_from(path: Option<&Path>) -> Result<Access, Error> {
    let Some(path) = path else {
        return in_cluster();
    };
    Kubeconfig::from_file(path)
        .and_then(|kubeconfig| kubeconfig.resolve_hub(&Overrides::default()))
        .map(|resolved| resolved.access)
        .map_err(|cause| Error::Kubeconfig {
            path: fleet_core::text::shown_path(path).into_owned(),
            cause,
        })
}

fn build(Access { server, login }: &Access, options: &Options) -> Result<kube::Client, Error> {
    let dialer = dialer::new(server, login.key_pair.as_ref())?;
    let authorizer = authorizer::Authorizer::new(login.authorization.clone())?;
    let transport = Arc::new(transport::Transport::new(
        server,
        dialer,
        authorizer,
        &login.impersonation,
        options.clone(),
    )?);
    let service = tower::service_fn(move |request| Arc::clone(&transport).send(request));
    Ok(kube::Client::new(service, "default"))
}

/// A client that puts `prefix` before every path, on the connections and login of `client`.
pub fn under_path(client: &kube::Client, prefix: String) -> kube::Client {
    let client = client.clone();
    let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        let (client, path) = (client.clone(), format!("{prefix}{}", request.uri()));
        async move {
            *request.uri_mut() = path.parse()?;
            Ok::<_, tower::BoxError>(client.send(request).await?)
        }
    });
    kube::Client::new(service, "default")
}

/// The status in the API server's refusal, if that is what `error` is.
pub fn status(error: &kube::Error) -> Option<&kube::core::Status> {
    match error {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

/// Whether the API server answered with this HTTP status.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    status(error).is_some_and(|status| status.code == code)
}

/// Turns "not found", for an object or for its whole resource, into `None`.
pub fn found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if has_code(&error, 404) => Ok(None),
        other => other.map(Some),
    }
}

/// For a delete that fails if the object has changed since it was read.
pub fn unchanged(object: &kube::core::ObjectMeta) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions {
        uid: object.uid.clone(),
        resource_version: object.resource_version.clone(),
    })
}
