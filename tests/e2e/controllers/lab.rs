//! A hub with both controllers installed and none running, lent to one test at a time.

use std::ops::Deref;

use anyhow::Result;
use fleet_tests::{ControlPlane, Shared, kinds};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use crate::objects::{CLUSTER, GITOPS_CLUSTER, VMC, clear, publish_endpoints};

pub const LEASE: &str = "kubectl-fleet-system/fleet-controllers";

pub struct Lab(MutexGuard<'static, ControlPlane>);

/// The hub, with every CRD and nothing for the controllers to work on.
pub async fn lab() -> Result<Lab> {
    static LAB: Shared<Mutex<ControlPlane>> = Shared::new();
    let lab = LAB.get(async || {
        let hub = ControlPlane::start("lab").await?;
        crate::verrazzano::prepare_hub(&hub).await?;
        install(&hub).await?;
        Ok(Mutex::new(hub))
    });
    let hub = lab.await?.lock().await;
    for kind in [GITOPS_CLUSTER, CLUSTER, VMC] {
        clear(&hub, kind, "").await?;
    }
    clear(&hub, kinds::CONFIG_MAP, "verrazzano-mc").await?;
    for kind in [kinds::LEASE, kinds::SECRET] {
        clear(&hub, kind, "kubectl-fleet-system").await?;
    }
    publish_endpoints(&hub, json!([{"ip": "192.0.2.1"}])).await?;
    Ok(Lab(hub))
}

pub async fn install(hub: &ControlPlane) -> Result<()> {
    hub.install("--controllers gitops,verrazzano").await?;
    hub.crd_served(crate::objects::GITOPS_CRD).await
}

impl Deref for Lab {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.0
    }
}
