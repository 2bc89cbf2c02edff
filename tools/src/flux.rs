//! Flux: which clusters its objects deploy to, and what its copy of a cluster holds.
//!
//! A Kustomization or a HelmRelease reaches another cluster through a kubeconfig Secret in its own
//! namespace. That Secret is the copy.

use fleet_core::{
    Connection, Trust,
    json::Node,
    kubeconfig,
    rules::WayOut,
    secret::{SecretView, kubeconfig_for},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube_core::ResourceExt;
use serde_json::json;

use crate::{
    capi,
    copies::{ClusterToCopy, Format, Obstacle},
    integrations::ConfigSection,
    tool::Description,
    usage::{Kind, MAX_NAME_BYTES, Object, ObjectId, References, Scope},
    workloads::{ClusterRef, Target, Workloads},
};

/// A copy's name is this prefix followed by the cluster's name.
const COPY_PREFIX: &str = "fleet-kubeconfig-";
/// The key under which a copy has its kubeconfig.
pub const KUBECONFIG_KEY: &str = "value";

pub(crate) static DESCRIPTION: Description = Description {
    config_sections: &[ConfigSection::Publish],
    usual_namespace: Some("flux-system"),
    is_multi_tenant: true,
    kinds: &[
        Kind {
            group: "kustomize.toolkit.fluxcd.io",
            resource: "kustomizations",
            name: "Kustomization.kustomize.toolkit.fluxcd.io",
            scope: Scope::ConfiguredNamespaces,
            read_references: read_kubeconfig_reference,
            read_workloads: Some(read_kustomization_workloads),
            ..Kind::DEFAULTS
        },
        Kind {
            group: "helm.toolkit.fluxcd.io",
            resource: "helmreleases",
            name: "HelmRelease.helm.toolkit.fluxcd.io",
            scope: Scope::ConfiguredNamespaces,
            read_references: read_kubeconfig_reference,
            read_workloads: Some(|object| read_workloads(object, object.json.get("spec"))),
            ..Kind::DEFAULTS
        },
    ],
    format: Some(&FluxCopy),
    removal_advice: |_| {
        vec![WayOut::in_order_to(
            "remove a Flux object",
            "delete it and wait until it is gone; to keep its workloads, first set spec.suspend",
        )]
    },
    forced_detach_advice: "a Kustomization that is deleted now hangs on its finalizer, and a HelmRelease leaves its release; either join the cluster again under the same name, or set spec.suspend on each object before you delete that object, which leaves its workloads",
};

/// Records which cluster the object deploys to, going by the name of its kubeconfig Secret.
fn read_kubeconfig_reference(
    object: Object<'_>,
    references: &mut References,
) -> Result<(), String> {
    let secret_ref = object.json.get("spec").get("kubeConfig").get("secretRef");
    let Some(secret_name) = secret_ref
        .get("name")
        .text()
        .filter(|it| it.len() <= MAX_NAME_BYTES)
    else {
        return Ok(());
    };
    if let Some(cluster) = secret_name.strip_prefix(COPY_PREFIX) {
        references.add_cluster(cluster);
    }
    // An object in the registry namespace can name a cluster's own Secret instead of a copy.
    if object.is_in_registry_namespace {
        references.add_registry_secret(&secret_name);
    }
    Ok(())
}

/// Deleting a Kustomization also leaves its workloads if its `deletionPolicy` keeps them.
fn read_kustomization_workloads(object: Object<'_>) -> Workloads {
    let spec = object.json.get("spec");
    let [deletion_policy, prune] = spec.fields(["deletionPolicy", "prune"]);
    let mut workloads = read_workloads(object, spec);
    workloads.why_kept = workloads
        .why_kept
        .or(match deletion_policy.text().as_deref() {
            Some("Orphan") => Some("its deletionPolicy is Orphan"),
            // `MirrorPrune`, Flux's default, deletes the workloads only if `prune` is true.
            None | Some("MirrorPrune") if prune.decode() != Some(true) => Some("it does not prune"),
            _ => None,
        });
    workloads
}

/// Reads the fields that both kinds have. Deleting either removes its workloads, unless the object
/// is suspended.
fn read_workloads(object: Object<'_>, spec: Node<'_>) -> Workloads {
    let [kube_config, suspend, depends_on] = spec.fields(["kubeConfig", "suspend", "dependsOn"]);
    let dependencies = depends_on.items().into_iter().map(|item| {
        let mut dependency = ObjectId::read(&object.id.kind, item);
        dependency.namespace = dependency.namespace.or(object.id.namespace.clone());
        dependency
    });
    Workloads {
        targets: target_cluster(object, kube_config).into_iter().collect(),
        why_kept: (suspend.decode() == Some(true)).then_some("it is suspended"),
        keep_workloads_patch: Some(json!({"spec": {"suspend": true}})),
        how_to_keep: "set its spec.suspend, on the hub and in its source manifest",
        depends_on: dependencies.collect(),
        ..Workloads::default()
    }
}

/// The cluster that the object deploys to, which may be the hub. `None` if we cannot identify it.
fn target_cluster(object: Object<'_>, kube_config: Node<'_>) -> Option<Target> {
    if !kube_config.exists() {
        return Some(Target::Cluster(ClusterRef::Hub));
    }
    let Some(secret_name) = kube_config.get("secretRef").get("name").text() else {
        // Flux then signs in through a cloud provider, to a cluster that we do not know.
        return None;
    };
    if let Some(cluster) = secret_name.strip_prefix(COPY_PREFIX) {
        Target::named(cluster)
    } else if object.is_in_registry_namespace {
        Target::named(&secret_name)
    } else {
        // The Secret may be the kubeconfig that Cluster API writes for one of its clusters.
        let namespace = object.id.namespace.as_deref().unwrap_or_default();
        capi::target_of_kubeconfig(namespace, &secret_name)
    }
}

/// The format of Flux's copy: a Secret named `fleet-kubeconfig-CLUSTER` that
/// holds a kubeconfig under [`KUBECONFIG_KEY`].
pub struct FluxCopy;

impl Format for FluxCopy {
    fn prefix(&self) -> &'static str {
        COPY_PREFIX
    }

    fn has_expected_keys(&self, copy: &Secret) -> bool {
        SecretView::from(copy).value(KUBECONFIG_KEY).is_some()
    }

    fn connection(&self, copy: &Secret) -> Option<Connection> {
        kubeconfig::stored(SecretView::from(copy).value(KUBECONFIG_KEY)?).ok()
    }

    /// Only a cluster with verified HTTPS gets a copy, because Flux could not connect to any other:
    /// it ignores `insecure-skip-tls-verify`, and sends no credential over plain HTTP.
    fn obstacle_to_copying(&self, _cluster: &str, connection: &Connection) -> Option<Obstacle> {
        let server = &connection.server;
        let is_verified = server.endpoint.is_https() && server.trust != Trust::Insecure;
        (!is_verified).then_some(Obstacle::UnverifiedTls)
    }

    /// Adds Flux's watch label, so that Flux reconciles the objects that name this Secret whenever
    /// the Secret changes.
    fn init_new_copy(&self, copy: &mut Secret, _: &ClusterToCopy<'_>) {
        (copy.labels_mut()).insert("reconcile.fluxcd.io/watch".into(), "Enabled".into());
    }

    fn fill(&self, copy: &mut Secret, source: &ClusterToCopy<'_>) {
        let kubeconfig = kubeconfig_for(source.cluster.name(), source.connection);
        let data = copy.data.get_or_insert_default();
        data.insert(KUBECONFIG_KEY.into(), ByteString(kubeconfig));
    }
}
