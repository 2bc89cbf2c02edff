//! The cluster Secret, in KubeVela's format.

mod store;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};

pub use self::store::{data_for, kubeconfig_for, store};
use crate::{
    connection::{BadCa, BadServerName, Connection, Server, Trust, parse_server_name},
    credential::{BadCredential, Credential, CredentialType, KeyPair, Token},
    endpoint::{BadEndpoint, BadProxyUrl, Endpoint},
    keys::{annotation, data, label},
    labels::Labels,
    text::printable,
};

pub type Data = BTreeMap<String, ByteString>;

/// The parts of a Secret that the rules read. Not `Debug`: the data and the last-applied
/// annotation are credentials.
#[derive(Clone, Copy)]
pub struct SecretView<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    pub annotations: &'a Labels,
    pub data: &'a Data,
}

/// What a well-formed cluster Secret holds.
#[derive(Debug)]
pub enum Contents {
    /// A server and a credential for it.
    Direct(Connection),
    /// A command that only the cluster gateway may run.
    Dynamic(Server),
    /// A credential without an address: the gateway finds the way through OCM or a tunnel.
    GatewayOnly(Credential),
}

/// Why a Secret is not a usable cluster. No variant quotes the Secret's data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error(
        "it has no credential; add the key token, the keys tls.crt and tls.key, or a kubeconfig under the key kubeconfig"
    )]
    NoType,
    #[error("the credential type \"{}\" is unknown; set {} to ServiceAccountToken or X509Certificate", printable(.0), label::CREDENTIAL_TYPE)]
    UnknownType(String),
    #[error("the endpoint type \"{}\" is unknown; remove the label {}", printable(.0), label::ENDPOINT_TYPE)]
    UnknownEndpointType(String),
    #[error("the credential type {} needs the key {key}; add it, or correct the label {}", .kind.as_str(), label::CREDENTIAL_TYPE)]
    MissingKey {
        kind: CredentialType,
        key: &'static str,
    },
    #[error("the key exec is not JSON with a command")]
    Exec,
    #[error("the key endpoint is unusable: {0}")]
    Endpoint(#[from] BadEndpoint),
    #[error(transparent)]
    Credential(#[from] BadCredential),
    #[error(transparent)]
    Ca(#[from] BadCa),
    #[error(transparent)]
    Proxy(#[from] BadProxyUrl),
    #[error(transparent)]
    ServerName(#[from] BadServerName),
}

impl<'a> From<&'a Secret> for SecretView<'a> {
    fn from(secret: &'a Secret) -> Self {
        const NO_LABELS: &Labels = &Labels::new();
        const NO_DATA: &Data = &Data::new();
        Self {
            name: secret.metadata.name.as_deref().unwrap_or_default(),
            labels: secret.metadata.labels.as_ref().unwrap_or(NO_LABELS),
            annotations: secret.metadata.annotations.as_ref().unwrap_or(NO_LABELS),
            data: secret.data.as_ref().unwrap_or(NO_DATA),
        }
    }
}

impl<'a> SecretView<'a> {
    pub fn is_cluster(&self) -> bool {
        self.labels.contains_key(label::CREDENTIAL_TYPE)
    }

    /// Whether it has the shape of those that the gateway's OCM add-on keeps for ManagedClusters.
    pub fn belongs_to_gateway_addon(&self) -> bool {
        self.label(label::ENDPOINT_TYPE).is_some() && self.value(data::ENDPOINT).is_none()
    }

    /// Whether it has our label, by which a hand-written Secret asks to be completed.
    pub fn asks_to_join(&self) -> bool {
        self.label(label::CLUSTER) == Some("true")
    }

    /// Whether the webhook is called for it. Any other Secret's annotations are unchecked.
    pub fn is_guarded(&self) -> bool {
        self.is_cluster() || self.asks_to_join()
    }

    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.get(key).map(String::as_str)
    }

    /// An annotation that is present and not empty.
    pub fn annotation(&self, key: &str) -> Option<&'a str> {
        self.annotations
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// A data value that is present and not blank.
    pub fn value(&self, key: &str) -> Option<&'a [u8]> {
        self.data
            .get(key)
            .map(|value| value.0.as_slice())
            .filter(|value| !value.trim_ascii().is_empty())
    }

    pub(crate) fn lists_as_derived(&self, key: &str) -> bool {
        self.annotation(annotation::DERIVED_KEYS)
            .is_some_and(|keys| keys.split(',').any(|listed| listed == key))
    }

    pub fn cluster_id(&self) -> Option<&'a str> {
        self.annotation(annotation::CLUSTER_ID)
    }

    pub fn credential_type(&self) -> Result<CredentialType, Defect> {
        let value = self.label(label::CREDENTIAL_TYPE).ok_or(Defect::NoType)?;
        CredentialType::parse(value).ok_or_else(|| Defect::UnknownType(value.to_owned()))
    }

    pub fn endpoint(&self) -> Result<Endpoint, BadEndpoint> {
        let stored = self
            .text(data::ENDPOINT)
            .ok_or(BadEndpoint::Empty)?
            .parse()?;
        Ok(self.spelling_of(&stored).unwrap_or(stored))
    }

    /// `endpoint` as the user wrote it, unless what is recorded is another address.
    fn spelling_of(&self, endpoint: &Endpoint) -> Option<Endpoint> {
        let written = self.annotation(annotation::WRITTEN_ENDPOINT)?.parse().ok();
        written.filter(|written| written == endpoint)
    }

    /// The value of [`annotation::WRITTEN_ENDPOINT`] once the Secret has `endpoint`. A recorded
    /// spelling stays for as long as the address does, since Argo CD's Applications may go by it.
    pub(crate) fn written_endpoint_for(&self, endpoint: &Endpoint) -> Option<String> {
        let written = self
            .spelling_of(endpoint)
            .as_ref()
            .unwrap_or(endpoint)
            .as_written();
        (written != endpoint.to_string()).then_some(written)
    }

    /// Checks the whole Secret and says what it holds.
    pub fn contents(&self) -> Result<Contents, Defect> {
        let kind = self.credential_type()?;
        let endpoint_type = self.label(label::ENDPOINT_TYPE);
        if let Some(unknown) =
            endpoint_type.filter(|value| !["Const", "ClusterProxy"].contains(value))
        {
            return Err(Defect::UnknownEndpointType(unknown.to_owned()));
        }
        let Some(credential) = self.credential(kind)? else {
            return Ok(Contents::Dynamic(self.server()?));
        };
        if self.belongs_to_gateway_addon() {
            return Ok(Contents::GatewayOnly(credential));
        }
        Ok(Contents::Direct(Connection {
            server: self.server()?,
            credential,
        }))
    }

    /// When the credential ends, read from the credential itself.
    pub fn credential_expires(&self) -> Option<Timestamp> {
        self.credential(self.credential_type().ok()?)
            .ok()??
            .expires()
    }

    /// The credential of that type, or `None` for a well-formed `Dynamic` one.
    pub fn credential(&self, kind: CredentialType) -> Result<Option<Credential>, Defect> {
        let required = |key| self.value(key).ok_or(Defect::MissingKey { kind, key });
        match kind {
            CredentialType::ServiceAccountToken => {
                Ok(Some(Credential::Token(Token::new(required(data::TOKEN)?)?)))
            }
            CredentialType::X509Certificate => Ok(Some(Credential::Certificate(KeyPair::new(
                required(data::CERTIFICATE)?,
                required(data::KEY)?,
            )?))),
            CredentialType::Dynamic => {
                let exec: serde_json::Value =
                    serde_json::from_slice(required(data::EXEC)?).map_err(|_| Defect::Exec)?;
                exec["command"]
                    .as_str()
                    .filter(|command| !command.is_empty())
                    .map(|_| None)
                    .ok_or(Defect::Exec)
            }
        }
    }

    fn server(&self) -> Result<Server, Defect> {
        let ca = self
            .data
            .get(data::CA)
            .or_else(|| self.data.get(data::LEGACY_CA));
        Ok(Server {
            endpoint: self.endpoint()?,
            trust: ca.map_or(Ok(Trust::Insecure), |pem| Trust::from_pem(&pem.0))?,
            tls_server_name: self
                .text(data::TLS_SERVER_NAME)
                .map(|name| parse_server_name(&name))
                .transpose()?,
            proxy: self
                .text(data::PROXY_URL)
                .map(|url| url.parse())
                .transpose()?,
        })
    }

    fn text(&self, key: &str) -> Option<std::borrow::Cow<'a, str>> {
        self.value(key).map(String::from_utf8_lossy)
    }
}

impl Contents {
    pub fn server(&self) -> Option<&Server> {
        match self {
            Self::Direct(Connection { server, .. }) | Self::Dynamic(server) => Some(server),
            Self::GatewayOnly(_) => None,
        }
    }

    pub fn credential(&self) -> Option<&Credential> {
        match self {
            Self::Direct(Connection { credential, .. }) | Self::GatewayOnly(credential) => {
                Some(credential)
            }
            Self::Dynamic(_) => None,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn secret(name: &str, labels: &[(&str, &str)], data: &[(&str, &str)]) -> Secret {
        let mut secret = Secret::default();
        secret.metadata.name = Some(name.into());
        secret.metadata.labels = Some(
            labels
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
        );
        secret.data = Some(
            data.iter()
                .map(|&(key, value)| (key.into(), ByteString(value.into())))
                .collect(),
        );
        secret
    }

    pub const TOKEN_TYPE: (&str, &str) = (label::CREDENTIAL_TYPE, "ServiceAccountToken");

    #[test]
    fn the_three_states_of_trust_survive_storing() {
        let ca = rcgen::generate_simple_self_signed(["a".to_owned()])
            .unwrap()
            .cert
            .pem();
        for trust in [
            Trust::from_pem(ca.as_bytes()).unwrap(),
            Trust::SystemRoots,
            Trust::Insecure,
        ] {
            let server = Server::new("h".parse().unwrap(), trust);
            let connection = Connection {
                server,
                credential: Credential::Token(Token::new("t").unwrap()),
            };
            let mut stored = secret(
                "c",
                &[],
                &[
                    ("tls.key", "old"),
                    ("ca", "old"),
                    ("kubeconfig", "old"),
                    ("note", "kept"),
                ],
            );
            store(&mut stored, &connection);
            let view = SecretView::from(&stored);
            assert!(matches!(view.contents(), Ok(Contents::Direct(read)) if read == connection));
            assert!(
                view.data.values().all(|value| value.0 != b"old") && view.value("note").is_some()
            );
        }
    }

    #[test]
    fn only_an_endpoint_type_excuses_a_missing_endpoint() {
        let addon = secret(
            "c",
            &[TOKEN_TYPE, (label::ENDPOINT_TYPE, "Const")],
            &[("token", "t")],
        );
        assert!(matches!(
            SecretView::from(&addon).contents(),
            Ok(Contents::GatewayOnly(_))
        ));
        let plain = secret("c", &[TOKEN_TYPE], &[("token", "t")]);
        assert_eq!(
            SecretView::from(&plain).contents().unwrap_err(),
            Defect::Endpoint(BadEndpoint::Empty)
        );
    }
}
