//! The identity with which one agent asks to join: a ServiceAccount on the hub, made for one join,
//! with a token that expires by itself if nobody lives to revoke it.

use std::time::Duration;

use anyhow::{Context, Result};
use fleet_client::found;
use fleet_core::{
    Credential, Server,
    credential::Token,
    keys::{self, label},
    kubeconfig::Export,
    template::Template,
    yaml,
};
use fleet_registry::{DryRun, api::optional, namespace};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    certificates::v1::CertificateSigningRequest,
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    csr::{self, Requester},
    names::NAMESPACE,
};
use crate::object::Object;

const TEMPLATE: Template = Template::new(
    "bootstrap.yaml",
    include_str!("../../templates/ocm/bootstrap.yaml"),
);
const NAME_PREFIX: &str = "fleet-bootstrap-";
/// On each part of the identity: the cluster that is joining.
const CLUSTER_LABEL: &str = "kubectl-fleet.dev/bootstrap-for";
/// The API server issues no shorter token.
const SHORTEST_LIFE: Duration = Duration::from_secs(600);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
const FOR_REAL: DryRun = DryRun::Off;

pub struct Bootstrap {
    hub: Client,
    name: String,
    objects: [Object; 3],
}

/// A bootstrap token, and how the hub will name its bearer.
pub struct BootstrapToken {
    account: String,
    token: Token,
    pub requester: Requester,
}

#[derive(Deserialize)]
struct Claims {
    jti: Option<String>,
    #[serde(rename = "kubernetes.io")]
    kubernetes: KubernetesClaims,
}

#[derive(Deserialize)]
struct KubernetesClaims {
    serviceaccount: AccountClaim,
}

#[derive(Deserialize)]
struct AccountClaim {
    uid: String,
}

impl Bootstrap {
    /// Names a new identity, and writes nothing.
    pub fn new(hub: &Client, cluster: &str) -> Result<Self> {
        let mut random = [0; 4];
        aws_lc_rs::rand::fill(&mut random).context("cannot draw a random name")?;
        let name = format!("{NAME_PREFIX}{cluster}-{:08x}", u32::from_be_bytes(random));
        let values = json!({
            "name": name,
            "namespace": NAMESPACE,
            "labels": {label::MANAGED_BY: keys::MANAGER, CLUSTER_LABEL: cluster},
        });
        Ok(Self {
            hub: hub.clone(),
            objects: Object::render(TEMPLATE, &values, hub)?,
            name,
        })
    }

    /// Makes the identity, and a token that lasts as long as the join may.
    pub async fn issue(&self, needed_for: Duration) -> Result<BootstrapToken> {
        namespace::ensure_on_hub(&self.hub, NAMESPACE, FOR_REAL).await?;
        for object in self.objects.iter().rev() {
            object.create_if_absent(FOR_REAL).await?;
        }
        let life = needed_for.clamp(SHORTEST_LIFE, LONGEST_LIFE).as_secs();
        let request: TokenRequest =
            serde_json::from_value(json!({"spec": {"audiences": [], "expirationSeconds": life}}))?;
        let issued = Api::<ServiceAccount>::namespaced(self.hub.clone(), NAMESPACE)
            .create_token_request(&self.name, &FOR_REAL.post(), &request)
            .await
            .context("cannot get a token")?;
        let token = Token::new(issued.status.context("the hub gave no token")?.token)?;
        let claims: Claims = token.claims().context("the hub's token names no account")?;
        Ok(BootstrapToken {
            requester: Requester {
                username: username(&self.name),
                uid: claims.kubernetes.serviceaccount.uid,
                token_id: claims.jti,
            },
            account: self.name.clone(),
            token,
        })
    }

    pub async fn revoke(&self) -> Result<()> {
        for object in &self.objects {
            object.delete(FOR_REAL).await?;
        }
        Ok(())
    }
}

impl BootstrapToken {
    /// The agent's bootstrap kubeconfig. Its cluster entry is named after this join, which makes
    /// an agent with a certificate from an earlier one ask for a new one.
    pub fn kubeconfig(&self, hub: &Server) -> Result<String> {
        let mut export = Export::default();
        export.add_user("bootstrap", &Credential::Token(self.token.clone()));
        export.add_context(&self.account, hub, Some("bootstrap"), None);
        Ok(yaml::to_string(&export.finish(Some(&self.account)))?)
    }
}

/// Whether an agent's bootstrap kubeconfig came from a [`BootstrapToken`].
pub fn is_from_a_join(kubeconfig: &str) -> bool {
    kubeconfig.contains(NAME_PREFIX)
}

/// Removes the identities that cut-off joins of this cluster left.
pub async fn sweep(hub: &Client, cluster: &str) -> Result<()> {
    let ours = ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}"));
    let accounts = Api::<ServiceAccount>::namespaced(hub.clone(), NAMESPACE);
    let delete = async {
        delete_all(accounts, &ours).await?;
        delete_all(Api::<ClusterRoleBinding>::all(hub.clone()), &ours).await?;
        delete_all(Api::<ClusterRole>::all(hub.clone()), &ours).await
    };
    delete
        .await
        .context("cannot remove the bootstrap identity of an earlier join")
}

/// Removes the CSRs of earlier joins of this cluster: an agent that sees ten makes no more.
pub async fn sweep_requests(hub: &Client, cluster: &str) -> Result<()> {
    let requests = Api::<CertificateSigningRequest>::all(hub.clone());
    let prefix = username(&format!("{NAME_PREFIX}{cluster}-"));
    for request in csr::requests_for(hub, cluster).await? {
        let spec = json!(request.spec);
        if spec["username"]
            .as_str()
            .is_some_and(|name| name.starts_with(&prefix))
        {
            optional(
                requests
                    .delete(&request.name_any(), &FOR_REAL.delete())
                    .await,
            )?;
        }
    }
    Ok(())
}

async fn delete_all<K>(api: Api<K>, matching: &ListParams) -> kube::Result<()>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    // A user who may only detach sees none.
    for object in optional(api.list(matching).await)?.into_iter().flatten() {
        found(api.delete(&object.name_any(), &FOR_REAL.delete()).await)?;
    }
    Ok(())
}

fn username(account: &str) -> String {
    format!("system:serviceaccount:{NAMESPACE}:{account}")
}
