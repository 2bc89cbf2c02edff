//! Flux. A Kustomization or a HelmRelease names a kubeconfig Secret in its own namespace.

use fleet_core::{
    Connection, Trust, kubeconfig,
    secret::{SecretView, kubeconfig_for},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube_core::ResourceExt;
use serde_json::json;

use crate::{
    capi,
    copies::{Format, Obstacle, Rendering},
    integrations::ConfigSection,
    tool::Description,
    usage::{Key, Kind, Object, References, Scope, User},
    workloads::{ClusterRef, Target, Workloads},
};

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
            workloads: Some(kustomization_workloads),
            ..Kind::DEFAULTS
        },
        Kind {
            group: "helm.toolkit.fluxcd.io",
            resource: "helmreleases",
            name: "HelmRelease.helm.toolkit.fluxcd.io",
            scope: Scope::ConfiguredNamespaces,
            read_references: read_kubeconfig_reference,
            workloads: Some(common_workloads),
            ..Kind::DEFAULTS
        },
    ],
    format: Some(&FluxCopy),
    removal_advice: |_| {
        vec!["To remove a Flux object, delete it and wait until it is gone; to keep its workloads, first set spec.suspend".into()]
    },
    forced_detach_advice: "a Kustomization that is deleted now hangs on its finalizer, and a HelmRelease leaves its release; either join the cluster again under the same name, or set spec.suspend on each object before you delete that object, which leaves its workloads",
};

/// Records in `found` which cluster the object deploys to, going by the name of its kubeconfig Secret.
fn read_kubeconfig_reference(object: Object<'_>, found: &mut References) -> Result<(), String> {
    let reference = object.json.get("spec").get("kubeConfig").get("secretRef");
    if let Some(secret) = reference.get("name").text().filter(|it| it.len() <= 253) {
        if let Some(cluster) = secret.strip_prefix(FluxCopy.prefix()) {
            found.add_cluster(cluster);
        }
        // An object in the registry namespace can name a cluster's own Secret instead of a copy.
        // Whether that Secret is a cluster is not known here, so only its name is recorded.
        if object.is_in_registry_namespace {
            found.keys.push(Key::RegistrySecret(secret.into()));
        }
    }
    Ok(())
}

/// Reads the fields that a Kustomization and a HelmRelease share. Deleting either removes its
/// workloads, unless the object is suspended.
fn common_workloads(object: Object<'_>) -> Workloads {
    let spec = object.json.get("spec");
    let [config, suspend, depends_on] = spec.fields(["kubeConfig", "suspend", "dependsOn"]);
    let namespace = object.user.namespace.as_deref().unwrap_or_default();
    let target = match config.get("secretRef").get("name").text() {
        // A `kubeConfig` without a Secret uses a cloud's login, so it names no cluster of the fleet.
        None if config.exists() => None,
        None => Some(Target::Cluster(ClusterRef::Hub)),
        Some(secret) => match secret.strip_prefix(FluxCopy.prefix()) {
            Some(cluster) => Target::named(cluster),
            None if object.is_in_registry_namespace => Target::named(&secret),
            None => capi::target_of_kubeconfig(namespace, &secret),
        },
    };
    let depends_on = depends_on.items().into_iter().map(|dependency| {
        let (mut dependency, _) = User::of(&object.user.kind, dependency);
        dependency.namespace.get_or_insert_with(|| namespace.into());
        dependency
    });
    Workloads {
        targets: target.into_iter().collect(),
        why_kept: (suspend.decode() == Some(true)).then_some("it is suspended"),
        keep_workloads_patch: Some(json!({"spec": {"suspend": true}})),
        how_to_keep: "set its spec.suspend, also where it is applied from",
        depends_on: depends_on.collect(),
        ..Workloads::default()
    }
}

/// A Kustomization also leaves its workloads if its deletion policy says so.
fn kustomization_workloads(object: Object<'_>) -> Workloads {
    let [policy, prune] = object.json.get("spec").fields(["deletionPolicy", "prune"]);
    let mut workloads = common_workloads(object);
    workloads.why_kept = workloads.why_kept.or(match policy.text().as_deref() {
        Some("Orphan") => Some("its deletionPolicy is Orphan"),
        None | Some("MirrorPrune") if prune.decode() != Some(true) => Some("it does not prune"),
        _ => None,
    });
    workloads
}

/// A Secret named `fleet-kubeconfig-CLUSTER` that holds a kubeconfig under [`KUBECONFIG_KEY`].
pub struct FluxCopy;

impl Format for FluxCopy {
    fn prefix(&self) -> &'static str {
        "fleet-kubeconfig-"
    }

    fn has_expected_keys(&self, copy: &Secret) -> bool {
        SecretView::from(copy).value(KUBECONFIG_KEY).is_some()
    }

    fn connection(&self, copy: &Secret) -> Option<Connection> {
        kubeconfig::stored(SecretView::from(copy).value(KUBECONFIG_KEY)?).ok()
    }

    /// Only a cluster with verified HTTPS gets a copy. Flux silently ignores
    /// `insecure-skip-tls-verify`, and sends no credential over plain HTTP.
    fn obstacle(&self, _cluster: &str, Connection { server, .. }: &Connection) -> Option<Obstacle> {
        let is_verified = server.endpoint.is_https() && server.trust != Trust::Insecure;
        (!is_verified).then_some(Obstacle::UnverifiedTls)
    }

    /// Adds Flux's watch label, so that Flux reconciles the objects that name this Secret whenever
    /// the Secret changes.
    fn init_new_copy(&self, copy: &mut Secret, _: &Rendering<'_>) {
        (copy.labels_mut()).insert("reconcile.fluxcd.io/watch".into(), "Enabled".into());
    }

    fn fill(&self, copy: &mut Secret, rendering: &Rendering<'_>) {
        let text = kubeconfig_for(rendering.cluster.name(), rendering.connection);
        let data = copy.data.get_or_insert_default();
        data.insert(KUBECONFIG_KEY.into(), ByteString(text));
    }
}
