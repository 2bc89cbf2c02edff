//! A cluster's address, the trust in its certificate, and the credential for it.

use std::fmt;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::{
    certificate,
    credential::Credential,
    endpoint::{Endpoint, ProxyUrl},
};

/// All that the hub stores to reach a member.
#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub server: Server,
    pub credential: Credential,
}

/// An API server, and the TLS and proxy settings for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub endpoint: Endpoint,
    pub trust: Trust,
    pub tls_server_name: Option<ServerName<'static>>,
    pub proxy: Option<ProxyUrl>,
}

impl Server {
    pub fn new(endpoint: Endpoint, trust: Trust) -> Self {
        Self {
            endpoint,
            trust,
            tls_server_name: None,
            proxy: None,
        }
    }

    /// The CA that verifies the server, if it has one of its own.
    pub fn ca(&self) -> Option<&CaBundle> {
        match &self.trust {
            Trust::Ca(bundle) if self.endpoint.is_https() => Some(bundle),
            _ => None,
        }
    }
}

/// How the server's certificate is verified. In a Secret, these are a CA, an empty CA and no CA key.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    Ca(CaBundle),
    SystemRoots,
    Insecure,
}

impl Trust {
    /// A CA, or the system's roots if `pem` is blank.
    pub fn from_pem(pem: &[u8]) -> Result<Self, BadCa> {
        if pem.trim_ascii().is_empty() {
            Ok(Self::SystemRoots)
        } else {
            CaBundle::new(pem).map(Self::Ca)
        }
    }
}

/// PEM with at least one readable certificate.
#[derive(Clone, PartialEq)]
pub struct CaBundle {
    pem: Vec<u8>,
    certificates: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the certificate authority is not a PEM certificate")]
pub struct BadCa;

impl CaBundle {
    pub fn new(pem: &[u8]) -> Result<Self, BadCa> {
        let certificates = certificate::from_pem(pem).ok_or(BadCa)?;
        // webpki is much the quicker, and the other parser takes a few that it does not.
        let is_readable = |der| {
            webpki::anchor_from_trusted_cert(der).is_ok() || certificate::Facts::of(der).is_some()
        };
        if !certificates.iter().any(is_readable) {
            return Err(BadCa);
        }
        Ok(Self {
            pem: pem.to_vec(),
            certificates,
        })
    }

    pub fn pem(&self) -> &[u8] {
        &self.pem
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    /// When the last of its certificates ends.
    pub fn expires(&self) -> Option<Timestamp> {
        self.facts().map(|it| it.not_after).max()
    }

    /// Whether `self`, which a member publishes, is news to a hub that has `stored`. It is not if the
    /// hub has all of it, and was also given a younger CA ahead of the member's rotation.
    pub fn succeeds(&self, stored: &Self) -> bool {
        let is_within = |inner: &Self, outer: &Self| {
            (inner.certificates.iter()).all(|it| outer.certificates.contains(it))
        };
        let youngest = |bundle: &Self| bundle.facts().map(|it| it.not_before).max();
        !is_within(self, stored) || !is_within(stored, self) && youngest(stored) <= youngest(self)
    }

    fn facts(&self) -> impl Iterator<Item = certificate::Facts<'_>> {
        self.certificates.iter().filter_map(certificate::Facts::of)
    }
}

// People do paste a key into a CA file.
impl fmt::Debug for CaBundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CaBundle({} certificates)", self.certificates.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("tls-server-name is neither a host name nor an IP address")]
pub struct BadServerName;

pub fn parse_server_name(name: &str) -> Result<ServerName<'static>, BadServerName> {
    ServerName::try_from(name.trim().to_owned()).map_err(|_| BadServerName)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(year: i32) -> String {
        let mut params = rcgen::CertificateParams::default();
        params.not_before = rcgen::date_time_ymd(year, 1, 1);
        params.not_after = rcgen::date_time_ymd(year + 10, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        params.self_signed(&key).unwrap().pem()
    }

    #[test]
    fn a_rotation_is_followed_forwards_only() {
        let (old, new) = (certificate(2020), certificate(2029));
        let [both, reordered, old, new] =
            [format!("{old}{new}"), format!("{new}\n{old}"), old, new]
                .map(|pem| CaBundle::new(pem.as_bytes()).unwrap());
        assert!(both.succeeds(&old) && new.succeeds(&both) && new.succeeds(&old));
        assert!(!old.succeeds(&both) && !reordered.succeeds(&both));
        assert_eq!(both.expires(), new.expires());
    }
}
