//! Where Argo CD's objects name clusters, and how they are taken off one.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_core::json::Node;
use fleet_core::keys::label::COPY_OF;
use fleet_core::text::first_few;

use super::{Address, ApplicationSet, ArgoCluster, secret};
use crate::rules::USERS_NAMED;
use crate::usage::{Generated, Key, Kind, Object, References, Role, Scope, Use};

/// With `/foreground` or `/background` too.
const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

pub(super) const KINDS: &[Kind] = &[
    Kind {
        resource: "secrets",
        name: "Secret",
        version: Some("v1"),
        scope: Scope::EntryNamespaces,
        selector: Some(secret::SELECTOR),
        read: read_secret,
        ..Kind::DEFAULTS
    },
    Kind {
        group: "argoproj.io",
        resource: "applications",
        name: "Application.argoproj.io",
        version: Some("v1alpha1"),
        scope: Scope::AllNamespacesIfConfigured,
        read: read_application,
        ..Kind::DEFAULTS
    },
];

fn read_application(application: Object<'_>, found: &mut References) -> Result<(), String> {
    let Object { json, user, .. } = application;
    let [metadata, spec, status] = json.fields(["metadata", "spec", "status"]);
    let [name, server] = spec.get("destination").fields(["name", "server"]);
    let name = name.text().and_then(|name| Address::name(&name));
    let server = server.text().and_then(|server| Address::server(&server));

    // Until an Argo CD has claimed it, any may. A claim can be stale, as in a restored backup, so
    // an Argo CD in its own namespace counts too.
    let claimed = status.get("controllerNamespace").text();
    let mut instances = match claimed.filter(|it| (1..64).contains(&it.len())) {
        Some(claimed) => vec![Some(claimed.into()), user.namespace.clone()],
        None => vec![None],
    };
    instances.dedup();
    let keys = name.iter().chain(&server).flat_map(|address| {
        let instances = instances.iter().cloned();
        instances.map(|instance| Key::Destination(instance, address.clone()))
    });

    let [owners, finalizers] = metadata.fields(["ownerReferences", "finalizers"]);
    let set = owners.items().into_iter().find_map(|owner| {
        let [kind, name] = owner.fields(["kind", "name"]).map(Node::text);
        name.filter(|name| kind.as_deref() == Some("ApplicationSet") && name.len() <= 253)
    });
    let mut finalizers = finalizers.items().into_iter().filter_map(Node::text);
    found.role = set.map_or(Role::Independent, |set| {
        Role::Generated(Generated {
            set: ApplicationSet::identify(user.namespace.as_deref(), &set),
            cascades: finalizers.any(|finalizer| finalizer.starts_with(RESOURCES_FINALIZER)),
        })
    });
    found.keys.extend(keys);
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

pub(super) fn removal_advice(applications: &[&Use]) -> Vec<String> {
    let generated = applications.iter().filter_map(|it| it.generated.as_ref());
    let sets = Vec::from_iter(BTreeSet::from_iter(generated.map(|it| &it.set)));
    let mut ways = Vec::new();
    if !sets.is_empty() {
        ways.push(format!(
            "{} would make its Applications again, so take the cluster out of its generators: to keep the workloads, first set spec.syncPolicy.preserveResourcesOnDeletion on it; to remove them, do not",
            first_few(&sets, USERS_NAMED)
        ));
    }
    if applications.iter().any(|it| it.generated.is_none()) {
        ways.push("To keep an Argo CD Application's workloads, run `argocd app delete --cascade=false`; to remove them, `argocd app delete`".into());
    }
    ways
}
