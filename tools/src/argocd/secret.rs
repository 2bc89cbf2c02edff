//! Argo CD's cluster Secret.

use fleet_core::{
    Connection, Credential, Endpoint, Server, Trust,
    connection::{BadCa, BadServerName, parse_server_name},
    credential::{BadCredential, KeyPair, Token},
    endpoint::{BadEndpoint, BadProxyUrl},
    login::{Access, Authorization, Login},
    secret::SecretView,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::{
    ArgoCluster,
    go_json::{self, Fields, Type, Undecodable},
};

pub const TYPE_LABEL: (&str, &str) = ("argocd.argoproj.io/secret-type", "cluster");
/// Finds the Secrets with that label.
pub const SELECTOR: &str = "argocd.argoproj.io/secret-type=cluster";
pub const NAME: &str = "name";
pub const SERVER: &str = "server";
pub const CONFIG: &str = "config";

/// Why one of Argo CD's Secrets holds nothing that we can store. No variant quotes its data.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("its server is unusable: {0}")]
    Server(#[from] BadEndpoint),
    #[error("its config {0}; correct it")]
    Config(#[from] Undecodable),
    #[error("it signs in {0}, which cannot be stored")]
    Login(&'static str),
    #[error(transparent)]
    Credential(#[from] BadCredential),
    #[error(transparent)]
    Ca(#[from] BadCa),
    #[error(transparent)]
    Proxy(#[from] BadProxyUrl),
    #[error(transparent)]
    ServerName(#[from] BadServerName),
}

/// The key `config`, with the types that Argo CD requires.
const CONFIG_FIELDS: Fields = &[
    ("username", Type::String),
    ("password", Type::String),
    ("bearerToken", Type::String),
    ("tlsClientConfig", Type::Struct(TLS_FIELDS)),
    ("awsAuthConfig", Type::Pointer(AWS_FIELDS)),
    ("execProviderConfig", Type::Pointer(EXEC_FIELDS)),
    ("disableCompression", Type::Bool),
    ("proxyUrl", Type::String),
];
const TLS_FIELDS: Fields = &[
    ("insecure", Type::Bool),
    ("serverName", Type::String),
    ("caData", Type::Bytes),
    ("certData", Type::Bytes),
    ("keyData", Type::Bytes),
];
const AWS_FIELDS: Fields = &[
    ("clusterName", Type::String),
    ("roleARN", Type::String),
    ("profile", Type::String),
];
const EXEC_FIELDS: Fields = &[
    ("command", Type::String),
    ("args", Type::StringList),
    ("env", Type::StringMap),
    ("apiVersion", Type::String),
    ("installHint", Type::String),
];

/// What we take from `config`. Not `Debug`: it holds the credential.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    bearer_token: Option<String>,
    tls_client_config: Option<TlsConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy_url: Option<String>,
    #[serde(skip_serializing)]
    aws_auth_config: Option<IgnoredAny>,
    #[serde(skip_serializing)]
    exec_provider_config: Option<IgnoredAny>,
    #[serde(skip_serializing)]
    username: Option<String>,
    #[serde(skip_serializing)]
    password: Option<String>,
    /// This and any unknown fields outlast a renewal.
    #[serde(skip_serializing_if = "Option::is_none")]
    disable_compression: Option<bool>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct TlsConfig {
    insecure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    server_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ca_data: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cert_data: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_data: Option<ByteString>,
}

impl Config {
    fn of(secret: &Secret) -> Result<Self, Undecodable> {
        let text = SecretView::from(secret).data.get(CONFIG);
        let Some(ByteString(text)) = text.filter(|text| !text.0.is_empty()) else {
            return Ok(Self::default());
        };
        serde_json::from_value(go_json::decode(text, CONFIG_FIELDS)?)
            .map_err(|_| Undecodable::Syntax)
    }
}

pub fn is_cluster(secret: &Secret) -> bool {
    SecretView::from(secret).label(TYPE_LABEL.0) == Some(TYPE_LABEL.1)
}

pub fn is_hub(endpoint: &Endpoint) -> bool {
    endpoint.host() == ArgoCluster::HUB_HOST
}

pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(SecretView::from(secret).value(key)?).ok()
}

pub fn put(secret: &mut Secret, key: &str, value: &str) {
    let data = secret.data.get_or_insert_default();
    data.insert(key.into(), ByteString(value.into()));
}

pub fn endpoint(secret: &Secret) -> Result<Endpoint, BadEndpoint> {
    text(secret, SERVER).unwrap_or_default().parse()
}

/// Whether Argo CD can decode the Secret's `config`. If not, it forgets the cluster, and every
/// ApplicationSet stops.
pub fn has_readable_config(secret: &Secret) -> bool {
    Config::of(secret).is_ok()
}

/// How Argo CD reaches the cluster.
pub fn access(secret: &Secret) -> Result<Access, Unreadable> {
    let (endpoint, config) = (endpoint(secret)?, Config::of(secret)?);
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let pem = |field: Option<ByteString>| field.map(|pem| pem.0).unwrap_or_default();
    let tls = config.tls_client_config.unwrap_or_default();
    let (certificate, key) = (pem(tls.cert_data), pem(tls.key_data));
    let token = given(config.bearer_token);
    // In Argo CD's own order of preference.
    if config.aws_auth_config.is_some() {
        return Err(Unreadable::Login("with Argo CD's AWS identity"));
    } else if config.exec_provider_config.is_some() {
        return Err(Unreadable::Login("through a command in Argo CD's Pods"));
    } else if token.is_none() && certificate.is_empty() {
        return Err(Unreadable::Login(
            match given(config.username).or(given(config.password)) {
                Some(_) => "with a username and password",
                None => "without a token or a client certificate",
            },
        ));
    }
    let server_name = given(tls.server_name).map(|name| parse_server_name(&name));
    let server = Server {
        endpoint,
        trust: if tls.insecure == Some(true) {
            Trust::Insecure
        } else {
            Trust::from_pem(&pem(tls.ca_data))?
        },
        tls_server_name: server_name.transpose()?,
        proxy: given(config.proxy_url).map(|url| url.parse()).transpose()?,
    };
    let key_pair = (!certificate.is_empty()).then(|| KeyPair::new(&certificate, &key));
    let login = Login {
        key_pair: key_pair.transpose()?,
        authorization: token.map(Token::new).transpose()?.map(Authorization::Token),
        ..Login::default()
    };
    Ok(Access { server, login })
}

pub fn connection(secret: &Secret) -> Option<Connection> {
    let Access { server, login } = access(secret).ok()?;
    let (credential, _) = login.storable().ok()?;
    Some(Connection { server, credential })
}

/// Makes `connection` the one in `config`. The text stays if it says so already, since any change
/// makes Argo CD list the whole member again.
pub fn store_config(copy: &mut Secret, connection: &Connection) {
    if self::connection(copy).as_ref() == Some(connection) {
        return;
    }
    let Connection { server, credential } = connection;
    let encode = |pem: &[u8]| Some(ByteString(pem.into()));
    let earlier = Config::of(copy).unwrap_or_default();
    let mut config = Config {
        proxy_url: server.proxy.as_ref().map(|url| url.expose().to_owned()),
        disable_compression: earlier.disable_compression,
        others: earlier.others,
        ..Config::default()
    };
    let tls = config.tls_client_config.insert(TlsConfig::default());
    tls.server_name = (server.tls_server_name.as_ref()).map(|name| name.to_str().into_owned());
    tls.insecure = Some(server.trust == Trust::Insecure);
    if let Trust::Ca(bundle) = &server.trust {
        tls.ca_data = encode(bundle.pem());
    }
    match credential {
        Credential::Token(token) => config.bearer_token = Some(token.expose().to_owned()),
        Credential::Certificate(pair) => {
            tls.cert_data = encode(pair.certificate_pem().as_bytes());
            tls.key_data = encode(pair.expose_key_pem().as_bytes());
        }
    }
    put(copy, CONFIG, &serde_json::json!(config).to_string());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_config_is_readable_if_its_types_fit() {
        for (config, is_readable) in [
            ("", true),
            (r#"{"awsAuthConfig":{"clusterName":"a"},"new":1}"#, true),
            (r#"{"tlsClientConfig":{"caData":"YQ\n=="}}"#, true),
            (r#"{"bearerToken":"t",}"#, false),
            (r#"{"execProviderConfig":{"env":[{"name":"A"}]}}"#, false),
            (r#"{"awsAuthConfig":"prod"}"#, false),
            (r#"{"TLSClientConfig":{"insecure":"true"}}"#, false),
            (r#"{"tlsClientConfig":{"insecure":"true"}}"#, false),
            (r#"{"tlsClientConfig":{"caData":"-----BEGIN"}}"#, false),
        ] {
            let mut secret = Secret::default();
            put(&mut secret, CONFIG, config);
            assert_eq!(has_readable_config(&secret), is_readable, "{config}");
        }
    }

    fn with_config(config: &str) -> Secret {
        let mut secret = Secret::default();
        put(&mut secret, SERVER, "https://h");
        put(&mut secret, CONFIG, config);
        secret
    }

    #[test]
    fn a_config_means_what_it_means_to_gos_decoder() {
        let plain = r#"{"bearerToken":"t","tlsClientConfig":{"insecure":true,"serverName":"n"}}"#;
        let wanted = connection(&with_config(plain));
        assert!(wanted.is_some());
        for config in [
            r#"{"BearerToken":"t","TLSClientConfig":{"Insecure":true,"SERVERNAME":"n"}}"#,
            r#"{"bearerToken":"t","tlsClientConfig":{"insecure":true},"TLSClientConfig":{"insecure":null,"serverName":"n"}}"#,
            r#"{"bearerToken":"old","bearertoken":"t","bearerToken":null,"tlsClientConfig":{"insecure":true,"serverName":"n"},"tlsClientConfig":null}"#,
            r#"{"awsAuthConfig":{"new":1},"AWSAuthConfig":null,"bearerToken":"t","tlsClientConfig":{"insecure":true,"serverName":"n","certData":[]}}"#,
        ] {
            assert_eq!(connection(&with_config(config)), wanted, "{config}");
        }
    }

    #[test]
    fn a_renewal_leaves_one_spelling_of_each_field() {
        let mut copy = with_config(r#"{"BearerToken":"old","TlsClientConfig":{},"New":1}"#);
        let renewed = connection(&with_config(r#"{"bearerToken":"new"}"#)).unwrap();
        store_config(&mut copy, &renewed);
        assert_eq!(
            text(&copy, CONFIG).unwrap().parse::<Value>().unwrap(),
            serde_json::json!({"bearerToken": "new", "tlsClientConfig": {"insecure": false}, "New": 1})
        );
    }

    #[test]
    fn a_field_that_argo_cd_cannot_read_is_named_and_not_quoted() {
        for (config, named) in [
            (
                r#"{"bearerToken":"t","tlsClientConfig":{"caData":"-----BEGIN s3cr3t"}}"#,
                "tlsClientConfig.caData must be base64",
            ),
            (
                r#"{"tlsclientconfig":{"insecure":"s3cr3t"}}"#,
                "tlsClientConfig.insecure must be true or false",
            ),
            (
                r#"{"bearerToken":["s3cr3t"]}"#,
                "bearerToken must be a string",
            ),
            (r#"{"bearerToken":s3cr3t}"#, "not JSON"),
        ] {
            let error = access(&with_config(config)).unwrap_err().to_string();
            assert!(
                error.contains(named) && !error.contains("s3cr3t"),
                "{error}"
            );
        }
    }
}
