//! What a copy's metadata says about it.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{Context, SHA256};
use fleet_core::{
    Connection,
    keys::{
        annotation::{DRAINING_UNTIL, LEAVE},
        label,
    },
    labels::Labels,
    secret::{SecretView, data_for},
};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use crate::{
    Cluster,
    integrations::{Publish, carried_labels},
};

/// The registry namespace that the copy comes from. No other registry may remove it.
pub const REGISTRY: &str = "kubectl-fleet.dev/registry";
/// The keys of the labels that came from the cluster. Any other label is somebody else's.
pub const CARRIED: &str = "kubectl-fleet.dev/carried-labels";
/// On an imported Secret: the [`digest`] of its cluster's connection at the time. Until that
/// changes, the Secret's `config` is Argo CD's own.
pub const ADOPTED_AT: &str = "kubectl-fleet.dev/adopted-at";

/// On an imported Secret until the import knows that no detach has overtaken it. Without its
/// cluster, such a Secret goes back to Argo CD and is never deleted.
pub const IMPORTING: &str = "kubectl-fleet.dev/importing";

/// On any other copy: its cluster's first UID, which tells that from a later one of that name.
const SOURCE: &str = "kubectl-fleet.dev/source-uid";

/// The name of the cluster that `secret` is a copy of.
pub fn cluster_of(secret: &Secret) -> Option<&str> {
    SecretView::from(secret).label(label::COPY_OF)
}

/// The registry that `copy` comes from, unless that is `registry`.
pub fn other_registry<'a>(copy: &'a impl ResourceExt, registry: &str) -> Option<&'a str> {
    let recorded = copy.annotations().get(REGISTRY).map(String::as_str);
    recorded.filter(|&recorded| !recorded.is_empty() && recorded != registry)
}

/// The keys in [`CARRIED`].
pub fn carried_keys(copy: &impl ResourceExt) -> BTreeSet<String> {
    let recorded = copy.annotations().get(CARRIED).into_iter();
    recorded
        .flat_map(|keys| keys.split(','))
        .map(str::to_owned)
        .collect()
}

/// Gives `copy` the labels that `entry` carries over from a cluster with `labels`.
pub fn carry_labels(copy: &mut impl ResourceExt, labels: &Labels, entry: &Publish) {
    let mut carried = carried_keys(copy);
    let on_copy = copy.labels_mut();
    // An entry that has stopped carrying a key leaves it, as an entry that has gone leaves a copy.
    for key in carried_labels(on_copy, entry.labels.as_ref()).into_keys() {
        if carried.contains(&key) && !labels.contains_key(&key) {
            on_copy.remove(&key);
        }
    }
    for (key, value) in carried_labels(labels, entry.labels.as_ref()) {
        carried.insert(key.clone());
        on_copy.insert(key, value);
    }
    carried.retain(|key| on_copy.contains_key(key));
    if carried.is_empty() {
        copy.annotations_mut().remove(CARRIED);
    } else {
        let keys = Vec::from_iter(carried).join(",");
        copy.annotations_mut().insert(CARRIED.into(), keys);
    }
}

/// Gives `copy` those annotations of its cluster that the webhook looks for on the copy.
///
/// A leave to drop out of ApplicationSets counts only in the write that brings it, so the copy always
/// has the latest. The mark of a drain must outlast the cluster, until the copy has gone too.
pub fn carry_annotations(copy: &mut Secret, cluster: &Cluster) {
    for key in [LEAVE, DRAINING_UNTIL] {
        match cluster.annotation(key) {
            Some(value) => copy.annotations_mut().insert(key.into(), value.into()),
            None => copy.annotations_mut().remove(key),
        };
    }
}

pub fn record_source(copy: &mut Secret, cluster: &Cluster) {
    if let Some(uid) = cluster.first_uid() {
        copy.annotations_mut().insert(SOURCE.into(), uid.into());
    }
}

pub fn source_of(copy: &Secret) -> Option<&str> {
    SecretView::from(copy).annotation(SOURCE)
}

/// Whether `copy` was last written for an earlier cluster of that name.
pub fn has_other_source(copy: &Secret, cluster: &Cluster) -> bool {
    source_of(copy).is_some_and(|uid| Some(uid) != cluster.first_uid())
}

/// Whether the import of `copy` is under way, or was cut off.
pub fn is_importing(copy: &Secret) -> bool {
    copy.annotations().contains_key(IMPORTING)
}

/// On a copy for Argo CD: the `namespaces` that came from the entry, and so follow it.
pub const DERIVED_NAMESPACES: &str = "kubectl-fleet.dev/derived-namespaces";

/// Makes an imported Secret Argo CD's own again.
pub fn disown(copy: &mut Secret) {
    copy.labels_mut().remove(label::COPY_OF);
    for key in [REGISTRY, CARRIED, ADOPTED_AT, IMPORTING, DERIVED_NAMESPACES] {
        copy.annotations_mut().remove(key);
    }
}

/// Tells one connection from another, and gives away neither.
pub fn digest(connection: &Connection) -> String {
    let mut context = Context::new(&SHA256);
    for (key, value) in data_for(connection) {
        for part in [key.as_bytes(), b"=", &value.0, b"\0"] {
            context.update(part);
        }
    }
    fleet_core::text::hex(&context.finish().as_ref()[..12])
}
