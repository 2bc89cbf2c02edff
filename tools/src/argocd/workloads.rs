//! Where an Application deploys to, and whether its deletion removes what it has deployed.

use std::sync::Arc;

use fleet_core::{json::Node, keys::label::COPY_OF};
use serde_json::json;

use super::{Address, ArgoCluster};
use crate::{
    copies::marks::IMPORTING,
    usage::{Key, Lookup, Object, UsageUnknown, User},
    workloads::{ClusterRef, Marks, Owner, Target, Workloads, finalizers},
};

/// With `/foreground` or `/background` too.
pub(crate) const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
/// Also in the finalizers that run an Application's deletion hooks on its cluster.
const ANY_FINALIZER: &str = "-finalizer.argocd.argoproj.io";
const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";

/// How an Application names its cluster, and to which Argo CD.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// Argo CD wants exactly one, but its CRD does not.
    addresses: Vec<Address>,
    /// The namespace of the Argo CD that serves it. Until one has claimed it, any may.
    claimed: Option<Box<str>>,
    /// A claim can be stale, as in a restored backup, so an Argo CD in its own namespace counts too.
    namespace: Option<Box<str>>,
}

impl Destination {
    pub(super) fn read(application: &User, spec: Node<'_>, status: Node<'_>) -> Self {
        let [name, server] = spec.get("destination").fields(["name", "server"]);
        let name = name.text().and_then(|name| Address::name(&name));
        let server = server.text().and_then(|server| Address::server(&server));
        let claimed = status.get("controllerNamespace").text();
        Self {
            addresses: name.into_iter().chain(server).collect(),
            claimed: (claimed.filter(|it| (1..64).contains(&it.len()))).map(Box::from),
            namespace: application.namespace.clone(),
        }
    }

    pub(super) fn keys(self) -> Vec<Key> {
        let mut instances = vec![self.claimed.clone(), self.claimed.and(self.namespace)];
        instances.dedup();
        let keys = self.addresses.iter().flat_map(|address| {
            let instances = instances.iter().cloned();
            instances.map(|instance| Key::Destination(instance, address.clone()))
        });
        keys.collect()
    }

    /// The Secrets that have one of its addresses in the Argo CD of `namespace`.
    fn secrets_in(
        &self,
        namespace: &str,
        usage: &impl Lookup,
    ) -> Result<Vec<Arc<ArgoCluster>>, UsageUnknown> {
        let addresses = self.addresses.iter().cloned();
        let keys = Vec::from_iter(addresses.map(|it| Key::ArgoSecret(namespace.into(), it)));
        Ok(usage.find(&keys)?.argo_clusters)
    }

    /// Each cluster that it may mean to an Argo CD in one of `instances`, with the marks that Argo
    /// CD's own Secret has for it.
    pub fn clusters<'a>(
        &self,
        instances: impl IntoIterator<Item = &'a str>,
        usage: &impl Lookup,
    ) -> Result<Vec<(ClusterRef, Marks)>, UsageUnknown> {
        let may_serve = |namespace: &&str| {
            let own = [&self.claimed, &self.namespace].map(Option::as_deref);
            self.claimed.is_none() || own.contains(&Some(namespace))
        };
        let mut is_the_hub = self.addresses.iter().any(Address::is_the_hubs);
        let mut all = Vec::new();
        for namespace in instances.into_iter().filter(may_serve) {
            // Several Secrets may describe one server, and the workloads are on that server.
            let named = self.secrets_in(namespace, usage)?;
            let servers = named.iter().filter_map(|it| Address::server(&it.server));
            let keys = Vec::from_iter(servers.map(|it| Key::ArgoSecret(namespace.into(), it)));
            for secret in usage.find(&keys)?.argo_clusters {
                is_the_hub |= secret.built_in().is_some();
                all.extend(secret.as_clusters());
            }
        }
        all.extend(is_the_hub.then(|| (ClusterRef::Hub, Marks::default())));
        Ok(all)
    }

    /// The one of `secrets` that it means, if it is sure to mean no other cluster.
    pub(crate) fn one_of<'a>(
        &self,
        secrets: &'a [Arc<ArgoCluster>],
        usage: &impl Lookup,
    ) -> Result<Option<&'a ArgoCluster>, UsageUnknown> {
        let instance = self.claimed.as_deref().or(self.namespace.as_deref());
        let is_meant = |secret: &&Arc<ArgoCluster>| {
            let has = |address: &Address| secret.addresses().any(|it| it == *address);
            Some(&*secret.namespace) == instance && self.addresses.iter().all(has)
        };
        let Some(secret) = secrets.iter().find(is_meant) else {
            return Ok(None);
        };
        let named = self.secrets_in(&secret.namespace, usage)?;
        let is_sure = !named.is_empty() && named.iter().all(|it| it.server == secret.server);
        Ok(is_sure.then_some(secret))
    }
}

impl ArgoCluster {
    /// The cluster that it is a copy of, or itself. During an import it is both.
    fn as_clusters(&self) -> impl Iterator<Item = (ClusterRef, Marks)> {
        let (marks, source) = (Marks::of(&self.annotations), self.labels.get(COPY_OF));
        let is_own = source.is_none() || self.annotations.contains_key(IMPORTING);
        let own = self.secret.as_ref().filter(|_| is_own);
        let own = own.and_then(|it| format!("{}/{it}", self.namespace).parse().ok());
        // A copy carries the mark of a drain, but its cluster alone says whether it is protected.
        let carried = Marks {
            protection: None,
            ..marks.clone()
        };
        let source = source.and_then(|it| it.parse().ok());
        (source.zip(Some(carried)).into_iter()).chain(own.zip(Some(marks)))
    }

    /// An Application for this cluster, with no more in it than the CRD demands.
    pub fn bare_application(&self) -> serde_json::Value {
        json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"generateName": "fleet-drain-check-", "namespace": self.namespace},
            "spec": {"project": "default", "destination": {"server": self.server}},
        })
    }

    /// The namespace and name of its Secret.
    pub fn location(&self) -> (&str, &str) {
        (&self.namespace, self.secret.as_deref().unwrap_or_default())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &str {
        &self.server
    }
}

pub(super) fn set_of(metadata: Node<'_>) -> Option<Owner> {
    let mut owners = metadata.get("ownerReferences").items().into_iter();
    owners.find_map(|owner| {
        let [kind, name, uid] = owner.fields(["kind", "name", "uid"]).map(Node::text);
        let name =
            name.filter(|it| kind.as_deref() == Some("ApplicationSet") && it.len() <= 253)?;
        Some(Owner {
            name: name.into(),
            uid: uid.unwrap_or_default().into(),
        })
    })
}

pub(super) fn cascades(metadata: Node<'_>) -> bool {
    (finalizers(metadata).iter()).any(|it| it.starts_with(RESOURCES_FINALIZER))
}

pub(super) fn of_application(application: Object<'_>) -> Workloads {
    let [metadata, spec, status] = application.json.fields(["metadata", "spec", "status"]);
    let mut others = finalizers(metadata);
    others.retain(|it| !it.contains(ANY_FINALIZER));
    let wave = metadata.get("annotations").get(SYNC_WAVE).text();
    Workloads {
        targets: vec![Target::Destination(Destination::read(
            application.user,
            spec,
            status,
        ))],
        stay: (!cascades(metadata)).then_some("it has no resources finalizer"),
        orphaning: Some(json!({"metadata": {"finalizers": others}})),
        owner: set_of(metadata),
        wave: wave.and_then(|it| it.trim().parse().ok()).unwrap_or(0),
        ..Workloads::default()
    }
}
