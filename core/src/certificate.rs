//! Reading X.509 certificates of any version.

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{certificate::X509CertificateParser, nom::Parser};

/// Every certificate in a PEM bundle, or `None` if there is none. As in Go, a damaged block is
/// skipped.
pub fn from_pem(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    // The lossy conversion alone is slow even on valid text.
    let text = str::from_utf8(pem).map_or_else(|_| String::from_utf8_lossy(pem), Into::into);
    let chain: Vec<_> = pem_blocks(&text)
        .filter_map(|block| CertificateDer::from_pem_slice(block.as_bytes()).ok())
        .collect();
    (!chain.is_empty()).then_some(chain)
}

/// The text from each line that begins a block up to the next such line.
pub fn pem_blocks(text: &str) -> impl Iterator<Item = &str> {
    let begins_line = |&at: &usize| at == 0 || text[..at].ends_with(['\n', '\r']);
    let starts = text
        .match_indices("-----BEGIN ")
        .map(|(at, _)| at)
        .filter(begins_line);
    let mut starts = starts.peekable();
    std::iter::from_fn(move || {
        let start = starts.next()?;
        Some(&text[start..starts.peek().copied().unwrap_or(text.len())])
    })
}

/// The parts of a certificate that the fleet looks at.
pub struct Facts<'a> {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The DER SubjectPublicKeyInfo.
    pub public_key: &'a [u8],
}

impl<'a> Facts<'a> {
    pub fn of(der: &'a CertificateDer<'_>) -> Option<Self> {
        // Extensions take most of the time to parse, and we need none of them.
        let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
        let (_, certificate) = parser.parse(der).ok()?;
        let validity = certificate.validity();
        // "Never expires" is written as the last second of 9999, a day past jiff's range.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Some(Self {
            not_before: time(validity.not_before.timestamp()),
            not_after: time(validity.not_after.timestamp()),
            public_key: certificate.tbs_certificate.subject_pki.raw,
        })
    }
}
