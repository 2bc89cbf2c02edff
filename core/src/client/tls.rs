//! TLS for clients, accepting what Go's accepts.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};

use crate::{Trust, certificate::Facts, credential::KeyPair};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| roots(rustls_native_certs::load_native_certs().certs));

pub fn config(trust: &Trust, key_pair: Option<&KeyPair>) -> Result<ClientConfig, Error> {
    let verifier = match trust {
        Trust::Ca(bundle) => Verifier {
            roots: Some(roots(bundle.certificates().to_vec())),
            pinned: bundle.certificates().to_vec(),
        },
        Trust::SystemRoots => Verifier {
            roots: Some(Arc::clone(&SYSTEM_ROOTS)),
            pinned: Vec::new(),
        },
        Trust::Insecure => Verifier {
            roots: None,
            pinned: Vec::new(),
        },
    };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match key_pair {
        Some(pair) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.signer())))
        }
        None => builder.with_no_client_auth(),
    })
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Arc::new(store)
}

/// The usual verification, except that the server's own certificate may stand as the CA.
#[derive(Debug)]
struct Verifier {
    /// `None` turns verification off.
    roots: Option<Arc<RootCertStore>>,
    pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if self.pinned.contains(leaf) {
                check_dates(leaf, now)?;
            } else {
                let algorithms = PROVIDER.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    intermediates,
                    now,
                    algorithms,
                )?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            leaf,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            leaf,
            signature,
            &PROVIDER.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}

fn check_dates(leaf: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let facts = Facts::of(leaf).ok_or(CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < facts.not_before.as_second() {
        Err(CertificateError::NotValidYet)
    } else if now > facts.not_after.as_second() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_pinned_certificate_still_needs_its_name_and_dates() {
        let mut params = rcgen::CertificateParams::new(["api".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = (
            rcgen::date_time_ymd(1980, 1, 1),
            rcgen::date_time_ymd(1990, 1, 1),
        );
        let leaf = params
            .self_signed(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .der()
            .clone();
        let verifier = Verifier {
            roots: Some(roots(vec![leaf.clone()])),
            pinned: vec![leaf.clone()],
        };
        let accepts = |name: &str, year: u64| {
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 365 * 86_400));
            verifier
                .verify_server_cert(&leaf, &[], &name.try_into().unwrap(), &[], now)
                .is_ok()
        };
        assert!(accepts("api", 1985));
        assert!(!accepts("other", 1985) && !accepts("api", 1975) && !accepts("api", 1995));
    }
}
