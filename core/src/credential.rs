//! Credentials that can be stored. None of these types can be printed or serialised.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use rustls::{
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SigningKey},
};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;

use crate::{certificate, minted::AccountRef};

#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    Token(Token),
    Certificate(KeyPair),
}

/// The stored values of the credential-type label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialType {
    X509Certificate,
    ServiceAccountToken,
    /// A command that the cluster gateway runs. We never run it.
    Dynamic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCredential {
    #[error("the token is empty")]
    EmptyToken,
    #[error("the token has a line break or another character that HTTP cannot carry")]
    TokenCharacters,
    #[error("the client certificate is not a PEM certificate")]
    Certificate,
    #[error("the client key is not an unencrypted PEM private key")]
    Key,
    #[error(
        "the client key is damaged or of an unsupported kind; use RSA of 2048 bits or more, ECDSA or Ed25519"
    )]
    KeyKind,
    #[error("the client key is not the certificate's")]
    Mismatch,
}

impl Credential {
    pub fn kind(&self) -> CredentialType {
        match self {
            Self::Token(_) => CredentialType::ServiceAccountToken,
            Self::Certificate(_) => CredentialType::X509Certificate,
        }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        match self {
            Self::Token(token) => token.expires(),
            Self::Certificate(pair) => Some(pair.expires),
        }
    }

    /// The ServiceAccount that a token claims to be of.
    pub fn account(&self) -> Option<AccountRef> {
        let Self::Token(token) = self else {
            return None;
        };
        let claims: serde_json::Value = token.claims()?;
        let (namespace, name) = claims["sub"]
            .as_str()?
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')?;
        Some(AccountRef {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl CredentialType {
    pub fn parse(label: &str) -> Option<Self> {
        [
            Self::X509Certificate,
            Self::ServiceAccountToken,
            Self::Dynamic,
        ]
        .into_iter()
        .find(|kind| kind.as_str() == label)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::X509Certificate => "X509Certificate",
            Self::ServiceAccountToken => "ServiceAccountToken",
            Self::Dynamic => "Dynamic",
        }
    }
}

/// A bearer token: trimmed, not empty, and fit for an HTTP header.
#[derive(Clone, Debug)]
pub struct Token(SecretString);

impl Token {
    pub fn new(raw: impl AsRef<[u8]>) -> Result<Self, BadCredential> {
        let raw = raw.as_ref().trim_ascii();
        match str::from_utf8(raw) {
            Ok("") => Err(BadCredential::EmptyToken),
            Ok(text) if !text.bytes().any(|b| b.is_ascii_control()) => Ok(Self(text.into())),
            _ => Err(BadCredential::TokenCharacters),
        }
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// The claims, if this is a JWT. The signature is not checked.
    pub fn claims<T: DeserializeOwned>(&self) -> Option<T> {
        let mut parts = self.expose().split('.');
        let (_header, payload, _signature) = (parts.next()?, parts.next()?, parts.next()?);
        serde_json::from_slice(
            &BASE64_URL_SAFE_NO_PAD
                .decode(payload.trim_end_matches('='))
                .ok()?,
        )
        .ok()
    }

    pub fn expires(&self) -> Option<Timestamp> {
        #[derive(serde::Deserialize)]
        struct Expiry {
            exp: f64,
        }
        Timestamp::from_second(self.claims::<Expiry>()?.exp as i64).ok()
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

/// A client certificate with the key that belongs to it.
#[derive(Clone)]
pub struct KeyPair {
    certificate_pem: String,
    key_pem: SecretString,
    signer: Arc<CertifiedKey>,
    expires: Timestamp,
}

impl KeyPair {
    pub fn new(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self, BadCredential> {
        // Text around the blocks may be in any encoding, as in an export from PKCS#12.
        let certificate_text = String::from_utf8_lossy(certificate_pem);
        let key_text = String::from_utf8_lossy(key_pem);
        let chain = certificate::from_pem(certificate_pem).ok_or(BadCredential::Certificate)?;
        let leaf = chain
            .first()
            .and_then(certificate::Facts::of)
            .ok_or(BadCredential::Certificate)?;
        let key = signing_key(&key_text)?;
        // rustls has this check too, but it cannot read the X.509 v1 certificates that MicroK8s issues.
        if key
            .public_key()
            .is_none_or(|public| public.as_ref() != leaf.public_key)
        {
            return Err(BadCredential::Mismatch);
        }
        Ok(Self {
            certificate_pem: certificate_text.into_owned(),
            key_pem: key_text.as_ref().into(),
            expires: leaf.not_after,
            signer: Arc::new(CertifiedKey::new(chain, key)),
        })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    pub fn expose_key_pem(&self) -> &str {
        self.key_pem.expose_secret()
    }

    pub fn expires(&self) -> Timestamp {
        self.expires
    }

    /// The pair as rustls presents it.
    pub fn signer(&self) -> Arc<CertifiedKey> {
        Arc::clone(&self.signer)
    }
}

/// As in Go, any label that ends in `PRIVATE KEY` will do, and the contents decide the format.
fn signing_key(pem: &str) -> Result<Arc<dyn SigningKey>, BadCredential> {
    let contents = |block: &str| {
        let (label, _) = block.strip_prefix("-----BEGIN ")?.split_once("-----")?;
        let is_plain_key = label.ends_with("PRIVATE KEY") && !label.starts_with("ENCRYPTED");
        let relabelled = is_plain_key.then(|| block.replace(label, "PRIVATE KEY"))?;
        PrivateKeyDer::from_pem_slice(relabelled.as_bytes()).ok()
    };
    let key = certificate::pem_blocks(pem)
        .find_map(contents)
        .ok_or(BadCredential::Key)?;
    let der = key.secret_der();
    [
        PrivateKeyDer::Pkcs8(der.into()),
        PrivateKeyDer::Pkcs1(der.into()),
        PrivateKeyDer::Sec1(der.into()),
    ]
    .iter()
    .find_map(|key| rustls::crypto::aws_lc_rs::sign::any_supported_type(key).ok())
    .ok_or(BadCredential::KeyKind)
}

impl PartialEq for KeyPair {
    fn eq(&self, other: &Self) -> bool {
        self.certificate_pem == other.certificate_pem
            && self.expose_key_pem() == other.expose_key_pem()
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair")
            .field("expires", &self.expires)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_trimmed_and_cannot_be_printed() {
        let token = Token::new("marker\r\n").unwrap();
        assert_eq!(token.expose(), "marker");
        assert!(!format!("{token:?}").contains("marker"));
        assert_eq!(Token::new(" \n"), Err(BadCredential::EmptyToken));
        assert_eq!(Token::new("a\nb"), Err(BadCredential::TokenCharacters));
    }

    #[test]
    fn a_jwt_gives_its_expiry() {
        let jwt = |claims: &str| {
            Token::new(format!(
                "e30.{}.c2ln",
                BASE64_URL_SAFE_NO_PAD.encode(claims)
            ))
            .unwrap()
        };
        assert_eq!(
            jwt(r#"{"exp":86400}"#).expires().unwrap().to_string(),
            "1970-01-02T00:00:00Z"
        );
        assert_eq!(jwt(r#"{"exp":1e300}"#).expires(), None);
        assert_eq!(jwt("{}").expires(), None);
        assert_eq!(Token::new("opaque").unwrap().expires(), None);
    }

    #[test]
    fn a_key_must_be_its_certificates() {
        let issue = || rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
        let (ours, other) = (issue(), issue());
        let pair = |key: String| KeyPair::new(ours.cert.pem().as_bytes(), key.as_bytes());
        assert!(
            !format!("{:?}", pair(ours.signing_key.serialize_pem()).unwrap()).contains("PRIVATE")
        );
        assert_eq!(
            pair(other.signing_key.serialize_pem()),
            Err(BadCredential::Mismatch)
        );
        assert_eq!(pair("junk".into()), Err(BadCredential::Key));
    }
}
