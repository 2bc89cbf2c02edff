//! The OCM engine: the member runs an agent that pulls from the hub, and the hub holds no
//! credential for it.
//!
//! ```text
//! hub                                        member
//! ManagedCluster, not accepted
//! bootstrap identity  ------- token ------>  operator, Klusterlet, and so the agent
//! CSR, approved if it is this join's  <----  the agent, with a key of its own
//! ManagedCluster, accepted  <--------------  Joined, Available
//! bootstrap identity revoked
//! ```
//!
//! The ManagedCluster is written first and carries the member's id, so a join that stops anywhere
//! can be run again or detached. Detach goes the other way: hub, Klusterlet, operator.

mod address;
mod bootstrap;
mod csr;
mod detach;
mod flags;
mod handshake;
mod installed;
mod join;
mod klusterlet;
mod registration;
mod steps;

use anyhow::Result;
use fleet_core::{secret::SecretView, template::Template};
use kube::Client;
use serde_json::Value;

pub use self::{detach::OcmDetach, flags::OcmFlags, join::OcmEngine};
use crate::{hub::Entry, object::Object};

/// Holds the operator on a member, and bootstrap accounts on the hub.
const NAMESPACE: &str = "open-cluster-management";
/// OCM's label on a cluster's CSRs and on its namespace on the hub.
const CLUSTER_NAME_LABEL: &str = "open-cluster-management.io/cluster-name";

/// Whether this is a Secret that the cluster gateway's OCM add-on keeps for a ManagedCluster.
fn is_addon_secret(secret: SecretView<'_>) -> bool {
    use fleet_core::keys::{data, label};
    secret.label(label::ENDPOINT_TYPE).is_some() && secret.value(data::ENDPOINT).is_none()
}

/// Whether the entry is a ManagedCluster, or may stand in front of one.
fn may_be_managed(entry: &Entry) -> bool {
    entry.secret().is_none_or(is_addon_secret)
}

/// A template's objects, in its order.
fn render<const N: usize>(
    template: Template,
    values: &Value,
    client: &Client,
) -> Result<[Object; N]> {
    let manifests = template.render::<Value>(values)?;
    let objects: Result<Vec<_>> = manifests
        .iter()
        .map(|manifest| Object::new(client, manifest))
        .collect();
    <[Object; N]>::try_from(objects?)
        .map_err(|objects| anyhow::anyhow!("a template has {} objects, not {N}", objects.len()))
}
