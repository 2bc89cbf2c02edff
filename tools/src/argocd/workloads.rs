//! Where an Application deploys to, and whether its deletion removes what it has deployed.

use std::{collections::BTreeSet, sync::Arc};

use fleet_core::{Endpoint, json::Node, keys::label::COPY_OF};
use serde_json::json;

use super::{Address, ArgoCluster};
use crate::{
    copies::marks::IMPORTING,
    usage::{Key, Lookup, Object, ObjectId, UsageUnknown},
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
    pub(super) fn read(application: &ObjectId, spec: Node<'_>, status: Node<'_>) -> Self {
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

    /// What it may mean to an Argo CD in one of `instances`.
    pub fn resolve<'a>(
        &self,
        instances: impl IntoIterator<Item = &'a str>,
        usage: &impl Lookup,
    ) -> Result<Resolved, UsageUnknown> {
        let may_serve = |namespace: &&str| {
            let own = [&self.claimed, &self.namespace].map(Option::as_deref);
            self.claimed.is_none() || own.contains(&Some(namespace))
        };
        let (mut clusters, mut addresses) = (Vec::new(), self.addresses.clone());
        for namespace in instances.into_iter().filter(may_serve) {
            // Several Secrets may describe one server, and the workloads are on that server.
            for named in self.secrets_in(namespace, usage)? {
                let server = Address::server(&named.server);
                let key = server
                    .clone()
                    .map(|it| Key::ArgoSecret(namespace.into(), it));
                let secrets = usage.find(key.as_slice())?.argo_clusters;
                clusters.extend(secrets.iter().flat_map(|it| it.as_clusters()));
                addresses.extend(server);
            }
        }
        let is_the_hub = addresses.iter().any(Address::is_the_hubs);
        clusters.extend(is_the_hub.then(|| (ClusterRef::Hub, Marks::default())));
        let endpoints = addresses.iter().filter_map(|address| match address {
            Address::Server(server) => server.parse().ok(),
            Address::Name(_) => None,
        });
        Ok(Resolved {
            clusters,
            endpoints: endpoints.collect(),
        })
    }

    /// Whether it has the name or the server of `cluster`.
    pub fn names(&self, cluster: &ArgoCluster) -> bool {
        cluster.addresses().any(|it| self.addresses.contains(&it))
    }

    /// The Secrets that it means to the one Argo CD that serves it.
    pub(crate) fn secrets(
        &self,
        usage: &impl Lookup,
    ) -> Result<Vec<Arc<ArgoCluster>>, UsageUnknown> {
        let instance = self.claimed.as_deref().or(self.namespace.as_deref());
        self.secrets_in(instance.unwrap_or_default(), usage)
    }
}

/// Where a [`Destination`] leads.
pub struct Resolved {
    /// With the marks that Argo CD's own Secret has for each.
    pub clusters: Vec<(ClusterRef, Marks)>,
    /// A member at one of these is the same cluster, though Argo CD may know it by a Secret of its own.
    pub endpoints: Vec<Endpoint>,
}

/// Argo CD's Secrets for `endpoint` in `namespace`, whether or not they spell out its usual port.
pub fn secrets_at(
    endpoint: &Endpoint,
    namespace: &str,
    usage: &impl Lookup,
) -> Result<Vec<Arc<ArgoCluster>>, UsageUnknown> {
    let whole = endpoint.to_string();
    let short = whole.replacen(":443", "", usize::from(endpoint.port() == 443));
    let spellings = BTreeSet::from([whole, short, endpoint.as_written()]);
    let servers = spellings.iter().filter_map(|it| Address::server(it));
    let keys = Vec::from_iter(servers.map(|it| Key::ArgoSecret(namespace.into(), it)));
    Ok(usage.find(&keys)?.argo_clusters)
}

impl ArgoCluster {
    /// The cluster that it is a copy of, or itself. During an import it is both.
    fn as_clusters(&self) -> impl Iterator<Item = (ClusterRef, Marks)> {
        let (marks, source) = (self.marks(), self.labels.get(COPY_OF));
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

    pub fn marks(&self) -> Marks {
        Marks::of(&self.annotations)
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

pub(super) fn application_workloads(application: Object<'_>) -> Workloads {
    let [metadata, spec, status] = application.json.fields(["metadata", "spec", "status"]);
    let mut others = finalizers(metadata);
    others.retain(|it| !it.contains(ANY_FINALIZER));
    let wave = metadata.get("annotations").get(SYNC_WAVE).text();
    Workloads {
        targets: vec![Target::Destination(Destination::read(
            application.id,
            spec,
            status,
        ))],
        why_kept: (!cascades(metadata)).then_some("it has no resources finalizer"),
        keep_workloads_patch: Some(json!({"metadata": {"finalizers": others}})),
        how_to_keep: match set_of(metadata) {
            Some(_) => "set spec.syncPolicy.preserveResourcesOnDeletion on its set",
            None => "take its resources finalizer off, on the hub and in its source manifest",
        },
        owner: set_of(metadata),
        wave: wave.and_then(|it| it.trim().parse().ok()).unwrap_or(0),
        ..Workloads::default()
    }
}
