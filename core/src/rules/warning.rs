//! Warnings about a cluster Secret that is admitted.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::{
    Credential, Trust,
    credential::CredentialType,
    keys::data,
    kubeconfig::Stored,
    secret::{Contents, SecretView},
};

/// A credential with less than this left is warned about.
pub const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    NoTlsVerification,
    PlainHttp,
    Expired(Timestamp),
    ExpiresSoon(Timestamp),
    CaEnds(Timestamp),
    /// The Secret holds other credentials beside the one that is used, under these keys.
    UnusedCredentials(CredentialType, Vec<&'static str>),
}

pub fn warnings(contents: &Contents, now: Timestamp) -> Vec<Warning> {
    let transport = contents.server().and_then(|server| {
        if server.endpoint.is_https() {
            (server.trust == Trust::Insecure).then_some(Warning::NoTlsVerification)
        } else {
            Some(Warning::PlainHttp)
        }
    });
    let expiry = contents
        .credential()
        .and_then(Credential::expires)
        .and_then(|at| {
            if at <= now {
                Some(Warning::Expired(at))
            } else {
                (at.duration_since(now) < EXPIRY_WARNING).then_some(Warning::ExpiresSoon(at))
            }
        });
    transport.into_iter().chain(expiry).collect()
}

/// Apart from [`warnings`], so that no review spends time on parsing the CA.
pub fn ca_warning(contents: &Contents, now: Timestamp) -> Option<Warning> {
    let ends = contents.server()?.ca()?.expires()?;
    (ends.duration_since(now) < EXPIRY_WARNING).then_some(Warning::CaEnds(ends))
}

pub fn unused_credentials(secret: SecretView<'_>) -> Option<Warning> {
    let used = secret.credential_type().ok()?;
    let others = data::CREDENTIALS
        .into_iter()
        .filter(|key| !keys_of(used).contains(key) && secret.value(key).is_some());
    let kubeconfigs = data::KUBECONFIGS.into_iter().filter_map(|key| {
        let Stored(held) = Stored::parse(secret.value(key)?).ok()?;
        let (credential, spare) = held.login.storable().ok()?;
        if secret.credential(used) == Ok(Some(credential)) {
            spare.map(|_| "the kubeconfig's client-certificate-data")
        } else {
            Some(key)
        }
    });
    let unused = Vec::from_iter(others.chain(kubeconfigs));
    (!unused.is_empty()).then_some(Warning::UnusedCredentials(used, unused))
}

fn keys_of(kind: CredentialType) -> &'static [&'static str] {
    match kind {
        CredentialType::ServiceAccountToken => &[data::TOKEN],
        CredentialType::X509Certificate => &[data::CERTIFICATE, data::KEY],
        CredentialType::Dynamic => &[data::EXEC],
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RENEW: &str = "renew it with `kubectl fleet join --overwrite`";
        match self {
            Self::NoTlsVerification => {
                f.write_str("the member's TLS certificate is not verified; store its CA as ca.crt")
            }
            Self::PlainHttp => f.write_str(
                "the endpoint is plain http, so the credential travels unencrypted; use https",
            ),
            Self::UnusedCredentials(used, unused) => write!(
                f,
                "it holds more than one credential: the one under {} counts, and what is under {} does not; remove the keys of the one that you do not want",
                keys_of(*used).join(" and "),
                unused.join(" and "),
            ),
            Self::CaEnds(at) => write!(
                f,
                "the member's CA is valid only until {at}; rotate it on the member, which the health controller follows, or store its successor with `kubectl fleet join --overwrite`"
            ),
            Self::Expired(at) => write!(f, "the credential expired at {at}; {RENEW}"),
            Self::ExpiresSoon(at) => write!(
                f,
                "the credential expires at {at}, in under 30 days; {RENEW}"
            ),
        }
    }
}
