//! How a profile's consumer reaches the cluster: by the kubeconfig that is published beside it.

use fleet_core::kubeconfig::Export;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Status;
use crate::{
    Cluster,
    copies::Format,
    flux::{FluxCopy, KUBECONFIG_KEY},
    integrations::Publish,
};

const PROVIDER: &str = "kubeconfig-secretreader";
/// What is under this name reaches the consumer's exec plugin.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AccessProvider {
    name: String,
    /// A kubeconfig's cluster entry.
    #[serde(skip_serializing_if = "Value::is_null")]
    cluster: Value,
}

/// Lists our provider if `kubeconfigs` publishes the cluster and its copy is there: any other Secret
/// of that name would have the consumer send another cluster's token. Other providers stay.
pub fn offer(
    status: &mut Status,
    cluster: &Cluster,
    kubeconfigs: Option<&Publish>,
    has_copy: Option<bool>,
) {
    // A new leader does not withdraw every offer while it lists the Secrets.
    let is_offered = status.access_providers.iter().any(|it| it.name == PROVIDER);
    let kubeconfigs = kubeconfigs.filter(|_| has_copy.unwrap_or(is_offered));
    let ours = kubeconfigs.and_then(|entry| provider(cluster, entry));
    status.access_providers.retain(|it| it.name != PROVIDER);
    status.access_providers.splice(..0, ours);
}

fn provider(cluster: &Cluster, entry: &Publish) -> Option<AccessProvider> {
    let server = FluxCopy.express(cluster).ok()?.server;
    // A proxy's password is a secret, and the address is of no use without it.
    let has_password = (server.proxy.as_ref()).is_some_and(|url| url.expose().contains('@'));
    if has_password || !entry.selects(cluster.labels()) {
        return None;
    }
    let mut export = Export::default();
    export.add_context(cluster.name(), &server, None, None);
    let mut fields = export.finish(None)["clusters"][0]["cluster"].take();
    let secret = FluxCopy.name_for(cluster.name());
    let source = json!({"name": secret, "key": KUBECONFIG_KEY, "namespace": entry.namespace});
    fields["extensions"] = json!([{"name": EXEC_EXTENSION, "extension": source}]);
    Some(AccessProvider {
        name: PROVIDER.to_owned(),
        cluster: fields,
    })
}

#[cfg(test)]
mod tests {
    use fleet_core::{Connection, Credential, Server, Trust, credential::Token, secret};
    use k8s_openapi::api::core::v1::Secret;

    use super::*;
    use crate::Tool;

    #[test]
    fn neither_the_credential_nor_a_proxys_password_is_offered() {
        let offered = |proxy: &str| {
            let mut server = Server::new("east".parse().unwrap(), Trust::SystemRoots);
            server.proxy = proxy.parse().ok();
            let (mut stored, credential) = (
                Secret::default(),
                Credential::Token(Token::new("t0ken").unwrap()),
            );
            secret::store(&mut stored, &Connection { server, credential });
            provider(&stored.into(), &Publish::new(Tool::Flux, "a".into()))
                .map(|it| it.cluster.to_string())
        };
        let open = offered("http://proxy:3128").unwrap();
        assert!(open.contains("http://proxy:3128") && !open.contains("t0ken"));
        assert_eq!(offered("http://user:secret@proxy:3128"), None);
    }
}
