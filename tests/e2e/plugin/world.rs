//! The suite's control planes, and a registry namespace for each test.

use std::path::PathBuf;

use anyhow::Result;
use fleet_tests::{
    Cmd, ControlPlane, Kubeconfig, Shared, crds, fixtures, kinds, objects::text, pki, scratch,
    unbase64,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

pub const ALIAS: &str = "cluster.core.oam.dev/cluster-alias";
pub const VERSION: &str = "cluster.core.oam.dev/cluster-version";
pub const ID: &str = "kubectl-fleet.dev/cluster-id";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// `other` answers to this name with a self-signed certificate.
pub const PINNED_NAME: &str = "pinned.test";

pub struct World {
    /// Bare: no CRDs and no webhook.
    pub hub: ControlPlane,
    /// Has a controller manager.
    pub member: ControlPlane,
    /// A second member, and a hub with KubeVela's CRDs.
    pub other: ControlPlane,
    /// What `other` trusts for clients, with its key at hand.
    pub client_ca: CertifiedIssuer<'static, KeyPair>,
    pub pinned_certificate: String,
}

pub async fn world() -> Result<&'static World> {
    static WORLD: Shared<World> = Shared::new();
    WORLD
        .get(async || {
            let mut params = CertificateParams::new([PINNED_NAME.to_owned()])?;
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let (serving, client_ca) = (
                CertifiedIssuer::self_signed(params.clone(), pki::key()?)?,
                CertifiedIssuer::self_signed(params, pki::key()?)?,
            );
            let (certificate, key) = (
                scratch::file("crt", serving.pem())?,
                scratch::file("key", serving.key().serialize_pem())?,
            );
            let (hub, member, other) = tokio::try_join!(
                ControlPlane::start("hub"),
                ControlPlane::builder("member").controller_manager().start(),
                ControlPlane::builder("other")
                    .flag(format!(
                        "--client-ca-file={}",
                        scratch::file("ca", client_ca.pem())?.display()
                    ))
                    .flag(format!(
                        "--tls-sni-cert-key={},{}:{PINNED_NAME}",
                        certificate.display(),
                        key.display()
                    ))
                    .start(),
            )?;
            other.install_crds(crds::KUBEVELA).await?;
            Ok(World {
                hub,
                member,
                other,
                client_ca,
                pinned_certificate: serving.pem(),
            })
        })
        .await
}

/// A fleet of one test's own.
pub struct Registry {
    pub hub: Kubeconfig,
    pub namespace: String,
}

/// A new registry on the bare hub.
pub async fn registry() -> Result<(Registry, &'static World)> {
    let world = world().await?;
    Ok((Registry::on(&world.hub).await?, world))
}

impl Registry {
    pub async fn on(hub: &Kubeconfig) -> Result<Self> {
        Ok(Self {
            namespace: hub.new_namespace("fleet").await?,
            hub: hub.clone(),
        })
    }

    pub fn fleet(&self, words: impl AsRef<str>) -> Cmd {
        self.fleet_as(&self.hub, words)
    }

    /// As another user of the hub, or through a proxy.
    pub fn fleet_as(&self, user: &Kubeconfig, words: impl AsRef<str>) -> Cmd {
        user.fleet(words).env("FLEET_NAMESPACE", &self.namespace)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    pub async fn secret(&self, name: &str) -> Result<Value> {
        self.hub.get(kinds::SECRET, &self.path(name)).await
    }

    pub async fn secrets(&self) -> Result<Vec<Value>> {
        self.hub.list(kinds::SECRET, &self.namespace).await
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        self.secrets()
            .await?
            .iter()
            .map(|secret| Ok(text(&secret["metadata"]["name"])?.to_owned()))
            .collect()
    }

    pub async fn value(&self, name: &str, key: &str) -> Result<String> {
        unbase64(&self.secret(name).await?["data"][key])
    }

    /// Stores a cluster as vela does: no id, and no proof. `edit` may change it first.
    pub async fn store(
        &self,
        name: &str,
        member: &Kubeconfig,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Value> {
        let mut secret = fixtures::cluster_secret(name, member)?;
        secret["metadata"]["namespace"] = json!(self.namespace);
        edit(&mut secret);
        self.hub.create(&secret).await
    }
}

pub async fn id_of(cluster: &Kubeconfig) -> Result<Value> {
    Ok(cluster.get(kinds::NAMESPACE, "kube-system").await?["metadata"]["uid"].take())
}

pub fn save(kubeconfig: &Value) -> Result<PathBuf> {
    scratch::file("kubeconfig", serde_saphyr::to_string(kubeconfig)?)
}

/// One kubeconfig with a context for each of these, and no current one.
pub fn merged(parts: &[&Kubeconfig]) -> Value {
    let all = |list: &str| {
        parts
            .iter()
            .map(|part| part.document()[list][0].take())
            .collect::<Vec<_>>()
    };
    json!({"apiVersion": "v1", "kind": "Config", "clusters": all("clusters"), "users": all("users"), "contexts": all("contexts")})
}

/// A user whose exec plugin prints `token`, as those of EKS, GKE and AKS do.
pub fn exec_user(token: &str) -> Value {
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    json!({"exec": {
        "apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": ["-c", "printf %s \"$CREDENTIAL\""],
        "env": [{"name": "CREDENTIAL", "value": credential.to_string()}],
    }})
}

/// The file of `cluster`, with another user in it.
pub fn with_user(cluster: &Kubeconfig, user: Value) -> Result<PathBuf> {
    let mut kubeconfig = cluster.document();
    kubeconfig["users"][0]["user"] = user;
    save(&kubeconfig)
}

pub fn keys(object: &Value) -> Vec<&str> {
    object
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .map(String::as_str)
        .collect()
}
