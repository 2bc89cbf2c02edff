//! Plain words for the errors of libraries, whose own text is a type's name, a debug dump or a link.

use std::{error::Error, fmt::Debug, io};

use fleet_core::text::{first_few, shortened};
use rustls::{AlertDescription, CertificateError};

const NOT_AN_API_SERVER: &str = "the answer is not what a Kubernetes API server sends";

/// How an error appears in an explanation, if not by its own text.
pub enum Wording {
    /// These words stand for it and for its causes.
    Final(String),
    /// It adds nothing to its cause.
    Skipped,
}

pub fn wording(error: &(dyn Error + 'static)) -> Option<Wording> {
    let is_wrapper = error.is::<hyper_util::client::legacy::Error>()
        || (error.downcast_ref::<io::Error>()).is_some_and(|error| error.get_ref().is_some());
    let words = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(kube::Error::Api(status)), _) if status.message.is_empty() => {
            format!("HTTP {}", status.code)
        }
        (Some(kube::Error::Api(status)), _) => status.message.clone(),
        (Some(kube::Error::SerdeError(_) | kube::Error::FromUtf8(_)), _) => {
            NOT_AN_API_SERVER.to_owned()
        }
        (Some(_), _) if error.source().is_some() => return Some(Wording::Skipped),
        (_, Some(tls)) => of_tls(tls),
        _ if is_broken_connection(error) => {
            "the connection was closed before the answer was complete".to_owned()
        }
        _ if error.is::<hyper_util::client::legacy::Error>() && error.source().is_none() => {
            "the request could not be sent".to_owned()
        }
        _ if is_wrapper => return Some(Wording::Skipped),
        _ => return None,
    };
    Some(Wording::Final(words))
}

/// Whether the other end hung up, or the connection was reset.
pub fn is_broken_connection(error: &(dyn Error + 'static)) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let of_socket = |error: &io::Error| {
        [
            BrokenPipe,
            ConnectionAborted,
            ConnectionReset,
            UnexpectedEof,
        ]
        .contains(&error.kind())
    };
    let of_http = |error: &hyper::Error| {
        let is_cut = error.is_incomplete_message() || error.is_canceled() || error.is_closed();
        // A cause, such as a TLS alert, says more.
        is_cut
            && !error
                .source()
                .is_some_and(|cause| cause.is::<hyper::Error>())
    };
    error.downcast_ref().is_some_and(of_socket) || error.downcast_ref().is_some_and(of_http)
}

fn of_tls(error: &rustls::Error) -> String {
    use AlertDescription as Alert;
    use rustls::Error as Tls;
    match error {
        Tls::InvalidCertificate(fault) => {
            format!("the server's certificate {}", of_certificate(fault))
        }
        Tls::AlertReceived(Alert::CertificateRequired) => {
            "the server requires a client certificate".into()
        }
        Tls::AlertReceived(Alert::CertificateExpired) => {
            "the server says that the client certificate has expired".into()
        }
        Tls::AlertReceived(Alert::UnknownCA) => {
            "the server does not trust the client certificate's issuer".into()
        }
        Tls::AlertReceived(alert) => {
            format!("the server ended the TLS handshake ({})", spelt_out(alert))
        }
        Tls::InvalidMessage(_)
        | Tls::InappropriateMessage { .. }
        | Tls::InappropriateHandshakeMessage { .. } => "the server does not answer in TLS".into(),
        Tls::PeerIncompatible(why) => {
            format!("the server's TLS is not supported ({})", spelt_out(why))
        }
        Tls::PeerMisbehaved(why) => {
            format!("the server broke the TLS protocol ({})", spelt_out(why))
        }
        Tls::InconsistentKeys(_) => "the key is not the certificate's".into(),
        Tls::General(words) => words.clone(),
        Tls::Other(other) => of_other(other),
        other => format!("TLS failed ({})", spelt_out(other)),
    }
}

/// The words have no time in them, so that a condition that quotes them does not keep changing.
fn of_certificate(fault: &CertificateError) -> String {
    use CertificateError as Fault;
    match fault {
        Fault::UnknownIssuer => "is signed by an unknown authority".into(),
        Fault::BadSignature => "has a signature that is not its authority's".into(),
        Fault::Expired | Fault::ExpiredContext { .. } => "has expired".into(),
        Fault::NotValidYet | Fault::NotValidYetContext { .. } => "is not valid yet".into(),
        Fault::NotValidForNameContext {
            expected,
            presented,
        } if !presented.is_empty() => {
            let names: Vec<_> = presented
                .iter()
                .map(|name| shortened(bare(name), 253))
                .collect();
            format!(
                "is valid for {}, not for {}",
                first_few(&names, 10),
                expected.to_str()
            )
        }
        Fault::NotValidForName | Fault::NotValidForNameContext { .. } => {
            "is not valid for its name".into()
        }
        Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => {
            "is not meant for a server".into()
        }
        Fault::BadEncoding => "is malformed".into(),
        Fault::Other(other) => format!("is refused ({})", of_other(other)),
        other => format!("is refused ({})", spelt_out(other)),
    }
}

/// A verifier's own error may have words. webpki's have only names.
fn of_other(error: &rustls::OtherError) -> String {
    let text = error.0.to_string();
    if text == format!("{:?}", error.0) {
        spelt_out(&error.0)
    } else {
        text
    }
}

/// The name in `DnsName("name")` or `IpAddress(name)`.
fn bare(name: &str) -> &str {
    let inner = name.split_once('(').map_or(name, |(_, inner)| inner);
    inner.trim_matches(['"', ')'])
}

/// A variant's name as words, without its fields: `BadRecordMac(…)` is "bad record mac".
fn spelt_out(variant: &impl Debug) -> String {
    let (text, mut words, mut is_in_word) = (format!("{variant:?}"), String::new(), false);
    for c in text.chars().take_while(char::is_ascii_alphanumeric) {
        if c.is_ascii_uppercase() && is_in_word {
            words.push(' ');
        }
        is_in_word = !c.is_ascii_uppercase();
        words.push(c.to_ascii_lowercase());
    }
    words.trim_end_matches(" context").to_owned()
}

#[cfg(test)]
mod tests {
    use rustls::{InvalidMessage, PeerIncompatible};

    use super::*;
    use crate::explain;

    /// As sqlx and kube's watcher do, it quotes its cause in its own text.
    #[derive(Debug, thiserror::Error)]
    #[error("cannot connect: {0}")]
    struct Quoting(#[source] io::Error);

    #[test]
    fn tls_errors_are_told_in_words_wherever_they_are_quoted() {
        let wrong_name = CertificateError::NotValidForNameContext {
            expected: "c".try_into().unwrap(),
            presented: vec![r#"DnsName("a")"#.into(), "IpAddress(::1)".into()],
        };
        for (error, words) in [
            (
                wrong_name.into(),
                "the server's certificate is valid for a, ::1, not for c",
            ),
            (
                CertificateError::UnknownIssuer.into(),
                "the server's certificate is signed by an unknown authority",
            ),
            (
                CertificateError::UnhandledCriticalExtension.into(),
                "the server's certificate is refused (unhandled critical extension)",
            ),
            (
                rustls::Error::AlertReceived(AlertDescription::BadCertificate),
                "the server ended the TLS handshake (bad certificate)",
            ),
            (
                InvalidMessage::InvalidContentType.into(),
                "the server does not answer in TLS",
            ),
            (
                PeerIncompatible::NoCipherSuitesInCommon.into(),
                "the server's TLS is not supported (no cipher suites in common)",
            ),
        ] {
            let error = Quoting(io::Error::other::<rustls::Error>(error));
            assert_eq!(explain(&error), format!("cannot connect: {words}"));
        }
    }

    #[test]
    fn a_hang_up_has_no_link() {
        let cut = io::Error::new(io::ErrorKind::UnexpectedEof, "see https://docs.rs/rustls");
        assert_eq!(
            explain(&kube::Error::Service(Quoting(cut).into())),
            "cannot connect: the connection was closed before the answer was complete"
        );
    }
}
