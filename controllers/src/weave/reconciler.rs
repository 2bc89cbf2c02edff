//! Reconciling a GitopsCluster: read what it refers to, set the finalizer, write the status.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context as _, bail};
use fleet_client::explain;
use fleet_core::name::is_dns_subdomain;
use fleet_tools::capi;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::connectivity::Connectivity;
use super::resource::{self, FINALIZER, NO_FINALIZER, Reference, StoredCluster};
use super::status::{self, Lookup};
use crate::runtime::{
    Condition, Conditions, Context, Key, Next, Readers, Reconciler, Saved, finalizer, jittered,
};

const WHILE_SECRET_IS_MISSING: Duration = Duration::from_secs(30);

pub enum ClusterApi {
    Disabled,
    Absent,
    Served(ApiResource),
}

pub struct GitopsReconciler<'a> {
    pub context: &'a Context,
    pub resource: &'a ApiResource,
    pub cluster_api: ClusterApi,
    pub connectivity: &'a Connectivity,
    pub resync: Duration,
    pub secret_readers: Readers,
    pub cluster_readers: Readers,
}

/// What a GitopsCluster's reference led to.
struct Findings {
    ready: Condition,
    provisioned: Option<Condition>,
    /// The Secret or Cluster that is named.
    referent: Lookup<()>,
    kubeconfig: Lookup<Secret>,
}

impl Reconciler<StoredCluster> for GitopsReconciler<'_> {
    async fn reconcile(&self, object: &StoredCluster) -> anyhow::Result<Next> {
        let reference = Reference::of(object);
        self.record_reads(object, reference.as_ref());
        match (reference, &self.cluster_api) {
            (None, _) => {
                self.report_unusable(object, status::invalid_reference())
                    .await
            }
            (Some(Reference::Cluster(_)), ClusterApi::Disabled) => {
                self.report_unusable(object, status::cluster_api_disabled())
                    .await
            }
            (Some(reference), _) => self.reconcile_reference(object, &reference).await,
        }
    }

    fn forget(&self, key: &Key) {
        self.secret_readers.forget(key);
        self.cluster_readers.forget(key);
        self.connectivity.forget(key);
    }
}

impl GitopsReconciler<'_> {
    /// For a reference that cannot be followed: sets `Ready` alone, and does not delay a deletion.
    async fn report_unusable(
        &self,
        object: &StoredCluster,
        ready: Condition,
    ) -> anyhow::Result<Next> {
        let keep = finalizer::is_on(object, FINALIZER) && !is_deleting(object) && !opts_out(object);
        if let Some(object) = self.set_finalizer(object, keep).await? {
            self.update_status(&object, ready, None, None).await?;
        }
        Ok(Next::OnChange)
    }

    async fn reconcile_reference(
        &self,
        object: &StoredCluster,
        reference: &Reference,
    ) -> anyhow::Result<Next> {
        let found = self.look_up(object, reference).await;
        let is_missing = matches!(found.referent, Lookup::Missing(_));
        let deleting = is_deleting(object);
        let keep_finalizer = !opts_out(object)
            && (!deleting || (finalizer::is_on(object, FINALIZER) && !is_missing));
        let Some(object) = self.set_finalizer(object, keep_finalizer).await? else {
            return Ok(Next::OnChange);
        };

        let ready = match found.referent {
            Lookup::Found(()) if deleting && keep_finalizer => status::awaiting_deletion(reference),
            _ => found.ready,
        };
        let connectivity = match &found.kubeconfig {
            _ if deleting => None,
            Lookup::Found(secret) => Some(self.connectivity.check(&object, secret).await),
            Lookup::Missing(why) | Lookup::Failed(why) => Some(status::unreachable(why)),
        };
        self.update_status(&object, ready, found.provisioned, connectivity)
            .await?;

        match (found.referent, found.kubeconfig) {
            (Lookup::Failed(why), _) | (_, Lookup::Failed(why)) => bail!(why),
            (_, Lookup::Missing(_)) => Ok(Next::After(self.resync.min(WHILE_SECRET_IS_MISSING))),
            (_, Lookup::Found(_)) => Ok(Next::After(jittered(self.resync, 0.1))),
        }
    }

    async fn look_up(&self, object: &StoredCluster, reference: &Reference) -> Findings {
        let namespace = object.namespace().unwrap_or_default();
        let secrets = Api::<Secret>::namespaced(self.context.client.clone(), &namespace);
        let kubeconfig = read(&secrets, "Secret", &reference.kubeconfig_secret()).await;
        match reference {
            Reference::Secret(name) => {
                let declared = object.annotations().contains_key(resource::PROVISIONED);
                Findings {
                    ready: status::ready_by_secret(name, &kubeconfig),
                    provisioned: declared.then(|| status::provisioned("declared by annotation")),
                    referent: kubeconfig.presence(),
                    kubeconfig,
                }
            }
            Reference::Cluster(name) => {
                let cluster: Lookup<crate::runtime::CapiCluster> = match &self.cluster_api {
                    ClusterApi::Served(clusters) => {
                        read(
                            &self.context.typed_api(clusters, Some(&namespace)),
                            "Cluster",
                            name,
                        )
                        .await
                    }
                    _ => Lookup::Missing("Cluster API is not installed on this hub".to_owned()),
                };
                let is_provisioned = match &cluster {
                    Lookup::Found(cluster) => capi::is_provisioned(&cluster.status),
                    Lookup::Missing(_) => false,
                    Lookup::Failed(_) => Conditions::of(object).is_true(status::PROVISIONED),
                };
                Findings {
                    ready: status::ready_by_cluster(name, &cluster),
                    provisioned: is_provisioned
                        .then(|| status::provisioned("the Cluster's phase is Provisioned")),
                    referent: cluster.presence(),
                    kubeconfig,
                }
            }
        }
    }

    /// Writes the status, in one patch and only if it differs, and then publishes events.
    async fn update_status(
        &self,
        object: &StoredCluster,
        ready: Condition,
        provisioned: Option<Condition>,
        connectivity: Option<Condition>,
    ) -> anyhow::Result<()> {
        let mut conditions = Conditions::like_flux(object);
        conditions.set(&ready);
        for (kind, condition) in [
            (status::PROVISIONED, &provisioned),
            (status::CONNECTIVITY, &connectivity),
        ] {
            match condition {
                Some(condition) => conditions.set(condition),
                None => conditions.remove(kind),
            }
        }
        let saved = conditions.save(&self.api(object)).await;
        if saved.context("cannot write the status")? == Saved::Unchanged {
            return Ok(());
        }
        let (events, about) = (&self.context.events, object.object_ref(self.resource));
        for Condition {
            kind,
            holds,
            reason,
            message,
        } in [Some(ready), connectivity].into_iter().flatten()
        {
            // An object that is not Ready is waiting, which is no fault.
            if holds || kind != status::CONNECTIVITY {
                events.normal(&about, kind, reason, &message).await;
            } else {
                events.warning(&about, kind, reason, &message).await;
            }
        }
        Ok(())
    }

    /// Returns the updated object, or `None` if removing the finalizer deleted it.
    async fn set_finalizer(
        &self,
        object: &StoredCluster,
        on: bool,
    ) -> anyhow::Result<Option<StoredCluster>> {
        let api = self.api(object);
        if on {
            finalizer::add(&api, object, FINALIZER)
                .await
                .map(Some)
                .context("cannot add the finalizer")
        } else {
            finalizer::remove(&api, object, FINALIZER)
                .await
                .context("cannot remove the finalizer")
        }
    }

    fn record_reads(&self, object: &StoredCluster, reference: Option<&Reference>) {
        let key = Key::of(object);
        let beside = |name| Key {
            namespace: object.namespace(),
            name,
        };
        let cluster = match reference {
            Some(Reference::Cluster(name)) => Some(name.clone()),
            _ => None,
        };
        self.secret_readers.record(
            &key,
            reference.map(Reference::kubeconfig_secret).map(beside),
        );
        self.cluster_readers.record(&key, cluster.map(beside));
    }

    fn api(&self, object: &StoredCluster) -> Api<StoredCluster> {
        self.context
            .typed_api(self.resource, object.metadata.namespace.as_deref())
    }
}

async fn read<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    kind: &str,
    name: &str,
) -> Lookup<K> {
    if !is_dns_subdomain(name) {
        return Lookup::Missing(format!(
            "no {kind} can be named {name:?}; correct the reference"
        ));
    }
    match api.get_opt(name).await {
        Ok(Some(object)) => Lookup::Found(object),
        Ok(None) => Lookup::Missing(format!("there is no {kind} {name} in this namespace")),
        Err(error) => Lookup::Failed(format!("cannot read {kind} {name}: {}", explain(&error))),
    }
}

fn is_deleting(object: &StoredCluster) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

fn opts_out(object: &StoredCluster) -> bool {
    object.annotations().contains_key(NO_FINALIZER)
}
