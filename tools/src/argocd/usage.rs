//! Where Argo CD's objects name clusters, and how they are taken off one.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_core::keys::label::COPY_OF;
use fleet_core::rules::WayOut;
use fleet_core::text::first_few;

use super::{ApplicationSet, ArgoCluster, Destination, secret, workloads};
use crate::rules::MOST_OBJECTS_LISTED;
use crate::usage::{Generated, Key, Kind, Object, References, Role, Scope, Source, Use};
use crate::{Tool, integrations::Integrations};

pub(super) const KINDS: &[Kind] = &[
    Kind {
        resource: "secrets",
        name: "Secret",
        version: Some("v1"),
        scope: Scope::ConfiguredNamespaces,
        selector: Some(secret::SELECTOR),
        read_references: read_secret,
        ..Kind::DEFAULTS
    },
    APPLICATIONS,
];

pub const APPLICATIONS: Kind = Kind {
    group: "argoproj.io",
    resource: "applications",
    name: "Application.argoproj.io",
    version: Some("v1alpha1"),
    scope: Scope::AllNamespacesIfConfigured,
    read_references: read_application,
    read_workloads: Some(workloads::application_workloads),
    ..Kind::DEFAULTS
};

/// Where to read the cluster Secrets of each Argo CD that has an entry.
pub fn secret_sources(integrations: &Integrations) -> Vec<Source> {
    let kinds = KINDS
        .iter()
        .filter(|it| it.scope == Scope::ConfiguredNamespaces);
    let namespaces = integrations.namespaces_of(Tool::ArgoCd);
    let of_kind = |kind| {
        namespaces
            .iter()
            .map(move |it| Source::within(kind, Some(it)))
    };
    kinds.flat_map(of_kind).collect()
}

fn read_application(application: Object<'_>, found: &mut References) -> Result<(), String> {
    let Object { json, id, .. } = application;
    let [metadata, spec, status] = json.fields(["metadata", "spec", "status"]);
    found
        .keys
        .extend(Destination::read(id, spec, status).keys());
    if let Some(owner) = workloads::set_of(metadata) {
        let set = ApplicationSet::identify(id.namespace.as_deref(), &owner.name);
        found.keys.push(Key::GeneratedBy(Arc::clone(&set)));
        found.role = Role::Generated(Generated {
            set,
            cascades: workloads::cascades(metadata),
            is_set_preserving: false,
        });
    }
    Ok(())
}

fn read_secret(secret: Object<'_>, found: &mut References) -> Result<(), String> {
    if let Some(cluster) = ArgoCluster::read(secret.json) {
        let source = cluster.labels.get(COPY_OF);
        found.keys = (cluster.addresses())
            .map(|address| Key::ArgoSecret(cluster.namespace.as_str().into(), address))
            .chain(source.map(|name| Key::CopyOf(name.as_str().into())))
            .collect();
        found.role = Role::ArgoCluster(Arc::new(cluster));
    }
    Ok(())
}

pub(super) fn removal_advice(applications: &[&Use]) -> Vec<WayOut> {
    let generated = applications.iter().filter_map(|it| it.generated.as_ref());
    let sets = Vec::from_iter(BTreeSet::from_iter(generated.map(|it| &it.set)));
    let mut ways = Vec::new();
    if !sets.is_empty() {
        ways.push(WayOut::in_order_to(
            format!("move it off {}", first_few(&sets, MOST_OBJECTS_LISTED)),
            "take it out of the generators; spec.syncPolicy.preserveResourcesOnDeletion keeps the workloads",
        ));
    }
    if applications.iter().any(|it| it.generated.is_none()) {
        ways.push(WayOut::in_order_to(
            "remove an Argo CD Application",
            "run `argocd app delete`; --cascade=false keeps its workloads",
        ));
    }
    ways
}
