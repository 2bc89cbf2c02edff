//! The member's ManagedCluster: whether it may have the name, and writing it.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleet_client::{found, probe::Proof};
use fleet_core::{
    Trust, keys::annotation, labels::Labels, name::is_dns_label, rules, secret::SecretView,
    version::Version,
};
use fleet_registry::{DryRun, api::optional, deadline::Wait, join::Candidate};
use fleet_tools::ocm::ManagedCluster;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Namespace};
use kube::{Api, Resource, ResourceExt, api::Patch};
use serde_json::{Value, json};

use super::{address, csr, installed::Installed, names::CLUSTER_NAME_LABEL, steps::unless};
use crate::hub::Hub;

const TAKEN: &str = "detach that one first, or choose another --name";

pub struct Registration<'a> {
    hub: &'a Hub<'a>,
    candidate: &'a Candidate,
    id: Option<String>,
    /// As its annotation holds it. KubeVela renders with the hub's version where there is none.
    version: Option<String>,
    /// Likewise, if the member may have another name too.
    duplicate_allowed: Option<String>,
    /// The ManagedCluster as last seen.
    current: Option<ManagedCluster>,
}

/// The checks that need no server.
pub fn check_name(name: &str, hub: &Hub<'_>) -> Result<()> {
    rules::reserved_name(name, &hub.settings.policy)?;
    ensure!(
        is_dns_label(name),
        "OCM makes a namespace of the name, so it can have no dot and at most 63 characters; choose another --name"
    );
    ensure!(
        name != csr::ALL_CLUSTERS,
        "OCM would give this cluster's rights to every agent, since their group has that name; choose another --name"
    );
    Ok(())
}

impl<'a> Registration<'a> {
    /// Refuses a name that is another cluster's. `is_installed` says that the member's Klusterlet
    /// is registered on this hub under this name.
    pub async fn open(
        hub: &'a Hub<'a>,
        candidate: &'a Candidate,
        proof: &Proof,
        is_installed: bool,
        allow_duplicate: bool,
    ) -> Result<Self> {
        let name = candidate.name.as_str();
        let secret = optional(hub.secrets().get(name).await).context("cannot read the registry")?;
        let secret = secret.as_ref().map(SecretView::from);
        ensure!(
            secret.is_none_or(|secret| !secret.is_cluster() || secret.belongs_to_gateway_addon()),
            "the name is taken by a cluster whose credential the hub keeps; {TAKEN}"
        );
        let current = found(hub.managed_clusters().get(name).await)?;
        if let Some(current) = &current {
            ensure!(
                current.metadata.deletion_timestamp.is_none(),
                "a cluster of that name is being detached; finish that with `kubectl fleet detach {name}`"
            );
            let is_ours = match (current.annotations().get(annotation::CLUSTER_ID), &proof.id) {
                (Some(recorded), Some(id)) => recorded == id,
                (Some(_), None) => is_installed,
                (None, _) => is_installed || !has_joined(current),
            };
            ensure!(is_ours, "the name is taken by another cluster; {TAKEN}");
        }
        Ok(Self {
            hub,
            candidate,
            id: proof.id.clone(),
            version: proof.version.as_ref().map(Version::to_annotation),
            duplicate_allowed: allow_duplicate.then(|| "true".to_owned()),
            current,
        })
    }

    /// OCM adopts the hub's namespace of the cluster's name, and gives the agent rights in it. It
    /// gives them to the name, and so to any earlier agent whose certificate has that name too.
    pub async fn check_namespace(&self, installed: &Installed, force: bool) -> Result<()> {
        let name = self.name();
        let namespaces = Api::<Namespace>::all(self.hub.client.clone());
        let namespace = optional(namespaces.get_metadata(name).await)?;
        ensure!(
            (namespace.as_ref()).is_none_or(|it| it.metadata.deletion_timestamp.is_none()),
            "the hub's namespace {name} is being deleted; wait until it is gone"
        );
        if self.is_accepted() || force {
            return Ok(());
        }
        ensure!(
            (namespace.as_ref()).is_none_or(|it| it.labels().contains_key(CLUSTER_NAME_LABEL)),
            "the hub has a namespace {name}, in which OCM would give the member rights; choose another --name, or pass --force"
        );
        let earlier_id =
            (namespace.as_ref()).and_then(|it| it.annotations().get(annotation::CLUSTER_ID));
        let is_same_member = match earlier_id.zip(self.id.as_ref()) {
            Some((earlier, id)) => {
                earlier == id || self.current.is_some() && installed.is_named(name)
            }
            None => installed.is_named(name),
        };
        let is_signed = |request: CertificateSigningRequest| {
            request.status.is_some_and(|it| it.certificate.is_some())
        };
        ensure!(
            is_same_member
                || namespace.is_none()
                    && !csr::requests_for(&self.hub.client, name)
                        .await?
                        .into_iter()
                        .any(is_signed),
            "another cluster has had this name, and its agent's certificate, which Kubernetes cannot revoke, would get its permissions back; choose another --name, or pass --force"
        );
        Ok(())
    }

    pub fn has_joined(&self) -> bool {
        self.current.as_ref().is_some_and(has_joined)
    }

    pub fn is_available(&self) -> bool {
        self.is_accepted()
            && (self.current.as_ref()).is_some_and(|found| what_it_lacks(found).is_none())
    }

    fn is_accepted(&self) -> bool {
        (self.current.as_ref()).is_some_and(ManagedCluster::is_accepted)
    }

    /// The labels that the cluster has once it is written.
    pub fn labels(&self) -> Labels {
        let current = self.current.iter().flat_map(|found| found.labels().clone());
        current.chain(self.candidate.labels.clone()).collect()
    }

    /// Asks the hub, as a dry run, whether it would take the cluster and let this user accept it.
    pub async fn rehearse(&self) -> Result<()> {
        self.send(Some(true), DryRun::Server).await.map(drop)
    }

    /// Records the cluster without accepting it, and says whether that changed anything.
    pub async fn write(&mut self, dry_run: DryRun) -> Result<bool> {
        if self
            .current
            .as_ref()
            .is_some_and(|current| self.is_recorded_in(current))
        {
            return Ok(false);
        }
        let written = self.send(None, dry_run).await?;
        if !dry_run.is_on() {
            self.current = written;
        }
        Ok(true)
    }

    pub async fn accept(&self) -> Result<()> {
        self.send(Some(true), DryRun::Off).await.map(drop)
    }

    /// Done once the agent has reported in.
    pub async fn available(&self) -> Result<Wait<()>> {
        let cluster = self.hub.managed_clusters().get(self.name()).await?;
        Ok(unless(what_it_lacks(&cluster)))
    }

    fn name(&self) -> &str {
        self.candidate.name.as_str()
    }

    fn annotations(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let all = [
            (annotation::ALIAS, &self.candidate.alias),
            (annotation::CLUSTER_ID, &self.id),
            (annotation::DUPLICATE_ALLOWED, &self.duplicate_allowed),
            (annotation::VERSION, &self.version),
        ];
        all.into_iter()
            .filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// KubeVela passes over a ManagedCluster without an address.
    fn adds_address(&self) -> bool {
        let spec = self
            .current
            .as_ref()
            .and_then(|found| found.spec.get().ok());
        let configs = spec.and_then(|spec| spec.managed_cluster_client_configs.as_ref());
        configs.is_none_or(Vec::is_empty) && self.candidate.access.server.endpoint.is_https()
    }

    fn is_recorded_in(&self, current: &ManagedCluster) -> bool {
        !self.adds_address()
            && self.labels() == *current.labels()
            && self
                .annotations()
                .all(|(key, value)| current.annotations().get(key) == Some(value))
    }

    /// What this join has to say about the cluster.
    fn fields(&self) -> Value {
        let mut fields = json!({"metadata": {}, "spec": {}});
        for (key, value) in self.annotations() {
            fields["metadata"]["annotations"][key] = json!(value);
        }
        for (key, value) in &self.candidate.labels {
            fields["metadata"]["labels"][key] = json!(value);
        }
        let server = &self.candidate.access.server;
        if self.adds_address() {
            let mut config = json!({"url": server.endpoint.to_string()});
            if let Trust::Ca(bundle) = &server.trust {
                config["caBundle"] =
                    json!(BASE64_STANDARD.encode(address::certificates_only(bundle)));
            }
            fields["spec"]["managedClusterClientConfigs"] = json!([config]);
        }
        fields
    }

    async fn send(&self, accept: Option<bool>, dry_run: DryRun) -> Result<Option<ManagedCluster>> {
        let (clusters, mut fields) = (self.hub.managed_clusters(), self.fields());
        if let Some(accept) = accept.or(self.current.is_none().then_some(false)) {
            fields["spec"]["hubAcceptsClient"] = json!(accept);
        }
        let sent = match &self.current {
            Some(current) => {
                // Fails if another object has taken the name.
                fields["metadata"]["uid"] = json!(current.uid());
                let (params, patch) = (dry_run.patch(), Patch::Merge(fields));
                dry_run
                    .send(clusters.patch(self.name(), &params, &patch))
                    .await
            }
            None => {
                fields["apiVersion"] = json!("cluster.open-cluster-management.io/v1");
                fields["kind"] = json!("ManagedCluster");
                fields["metadata"]["name"] = json!(self.name());
                // The typed client sends only typed objects, and ours has too few fields.
                let request = kube::core::Request::new(ManagedCluster::url_path(&(), None));
                let request = request.create(&dry_run.post(), serde_json::to_vec(&fields)?)?;
                dry_run.send(self.hub.client.request(request)).await
            }
        };
        sent.context("cannot write the ManagedCluster")
    }
}

fn has_joined(cluster: &ManagedCluster) -> bool {
    cluster.conditions().require("ManagedClusterJoined").is_ok()
}

/// The first thing that an accepted cluster still lacks.
fn what_it_lacks(cluster: &ManagedCluster) -> Option<String> {
    let require = |kind| cluster.conditions().require(kind).err();
    let of_hub = require("HubAcceptedManagedCluster")
        .map(|why| format!("{why}; check that the hub's registration controller runs"));
    of_hub
        .or_else(|| require("ManagedClusterJoined"))
        .or_else(|| require(ManagedCluster::AVAILABLE))
        .map(|why| format!("the ManagedCluster: {why}"))
}
