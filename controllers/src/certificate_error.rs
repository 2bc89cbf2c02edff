//! Why a server's certificate was refused, in words that are the same on every attempt.
//!
//! rustls puts the present time into its errors about validity. In a condition or an event, that
//! would make each attempt a change to write.

use std::error::Error;

use fleet_client::causes;
use rustls::CertificateError;

/// The certificate error among the causes of `error`, without the time.
pub fn find(error: &(dyn Error + 'static)) -> Option<CertificateError> {
    causes(error).find_map(|cause| match cause.downcast_ref()? {
        rustls::Error::InvalidCertificate(fault) => Some(match fault {
            CertificateError::ExpiredContext { .. } => CertificateError::Expired,
            CertificateError::NotValidYetContext { .. } => CertificateError::NotValidYet,
            other => other.clone(),
        }),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use std::io;

    use rustls::CertificateError::*;
    use rustls::pki_types::UnixTime;

    use super::*;

    #[test]
    fn a_wrapped_error_is_found_and_loses_only_its_time() {
        let time = UnixTime::now();
        for (fault, found) in [
            (
                ExpiredContext {
                    time,
                    not_after: time,
                },
                Expired,
            ),
            (
                NotValidYetContext {
                    time,
                    not_before: time,
                },
                NotValidYet,
            ),
            (UnknownIssuer, UnknownIssuer),
        ] {
            let error = io::Error::other(rustls::Error::from(fault));
            assert_eq!(find(&error), Some(found));
        }
        assert_eq!(find(&io::Error::other("refused")), None);
    }
}
