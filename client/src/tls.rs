//! TLS for clients, accepting what Go's accepts.

use std::sync::{Arc, LazyLock};

use fleet_core::{Trust, certificate::Facts, credential::KeyPair};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, PeerMisbehaved, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    sign::SingleCertAndKey,
};

use super::{distrust, verifier::Roots};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(crypto::aws_lc_rs::default_provider()));

static SYSTEM_CERTIFICATES: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

static SYSTEM_ROOTS: LazyLock<Arc<Roots>> =
    LazyLock::new(|| Arc::new(Roots::new(SYSTEM_CERTIFICATES.clone())));

pub fn config(trust: &Trust, key_pair: Option<&KeyPair>) -> Result<ClientConfig, Error> {
    let roots = match trust {
        Trust::Ca(bundle) => Some(Arc::new(Roots::new(bundle.certificates().to_vec()))),
        Trust::SystemRoots => Some(Arc::clone(&SYSTEM_ROOTS)),
        Trust::Insecure => None,
    };
    config_with(Verifier { roots }, key_pair)
}

/// kubectl meets an HTTPS proxy with the cluster's TLS settings. The system's roots count too.
pub(super) fn config_for_proxy(
    trust: &Trust,
    key_pair: Option<&KeyPair>,
) -> Result<ClientConfig, Error> {
    let Trust::Ca(bundle) = trust else {
        return config(trust, key_pair);
    };
    let both = bundle.certificates().iter().chain(&*SYSTEM_CERTIFICATES);
    let roots = Some(Arc::new(Roots::new(both.cloned())));
    config_with(Verifier { roots }, key_pair)
}

fn config_with(verifier: Verifier, key_pair: Option<&KeyPair>) -> Result<ClientConfig, Error> {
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

/// Checks the certificate against `roots`, and the handshake against the certificate's bare key:
/// rustls would read the whole certificate for that, and it cannot read version 1.
#[derive(Debug)]
struct Verifier {
    /// With `None`, any certificate will do.
    roots: Option<Arc<Roots>>,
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
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            roots.verify(leaf, intermediates, name, now, algorithms)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(leaf)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(distrust::reason)?;
        // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
        let (_, algorithms) = (PROVIDER.signature_verification_algorithms.mapping.iter())
            .find(|(scheme, _)| *scheme == signed.scheme)
            .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        algorithms
            .iter()
            .find_map(|&it| key.verify_signature(it, message, signed.signature()).ok())
            .map(|()| HandshakeSignatureValid::assertion())
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &public_key(leaf)?, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER
            .signature_verification_algorithms
            .supported_schemes()
    }
}

fn public_key<'a>(leaf: &'a CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'a>, Error> {
    let facts = Facts::of(leaf).ok_or(CertificateError::BadEncoding)?;
    Ok(facts.public_key.into())
}
