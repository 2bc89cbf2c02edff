//! Whether a server's certificate is trusted, by the rules of Go's `crypto/x509` and so of kubectl.
//!
//! webpki builds the path and checks its signatures, dates, basic constraints, name constraints and
//! host name. Go accepts three things that webpki does not, and so do we:
//!
//! - a serving certificate that is itself in the CA bundle;
//! - a serving certificate that says `CA:TRUE`;
//! - `anyExtendedKeyUsage` in place of `serverAuth`.
//!
//! Go also checks what webpki does not: every issuer's key usage, and the root's own dates,
//! constraints, purposes and critical extensions.

use rustls::{
    Error,
    client::verify_server_name,
    pki_types::{
        AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
        SignatureVerificationAlgorithm as Algorithm, TrustAnchor, UnixTime,
    },
    server::ParsedCertificate,
};
use webpki::{EndEntityCert, KeyPurposeId, KeyPurposeIdIter, VerifiedPath};
use x509_parser::{
    oid_registry::OID_X509_EXT_BASIC_CONSTRAINTS,
    prelude::{FromDer, X509Certificate, X509Version},
};

use super::distrust;

/// webpki tries every order of those that a server sends before it checks a signature.
const MOST_INTERMEDIATES: usize = 8;
/// The extensions under 2.5.29 that Go acts on. No other may be critical.
const HANDLED_EXTENSIONS: [u8; 10] = [15, 17, 19, 30, 31, 32, 33, 36, 37, 54];

/// The certificates that a client trusts.
#[derive(Debug)]
pub struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    /// The name, key and name constraints of each certificate, in the same order.
    anchors: Vec<TrustAnchor<'static>>,
}

impl Roots {
    /// Leaves out a certificate that cannot be read.
    pub fn new(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let with_anchor = |der: CertificateDer<'static>| {
            let anchor = webpki::anchor_from_trusted_cert(&der).ok()?.to_owned();
            Some((der, anchor))
        };
        let (certificates, anchors) = certificates.into_iter().filter_map(with_anchor).unzip();
        Self {
            certificates,
            anchors,
        }
    }

    /// The caller still has to check that the server holds the key of `leaf`.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
        algorithms: &[&dyn Algorithm],
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let verdict = if self.certificates.contains(leaf) {
            parse(leaf).and_then(|pinned| check_trusted(&pinned, now))
        } else {
            self.find_path(leaf, intermediates, now, algorithms)
        };
        verdict.map_err(distrust::reason)?;
        verify_server_name(&parsed, name)
    }

    /// webpki refuses a leaf that says `CA:TRUE`, and has no switch for that. So it is shown a copy
    /// with that one byte cleared, while the issuer's signature is checked over the real bytes.
    fn find_path(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &[&dyn Algorithm],
    ) -> Result<(), webpki::Error> {
        let intermediates = &intermediates[..intermediates.len().min(MOST_INTERMEDIATES)];
        let real = parse(leaf)?;
        check_extensions(&real)?;
        let copy = without_ca_flag(leaf, &real);
        let shown = parse(&copy)?;
        let algorithms: Vec<_> = algorithms
            .iter()
            .map(|&inner| OverRealBytes {
                inner,
                shown: shown.tbs_certificate.as_ref(),
                real: real.tbs_certificate.as_ref(),
            })
            .collect();
        let algorithms: Vec<_> = algorithms.iter().map(|it| it as &dyn Algorithm).collect();
        EndEntityCert::try_from(&copy)?
            .verify_for_usage(
                &algorithms,
                &self.anchors,
                intermediates,
                now,
                ServerAuthOrAny,
                None,
                Some(&|path| self.check_issuers(path, now)),
            )
            .map(drop)
    }

    /// After a refusal here, webpki goes on to any other path.
    fn check_issuers(&self, path: &VerifiedPath<'_>, now: UnixTime) -> Result<(), webpki::Error> {
        for intermediate in path.intermediate_certificates() {
            let der = intermediate.der();
            let intermediate = parse(&der)?;
            check_may_sign(&intermediate)?;
            check_extensions(&intermediate)?;
            // Policies are not evaluated, so a chain that must have one is refused.
            let constraints = intermediate.policy_constraints().map_err(unreadable)?;
            if constraints.is_some_and(|found| found.value.require_explicit_policy.is_some()) {
                return Err(webpki::Error::UnsupportedCriticalExtension);
            }
        }
        // By address, since a renewed root and its expired predecessor have equal anchors.
        let (root, _) = (self.certificates.iter().zip(&self.anchors))
            .find(|(_, anchor)| std::ptr::eq(*anchor, path.anchor()))
            .ok_or(webpki::Error::UnknownIssuer)?;
        let root = parse(root)?;
        check_trusted(&root, now)?;
        check_may_sign(&root)?;
        let constraints = root.basic_constraints().map_err(unreadable)?;
        match constraints.and_then(|found| found.value.path_len_constraint) {
            Some(most) if path.intermediate_certificates().count() > most as usize => {
                Err(webpki::Error::PathLenConstraintViolated)
            }
            _ => Ok(()),
        }
    }
}

/// What a certificate from the CA bundle must meet, be it the root or the server's own.
fn check_trusted(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), webpki::Error> {
    let unix = |time: x509_parser::time::ASN1Time| {
        let seconds = time.timestamp().try_into().unwrap_or(0);
        UnixTime::since_unix_epoch(std::time::Duration::from_secs(seconds))
    };
    let validity = certificate.validity();
    let (time, not_before, not_after) = (now, unix(validity.not_before), unix(validity.not_after));
    let purposes = certificate.extended_key_usage().map_err(unreadable)?;
    if time < not_before {
        Err(webpki::Error::CertNotValidYet { time, not_before })
    } else if time > not_after {
        Err(webpki::Error::CertExpired { time, not_after })
    } else if purposes.is_some_and(|found| !found.value.server_auth && !found.value.any) {
        Err(not_for_servers())
    } else {
        check_extensions(certificate)
    }
}

fn check_extensions(certificate: &X509Certificate<'_>) -> Result<(), webpki::Error> {
    let is_handled =
        |oid: &[u8]| matches!(oid, [0x55, 29, last] if HANDLED_EXTENSIONS.contains(last));
    let mut extensions = certificate.extensions().iter();
    if extensions.any(|found| found.critical && !is_handled(found.oid.as_bytes())) {
        return Err(webpki::Error::UnsupportedCriticalExtension);
    }
    Ok(())
}

fn check_may_sign(issuer: &X509Certificate<'_>) -> Result<(), webpki::Error> {
    // Version 1 has no extensions. webpki takes it only as a root.
    let is_ca = issuer.is_ca() || issuer.version() == X509Version::V1;
    let usage = issuer.key_usage().map_err(unreadable)?;
    if is_ca && usage.is_none_or(|found| found.value.key_cert_sign()) {
        Ok(())
    } else {
        Err(webpki::Error::EndEntityUsedAsCa)
    }
}

/// `der`, which `parsed` borrows from, with `CA:FALSE` for any `CA:TRUE`.
fn without_ca_flag(der: &[u8], parsed: &X509Certificate<'_>) -> CertificateDer<'static> {
    let mut copy = der.to_vec();
    if let Ok(Some(constraints)) = parsed.get_extension_unique(&OID_X509_EXT_BASIC_CONSTRAINTS)
        // SEQUENCE, its length, and a BOOLEAN of one byte.
        && let [0x30, _, 0x01, 0x01, flag @ 0xff, ..] = constraints.value
        && let Some(byte) = der.element_offset(flag).and_then(|at| copy.get_mut(at))
    {
        *byte = 0;
    }
    copy.into()
}

/// An algorithm that checks a signature on `shown` against `real`, and any other as it is.
#[derive(Debug)]
struct OverRealBytes<'a> {
    inner: &'a dyn Algorithm,
    shown: &'a [u8],
    real: &'a [u8],
}

impl Algorithm for OverRealBytes<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let signed = if message == self.shown {
            self.real
        } else {
            message
        };
        self.inner.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

/// A certificate that lists its purposes must list one of these two.
struct ServerAuthOrAny;

impl webpki::ExtendedKeyUsageValidator for ServerAuthOrAny {
    fn validate(&self, listed: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        // 1.3.6.1.5.5.7.3.1 and 2.5.29.37.0
        const SERVER_AUTH: KeyPurposeId<'_> = KeyPurposeId::new(&[0x2b, 6, 1, 5, 5, 7, 3, 1]);
        const ANY: KeyPurposeId<'_> = KeyPurposeId::new(&[0x55, 29, 37, 0]);
        let listed: Vec<_> = listed.collect::<Result<_, _>>()?;
        if listed.is_empty() || listed.contains(&SERVER_AUTH) || listed.contains(&ANY) {
            Ok(())
        } else {
            Err(not_for_servers())
        }
    }
}

fn not_for_servers() -> webpki::Error {
    webpki::Error::RequiredEkuNotFoundContext(webpki::RequiredEkuNotFoundContext {
        required: webpki::KeyUsage::server_auth(),
        present: Vec::new(),
    })
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, webpki::Error> {
    Ok(X509Certificate::from_der(der).map_err(unreadable)?.1)
}

fn unreadable(_: impl Sized) -> webpki::Error {
    webpki::Error::BadDer
}

#[cfg(test)]
mod tests;
