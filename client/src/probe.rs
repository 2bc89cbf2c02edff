//! Proving a credential: a call that only a signed-in user can make, and why it failed.

use std::{fmt, io, time::Duration};

use fleet_core::keys::MAX_ID_CHARACTERS;
use fleet_core::version::Version;
use jiff::Timestamp;
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::Namespace};
use kube::{Api, Client, api::PostParams};

use crate::{BadAnswer, TimedOut, causes, explain};

const ANONYMOUS: &str = "system:anonymous";

/// What a cluster says about itself to a working credential.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// Absent if the credential may not read `/version`.
    pub version: Option<Version>,
    /// The UID of `kube-system`; absent if the credential may not read it.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Reason {
    #[serde(rename = "DNS")]
    Dns,
    Refused,
    Unreachable,
    #[serde(rename = "TLS")]
    Tls,
    Unauthorized,
    Anonymous,
    Forbidden,
    Timeout,
    IdentityChanged,
    /// Something answered, but not as a healthy API server does.
    ServerError,
    /// The stored credential cannot be used at all.
    Invalid,
    /// An OCM member that the hub does not hear from.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}{}", .reason.advice())]
pub struct Failure {
    pub reason: Reason,
    pub detail: String,
    /// This process lacked what the call needs, so the failure says nothing about the server.
    pub is_local_resource_shortage: bool,
}

/// Succeeds only if the server knows who is asking. `/version` and `/healthz` answer anyone.
pub async fn authenticate(client: &Client) -> Result<(), Failure> {
    let review = Api::<SelfSubjectReview>::all(client.clone())
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    match review {
        Ok(review) => match review
            .status
            .and_then(|status| status.user_info?.username)
            .as_deref()
        {
            Some(ANONYMOUS) => Err(Failure::anonymous()),
            _ => Ok(()),
        },
        // Before 1.28, or where RBAC forbids the review, discovery takes its place.
        Err(error) if is_forbidden_or_missing(&error) => {
            Ok(client.list_core_api_versions().await.map(drop)?)
        }
        Err(error) => Err(error.into()),
    }
}

/// Authenticates, then reads the cluster's version and id.
pub async fn prove(client: &Client) -> Result<Proof, Failure> {
    authenticate(client).await?;
    Ok(Proof {
        version: version(client).await?,
        id: cluster_id(client).await?,
    })
}

pub async fn version(client: &Client) -> kube::Result<Option<Version>> {
    let request = http::Request::get("/version")
        .body(Vec::new())
        .map_err(kube::Error::HttpError)?;
    Ok(if_readable(client.request(request).await)?.map(Version::bounded))
}

pub async fn cluster_id(client: &Client) -> kube::Result<Option<String>> {
    let namespace = if_readable(
        Api::<Namespace>::all(client.clone())
            .get_metadata("kube-system")
            .await,
    )?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    match namespace.and_then(|namespace| namespace.metadata.uid) {
        Some(id) if id.len() > MAX_ID_CHARACTERS || !id.chars().all(is_plain) => {
            Err(kube::Error::Service(BadAnswer::Id.into()))
        }
        id => Ok(id),
    }
}

/// Fails `probe` if it takes longer than the time given.
pub async fn within<T>(
    limit: Duration,
    probe: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    crate::within(limit, probe)
        .await
        .unwrap_or_else(|late| Err(Failure::new(Reason::Timeout, late)))
}

fn is_forbidden_or_missing(error: &kube::Error) -> bool {
    crate::status(error).is_some_and(|status| {
        matches!(status.code, 403 | 404) && !status.message.contains(ANONYMOUS)
    })
}

fn if_readable<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if is_forbidden_or_missing(&error) => Ok(None),
        other => other.map(Some),
    }
}

impl Failure {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        Self {
            reason,
            detail: detail.to_string(),
            is_local_resource_shortage: false,
        }
    }

    /// A server that rejects a credential does not say why. This adds the reason if the credential,
    /// which `expires` then, has ended.
    pub fn with_expiry(self, expires: Option<Timestamp>) -> Self {
        let is_rejected = matches!(self.reason, Reason::Unauthorized | Reason::Anonymous);
        match expires.filter(|&at| is_rejected && at <= Timestamp::now()) {
            Some(at) => Self::new(self.reason, format!("{}: it expired at {at}", self.detail)),
            None => self,
        }
    }

    fn anonymous() -> Self {
        Self::new(
            Reason::Anonymous,
            "the server treats the credential as anonymous",
        )
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match crate::status(&error) {
            Some(status) if status.code == 401 => Self::new(
                Reason::Unauthorized,
                "the server rejects the credential (401)",
            ),
            Some(status) if status.code == 403 && status.message.contains(ANONYMOUS) => {
                Self::anonymous()
            }
            Some(status) if status.code == 403 => Self::new(Reason::Forbidden, explain(&error)),
            Some(_) => Self::new(Reason::ServerError, explain(&error)),
            None => Self {
                is_local_resource_shortage: causes(&error).any(is_out_of_resources),
                ..Self::new(transport_reason(&error), explain(&error))
            },
        }
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::new(Reason::Invalid, explain(&error))
    }
}

fn is_out_of_resources(cause: &(dyn std::error::Error + 'static)) -> bool {
    // ENFILE and EMFILE have no `ErrorKind`, and the same numbers on every Unix.
    cause.downcast_ref::<io::Error>().is_some_and(|error| {
        error.kind() == io::ErrorKind::OutOfMemory
            || cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
    })
}

fn transport_reason(error: &kube::Error) -> Reason {
    let recognised = causes(error).find_map(|cause| {
        match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::ConnectionRefused) => Some(Reason::Refused),
            Some(io::ErrorKind::TimedOut) => Some(Reason::Timeout),
            _ if cause.is::<TimedOut>() => Some(Reason::Timeout),
            // An exec plugin failed when it was run again.
            _ if cause.is::<crate::Error>() => Some(Reason::Invalid),
            _ if cause.is::<rustls::Error>() => Some(Reason::Tls),
            _ if cause.is::<serde_json::Error>() || cause.is::<BadAnswer>() => {
                Some(Reason::ServerError)
            }
            _ if cause.downcast_ref().is_some_and(hyper::Error::is_parse) => {
                Some(Reason::ServerError)
            }
            // hyper's connect error has no public type.
            _ if cause.to_string() == "dns error" => Some(Reason::Dns),
            _ => None,
        }
    });
    recognised.unwrap_or(Reason::Unreachable)
}

impl Reason {
    fn advice(self) -> &'static str {
        match self {
            Self::Dns => "; check the host name",
            Self::Refused | Self::Unreachable | Self::Timeout => {
                "; check that the cluster is up and can be reached from here"
            }
            Self::Tls => "; check the certificate authority and the server's name",
            Self::Unauthorized | Self::Anonymous => "; get a new token or client certificate",
            Self::ServerError => "; check that the address is a healthy API server's",
            Self::Forbidden | Self::IdentityChanged | Self::Invalid | Self::Unavailable => "",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll};

    use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
    use tower::{Service, ServiceExt};

    use super::*;

    /// Fails every look-up without asking a name server.
    #[derive(Clone)]
    struct NoSuchHost;

    impl Service<Name> for NoSuchHost {
        type Response = std::vec::IntoIter<std::net::SocketAddr>;
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<Self::Response>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _: Name) -> Self::Future {
            std::future::ready(Err(io::Error::other("no such host")))
        }
    }

    #[cfg(unix)]
    #[test]
    fn running_out_of_files_is_not_the_servers_failure() {
        let is_local_resource_shortage = |code| {
            let error = io::Error::from_raw_os_error(code);
            Failure::from(kube::Error::Service(error.into())).is_local_resource_shortage
        };
        assert_eq!([24, 111].map(is_local_resource_shortage), [true, false]);
    }

    #[tokio::test]
    async fn a_failed_look_up_is_told_apart() {
        let error = HttpConnector::new_with_resolver(NoSuchHost)
            .oneshot("http://member.invalid".parse().unwrap())
            .await
            .unwrap_err();
        let failure = Failure::from(kube::Error::Service(error.into()));
        assert_eq!(failure.reason.to_string(), "DNS");
    }
}
