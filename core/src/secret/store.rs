//! Writing a connection into a cluster Secret.

use std::collections::BTreeSet;

use k8s_openapi::{ByteString, api::core::v1::Secret};

use super::{Data, SecretView};
use crate::{
    connection::{Connection, Trust},
    credential::Credential,
    keys::{annotation, data, label},
    kubeconfig::{self, Export},
};

/// The data keys that store `connection`.
pub fn data_for(Connection { server, credential }: &Connection) -> Data {
    let mut stored = Data::new();
    let mut put =
        |key: &str, value: &[u8]| stored.insert(key.to_owned(), ByteString(value.to_vec()));
    put(data::ENDPOINT, server.endpoint.to_string().as_bytes());
    match &server.trust {
        Trust::Ca(bundle) => put(data::CA, bundle.pem()),
        Trust::SystemRoots => put(data::CA, b""),
        Trust::Insecure => None,
    };
    if let Some(name) = &server.tls_server_name {
        put(data::TLS_SERVER_NAME, name.to_str().as_bytes());
    }
    if let Some(proxy) = &server.proxy {
        put(data::PROXY_URL, proxy.expose().as_bytes());
    }
    match credential {
        Credential::Token(token) => put(data::TOKEN, token.expose().as_bytes()),
        Credential::Certificate(pair) => {
            put(data::CERTIFICATE, pair.certificate_pem().as_bytes());
            put(data::KEY, pair.expose_key_pem().as_bytes())
        }
    };
    stored
}

/// Makes `connection` the one that `secret` holds, leaving no trace of an earlier credential.
/// A kubeconfig in it is rewritten too, since Flux and others read that and not the keys.
pub fn store(secret: &mut Secret, connection: &Connection) {
    let mut written = data_for(connection);
    let before = SecretView::from(&*secret);
    let derived = still_derived(before, &written);
    let spelling = before.written_endpoint_for(&connection.server.endpoint);
    for key in data::KUBECONFIGS {
        let Some(text) = before.value(key) else {
            continue;
        };
        let text = if kubeconfig::stored(text).is_ok_and(|held| held == *connection) {
            text.to_vec()
        } else {
            kubeconfig_for(before.name, connection)
        };
        written.insert(key.to_owned(), ByteString(text));
    }

    // With our label and no kubeconfig to say otherwise, the webhook would add a CA key.
    let needs_velas_format = connection.server.trust == Trust::Insecure
        && !data::KUBECONFIGS
            .iter()
            .any(|&key| written.contains_key(key));

    let stored = secret.data.get_or_insert_default();
    stored.retain(|key, _| {
        !data::CONNECTION.contains(&key.as_str()) && !data::KUBECONFIGS.contains(&key.as_str())
    });
    stored.extend(written);

    let labels = secret.metadata.labels.get_or_insert_default();
    if needs_velas_format {
        labels.remove(label::CLUSTER);
    }
    labels.insert(
        label::CREDENTIAL_TYPE.to_owned(),
        connection.credential.kind().as_str().to_owned(),
    );

    let expires = connection.credential.expires().map(|at| at.to_string());
    let annotations = secret.metadata.annotations.get_or_insert_default();
    for (key, value) in [
        (annotation::LAST_APPLIED, None),
        (annotation::DERIVED_KEYS, derived),
        (annotation::CREDENTIAL_EXPIRES, expires),
        (annotation::WRITTEN_ENDPOINT, spelling),
    ] {
        match value {
            Some(value) => annotations.insert(key.to_owned(), value),
            None => annotations.remove(key),
        };
    }
}

/// The new `derived-keys`, so that the keys go on following the kubeconfig when its author renews it.
fn still_derived(before: SecretView<'_>, written: &Data) -> Option<String> {
    before.annotation(annotation::DERIVED_KEYS)?;
    data::KUBECONFIGS.iter().find_map(|key| before.value(key))?;
    let keys = written.keys().map(String::as_str);
    let derived: BTreeSet<_> = keys
        .filter(|&key| before.lists_as_derived(key) || !before.data.contains_key(key))
        .chain(Some(label::CREDENTIAL_TYPE).filter(|key| before.lists_as_derived(key)))
        .collect();
    Some(Vec::from_iter(derived).join(",")).filter(|keys| !keys.is_empty())
}

/// A kubeconfig with one context, `name`, that holds `connection`.
pub fn kubeconfig_for(name: &str, connection: &Connection) -> Vec<u8> {
    let mut export = Export::default();
    export.add_user(name, &connection.credential);
    export.add_context(name, &connection.server, Some(name), None);
    format!("{:#}\n", export.finish(Some(name))).into_bytes()
}
