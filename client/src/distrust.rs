//! webpki's reasons for refusing a certificate, as rustls reports them. rustls keeps its own
//! translation private.

use std::sync::Arc;

use rustls::{CertificateError, OtherError};
use webpki::Error;

/// A reason that rustls has no variant for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Distrust(&'static str);

pub fn reason(error: Error) -> CertificateError {
    let other = |words| CertificateError::Other(OtherError(Arc::new(Distrust(words))));
    match error {
        Error::CertExpired { time, not_after } => {
            CertificateError::ExpiredContext { time, not_after }
        }
        Error::CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        Error::InvalidCertValidity => CertificateError::Expired,
        Error::UnknownIssuer => CertificateError::UnknownIssuer,
        Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        Error::UnsupportedCriticalExtension => CertificateError::UnhandledCriticalExtension,
        Error::BadDer | Error::BadDerTime | Error::TrailingData(_) => CertificateError::BadEncoding,
        Error::EndEntityUsedAsCa => other("its issuer may not sign certificates"),
        Error::PathLenConstraintViolated | Error::MaximumPathDepthExceeded => {
            other("its chain is longer than its authority allows")
        }
        Error::NameConstraintViolation => other("it has a name that its issuer may not certify"),
        Error::UnsupportedSignatureAlgorithmContext(_)
        | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            other("it is signed with an unsupported algorithm, such as SHA-1")
        }
        _ => other("its chain is malformed"),
    }
}
