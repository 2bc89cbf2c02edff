//! The certificates that a server presents: its own and then any intermediates, in DER, end to end.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, UnixTime};
use fleet_client::verifier::Roots;
use x509_parser::parse_x509_certificate;

const ROOT: &[u8] = include_bytes!("../../seeds/certificate/root.der");
/// All that the root has vouched for. Its key was thrown away.
const GENUINE: [&[u8]; 4] = [
    ROOT,
    include_bytes!("../../seeds/certificate/leaf.der"),
    include_bytes!("../../seeds/certificate/leaf-that-says-ca.der"),
    include_bytes!("../../seeds/certificate/leaf-and-intermediate.der"),
];
/// A second of 2033, when the seeds are valid.
const NOW: Duration = Duration::from_secs(2_000_000_000);

static PROVIDER: LazyLock<CryptoProvider> = LazyLock::new(aws_lc_rs::default_provider);

/// The part of the first certificate that its issuer signed.
fn signed_part(der: &[u8]) -> Vec<u8> {
    let (_, certificate) = parse_x509_certificate(der).unwrap();
    certificate.tbs_certificate.as_ref().to_vec()
}

/// Splits by each certificate's length, whatever the certificate holds.
fn split(mut bytes: &[u8]) -> Vec<CertificateDer<'_>> {
    let mut chain = Vec::new();
    while let [0x30, 0x82, high, low, ..] = *bytes
        && let Some((der, rest)) =
            bytes.split_at_checked(4 + usize::from(u16::from_be_bytes([high, low])))
    {
        chain.push(der.into());
        bytes = rest;
    }
    chain.extend((!bytes.is_empty()).then(|| bytes.into()));
    chain
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let chain = split(bytes);
    let Some((leaf, intermediates)) = chain.split_first() else {
        return;
    };
    let accepts = |trusted: &[u8]| {
        let (host, now) = ("api.test".try_into(), UnixTime::since_unix_epoch(NOW));
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let roots = Roots::new([trusted.to_vec().into()]);
        let verdict = roots.verify(leaf, intermediates, &host.unwrap(), now, algorithms);
        verdict.is_ok()
    };
    if accepts(ROOT) {
        assert!(GENUINE.map(signed_part).contains(&signed_part(leaf)));
    } else {
        assert!(!GENUINE.contains(&bytes));
    }
    // A kubeconfig may name any certificate as its authority.
    for certificate in &chain {
        accepts(certificate);
    }
});
