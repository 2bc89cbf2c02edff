//! The `verrazzano` controller. The tests play Verrazzano's part, on the hub and on the workload.

mod admin_address;
mod deletion;
mod naming;
mod registration;
mod upkeep;

use std::ops::Deref;

use anyhow::Result;
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Kind, Kubeconfig, Proxy, Shared, base64, eventually, kinds};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::hub::Hub;
use crate::member;
use crate::objects::*;

const FINALIZER: &str = "verrazzano.io/capi-cluster";
const OWNER: &str = "kubectl-fleet.dev/capi-cluster";
const INSTALL: Kind = Kind("install.verrazzano.io/v1beta1", "Verrazzano");
const INSTALLATION: &str = "default/verrazzano";
const ADMIN_ADDRESS: &str = "verrazzano-mc/verrazzano-admin-cluster";
pub const AGENT: &str = "verrazzano-system/verrazzano-cluster-agent";
const REGISTRATION: &str = "verrazzano-system/verrazzano-cluster-registration";

async fn hub() -> Result<&'static Hub> {
    static HUB: Shared<Hub> = Shared::new();
    HUB.get(async || {
        let plane = ControlPlane::builder("verrazzano")
            .controller_manager()
            .start()
            .await?;
        prepare_hub(&plane).await?;
        plane.restart_controller_manager()?;
        publish_endpoints(&plane, json!([{"ip": "192.0.2.1"}])).await?;
        let settings = [
            ("FLEET_VERRAZZANO_RESYNC", "1h"),
            ("FLEET_VERRAZZANO_TIMEOUT", "1m"),
        ];
        Hub::start(plane, "verrazzano", &settings).await
    })
    .await
}

/// Does what installing Verrazzano and Cluster API does.
pub async fn prepare_hub(hub: &Kubeconfig) -> Result<()> {
    for namespace in ["verrazzano-mc", "verrazzano-capi"] {
        hub.ensure_namespace(namespace).await?;
    }
    hub.install_crds(&[CLUSTER_CRD, VMC_CRD]).await
}

/// The member with Verrazzano ready on it and a public CA, lent to one test at a time. The
/// controller reaches it through `proxy`, so an earlier test's Clusters no longer can.
pub struct Workload {
    plane: MutexGuard<'static, &'static ControlPlane>,
    pub proxy: Proxy,
}

pub async fn workload() -> Result<Workload> {
    static WORKLOAD: Shared<Mutex<&ControlPlane>> = Shared::new();
    let shared = WORKLOAD.get(async || {
        let member = member().await?;
        member
            .install_crds(&["verrazzanos.install.verrazzano.io"])
            .await?;
        member.ensure_namespace("verrazzano-system").await?;
        Ok(Mutex::new(member))
    });
    let plane = shared.await?.lock().await;
    clear(&plane, kinds::SECRET, "verrazzano-system").await?;
    plane
        .create(&secret("verrazzano-system/verrazzano", &[]))
        .await?;
    plane
        .apply(&object(INSTALL, INSTALLATION, json!({})))
        .await?;
    let workload = Workload {
        proxy: Proxy::start(&plane)?,
        plane,
    };
    workload.set_state("Ready").await?;
    Ok(workload)
}

impl Workload {
    async fn set_state(&self, state: &str) -> Result<()> {
        self.patch_status(INSTALL, INSTALLATION, &json!({"state": state}))
            .await
            .map(drop)
    }

    pub async fn set_private_ca(&self, ca: &str) -> Result<()> {
        self.apply(&secret(
            "verrazzano-system/verrazzano-tls",
            &[("ca.crt", ca)],
        ))
        .await?;
        self.apply(&secret("verrazzano-system/verrazzano-tls-ca", &[]))
            .await
            .map(drop)
    }

    /// Makes a Cluster for it, and returns that one's path.
    pub async fn declare(&self, hub: &Kubeconfig) -> Result<String> {
        let path = new_path(hub).await?;
        provision(hub, &path, self.proxy.admin()).await?;
        Ok(path)
    }

    /// [`Self::declare`], and on to the end of registration.
    pub async fn register(&self, hub: &Kubeconfig) -> Result<String> {
        let path = self.declare(hub).await?;
        admit(hub, name_of(&path)).await?;
        told(hub, &path, "Registered", name_of(&path)).await?;
        Ok(path)
    }
}

impl Deref for Workload {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// Does Cluster API's part.
pub async fn provision(hub: &Kubeconfig, path: &str, workload: &Kubeconfig) -> Result<()> {
    hub.apply(&kubeconfig_secret(&format!("{path}-kubeconfig"), workload)?)
        .await?;
    hub.apply(&cluster(path)).await?;
    set_cluster_status(hub, path, "Provisioned", true).await
}

fn on_hub(name: &str) -> String {
    format!("verrazzano-mc/{name}")
}

fn manifest_secret(vmc: &str) -> String {
    on_hub(&format!("verrazzano-cluster-{vmc}-manifest"))
}

fn ca_secret(vmc: &str) -> String {
    on_hub(&format!("ca-secret-{vmc}"))
}

/// A manifest in Verrazzano's form.
fn manifest(vmc: &str, token: &str) -> String {
    let document = |name: &str, data: String| {
        format!(
            "---\napiVersion: v1\nkind: Secret\ntype: Opaque\nmetadata:\n  creationTimestamp: null\n  name: {}\n  \
             namespace: verrazzano-system\ndata:\n  managed-cluster-name: {}\n{data}",
            name_of(name),
            base64(vmc),
        )
    };
    document(AGENT, format!("  admin-kubeconfig: {}\n", base64(token)))
        + &document(REGISTRATION, "  es-url: null\n  username: \"\"\n".into())
}

/// Makes `object` a dependent of the VMC, once that exists.
async fn apply_for(hub: &Kubeconfig, vmc: &str, mut object: Value) -> Result<()> {
    let owner = eventually("the VMC", || async { hub.get(VMC, &on_hub(vmc)).await }).await?;
    let uid = text(&owner["metadata"]["uid"])?;
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": VMC.0, "kind": VMC.1, "name": vmc, "uid": uid}]);
    hub.apply(&object).await.map(drop)
}

async fn publish_manifest(hub: &Kubeconfig, vmc: &str, yaml: &str) -> Result<()> {
    apply_for(hub, vmc, secret(&manifest_secret(vmc), &[("yaml", yaml)])).await
}

async fn set_ready(hub: &Kubeconfig, vmc: &str, status: &str, message: &str) -> Result<()> {
    let ready = json!({"type": "Ready", "status": status, "message": message});
    let status = json!({"state": "Pending", "conditions": [ready]});
    eventually("the VMC", || async {
        hub.patch_status(VMC, &on_hub(vmc), &status).await
    })
    .await
    .map(drop)
}

/// Does what Verrazzano does for a new VMC, and returns the hub credential in the manifest.
async fn admit(hub: &Kubeconfig, vmc: &str) -> Result<Kubeconfig> {
    let account = format!("verrazzano-cluster-{vmc}");
    apply_for(
        hub,
        vmc,
        object(kinds::SERVICE_ACCOUNT, &on_hub(&account), json!({})),
    )
    .await?;
    let credential = hub.service_account("verrazzano-mc", &account).await?;
    publish_manifest(hub, vmc, &manifest(vmc, credential.token()?)).await?;
    let spec = json!({"serviceAccount": account, "managedClusterManifestSecret": name_of(&manifest_secret(vmc))});
    let admitted = hub.patch(VMC, &on_hub(vmc), &json!({"spec": spec})).await?;
    // With this label, Verrazzano waits for Rancher before it sets Ready.
    if admitted["metadata"]["labels"]["app.kubernetes.io/created-by"].is_null() {
        set_ready(hub, vmc, "True", "Ready").await?;
    }
    Ok(credential)
}

/// Waits until the Secret has `value` under `key`.
async fn holds(server: &Kubeconfig, secret: &str, key: &str, value: &str) -> Result<Value> {
    once(server, kinds::SECRET, secret, |secret| {
        secret["data"][key] == base64(value)
    })
    .await
}
