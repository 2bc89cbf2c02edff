//! Reconciling a Cluster: register it, keep the registration current, or unregister it.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::Context as _;
use fleet_client::{explain, found};
use fleet_tools::capi;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DeleteParams};
use kube::{Api, Resource, ResourceExt};

use super::admin_address;
use super::ca_secret::{self, CaSecret};
use super::keys::NAMESPACE;
use super::manifest::{self, Object};
use super::progress::{Progress, Readiness};
use super::registration::{self, Registration, Registrations};
use super::settings::Settings;
use super::workload::{Versions, Workload};
use crate::kubeconfig_secret;
use crate::runtime::{
    CapiCluster, Context, Key, Next, Readers, Reconciler, finalizer, is_conflict, jittered, lock,
};

const FINALIZER: &str = "verrazzano.io/capi-cluster";
/// Where Verrazzano's own registration of Clusters keeps its notes on Rancher.
const STATUS_NAMESPACE: &str = "verrazzano-capi";
const ACTION: &str = "Register";

pub struct VerrazzanoReconciler<'a> {
    context: &'a Context,
    settings: &'a Settings,
    clusters: &'a ApiResource,
    /// `None` while the hub has no Verrazzano.
    registrations: Option<Registrations>,
    /// What was last applied to each workload cluster, so that it is not applied again.
    applied: Mutex<HashMap<Key, (Revision, Versions)>>,
    pub secret_readers: Readers,
    pub vmc_readers: Readers,
}

/// The resource versions of the two Secrets from which a manifest is applied.
#[derive(PartialEq)]
struct Revision {
    kubeconfig: Option<String>,
    manifest: Option<String>,
}

impl Reconciler<CapiCluster> for VerrazzanoReconciler<'_> {
    async fn reconcile(&self, cluster: &CapiCluster) -> anyhow::Result<Next> {
        if capi::is_paused(&cluster.spec, &cluster.metadata) {
            return Ok(Next::OnChange);
        }
        self.record_reads(&Key::of(cluster));
        let (outcome, failure) = match cluster.metadata.deletion_timestamp {
            None => (self.register(cluster).await, "RegistrationFailed"),
            Some(_) => (self.unregister(cluster).await, "UnregistrationFailed"),
        };
        let (events, about) = (&self.context.events, cluster.object_ref(self.clusters));
        match outcome {
            Ok(progress) => {
                let Some((reason, delay)) = progress.follow_up(self.settings.verrazzano_resync)
                else {
                    return Ok(Next::OnChange);
                };
                events
                    .normal(&about, ACTION, reason, &progress.to_string())
                    .await;
                Ok(Next::After(jittered(delay, 0.5)))
            }
            Err(error) => {
                if !is_conflict(error.as_ref()) {
                    events
                        .warning(&about, ACTION, failure, &explain(error.as_ref()))
                        .await;
                }
                Err(error)
            }
        }
    }

    fn forget(&self, key: &Key) {
        self.secret_readers.forget(key);
        self.vmc_readers.forget(key);
        lock(&self.applied).remove(key);
    }
}

impl<'a> VerrazzanoReconciler<'a> {
    pub fn new(
        context: &'a Context,
        settings: &'a Settings,
        clusters: &'a ApiResource,
        registrations: Option<Registrations>,
    ) -> Self {
        Self {
            context,
            settings,
            clusters,
            registrations,
            applied: Mutex::default(),
            secret_readers: Readers::default(),
            vmc_readers: Readers::default(),
        }
    }

    async fn register(&self, cluster: &CapiCluster) -> anyhow::Result<Progress> {
        let is_up =
            capi::is_provisioned(&cluster.status) && capi::is_control_plane_ready(&cluster.status);
        let Some(registrations) = self.registrations.as_ref().filter(|_| is_up) else {
            return Ok(Progress::Idle);
        };
        let key = Key::of(cluster);
        let kubeconfig = self.kubeconfig(&key).await?;
        let mut workload = Workload::connect(&kubeconfig, self.settings.verrazzano_timeout)?;
        if let Readiness::Waiting(why) = workload.readiness().await? {
            return Ok(Progress::WaitingForVerrazzano { why });
        }
        let ca = workload.private_ca().await?;

        admin_address::ensure(&self.context.client).await?;
        finalizer::add(&self.api(cluster), cluster, FINALIZER)
            .await
            .context("cannot add the finalizer")?;
        let registration = registrations.find_or_create(&key).await?;
        if registration.is_deleting() {
            return Ok(waiting_for(&registration, "it is being deleted"));
        }
        self.sync_ca_secret(registrations, &registration, &key, ca)
            .await?;
        if let Readiness::Waiting(why) = registration.readiness() {
            return Ok(waiting_for(&registration, &why));
        }

        let (objects, manifest_version) = self.manifest(&registration).await?;
        let revision = Revision {
            kubeconfig: kubeconfig.resource_version(),
            manifest: manifest_version,
        };
        let applied = lock(&self.applied)
            .get(&key)
            .filter(|(source, _)| *source == revision)
            .map(|(_, versions)| versions.clone());
        let versions = workload
            .apply(&objects, &applied.unwrap_or_default())
            .await?;
        lock(&self.applied).insert(key, (revision, versions));
        Ok(Progress::Registered {
            vmc: registration.name(),
        })
    }

    /// Verrazzano refuses a VMC that names a missing Secret, hence the order in each case.
    async fn sync_ca_secret(
        &self,
        registrations: &Registrations,
        registration: &Registration,
        cluster: &Key,
        ca: Option<Vec<u8>>,
    ) -> anyhow::Result<()> {
        let secrets = self.secrets(NAMESPACE);
        let secret = CaSecret::read(&secrets, registration, cluster).await?;
        if let Some(ca) = ca {
            secret.store(&ca, registrations).await?;
            return registrations
                .set_ca_secret(registration, Some(&secret.name))
                .await;
        }
        if registration.ca_secret() == Some(&secret.name) && !secret.is_someone_elses() {
            registrations.set_ca_secret(registration, None).await?;
        }
        secret.remove().await
    }

    async fn unregister(&self, cluster: &CapiCluster) -> anyhow::Result<Progress> {
        if !finalizer::is_on(cluster, FINALIZER) {
            return Ok(Progress::Idle);
        }
        let key = Key::of(cluster);
        if let Some(registrations) = &self.registrations
            && let Some(registration) = registrations.find(&key).await?
        {
            // The VMC goes last, since only through it can the rest be found again.
            if !registration.is_deleting() {
                self.clear_workload(cluster, &registration).await;
                self.delete_status_secret(&registration).await?;
                self.sync_ca_secret(registrations, &registration, &key, None)
                    .await?;
                registrations.delete(&registration).await?;
            }
            return Ok(waiting_for(&registration, "it is being deleted"));
        }
        finalizer::remove(&self.api(cluster), cluster, FINALIZER)
            .await
            .context("cannot remove the finalizer")?;
        Ok(Progress::Idle)
    }

    /// The workload cluster is often gone by now, so a failure is only reported.
    async fn clear_workload(&self, cluster: &CapiCluster, registration: &Registration) {
        let clear = async {
            let kubeconfig = self.kubeconfig(&Key::of(cluster)).await?;
            let (objects, _) = self.manifest(registration).await?;
            Workload::connect(&kubeconfig, self.settings.verrazzano_timeout)?
                .delete(&objects)
                .await
        };
        if let Err(error) = clear.await {
            let note = format!(
                "Verrazzano's objects may remain on the workload cluster, but their credential for the hub is being revoked: {}",
                explain(error.as_ref())
            );
            let about = cluster.object_ref(self.clusters);
            self.context
                .events
                .warning(&about, "Unregister", "WorkloadNotCleared", &note)
                .await;
        }
    }

    async fn delete_status_secret(&self, registration: &Registration) -> anyhow::Result<()> {
        let (secrets, name) = (
            self.secrets(STATUS_NAMESPACE),
            format!("{}-cluster-status", registration.name()),
        );
        let failed = || format!("cannot delete Secret {STATUS_NAMESPACE}/{name}");
        // Without the namespace we have no permission to delete there, even what does not exist.
        if secrets
            .get_metadata_opt(&name)
            .await
            .with_context(failed)?
            .is_some()
        {
            found(secrets.delete(&name, &DeleteParams::default()).await).with_context(failed)?;
        }
        Ok(())
    }

    async fn kubeconfig(&self, cluster: &Key) -> anyhow::Result<Secret> {
        let secrets = self.secrets(cluster.namespace.as_deref().unwrap_or_default());
        let secret = secrets.get(&capi::kubeconfig_secret(&cluster.name)).await;
        secret.context("cannot read the workload cluster's kubeconfig")
    }

    /// The manifest's objects, and the resource version of its Secret.
    async fn manifest(
        &self,
        registration: &Registration,
    ) -> anyhow::Result<(Vec<Object>, Option<String>)> {
        let name = registration::manifest_secret(&registration.name());
        let secret = self
            .secrets(NAMESPACE)
            .get(&name)
            .await
            .context("cannot read the manifest")?;
        anyhow::ensure!(
            registration.owns(&secret),
            "Secret {NAMESPACE}/{name} is left from another registration; delete it, and Verrazzano makes a new one"
        );
        let yaml = kubeconfig_secret::value(&secret, "yaml")
            .with_context(|| format!("Secret {NAMESPACE}/{name} has no key yaml"))?;
        let objects = manifest::parse(yaml)
            .with_context(|| format!("the manifest in Secret {NAMESPACE}/{name} is bad"))?;
        Ok((objects, secret.resource_version()))
    }

    fn record_reads(&self, cluster: &Key) {
        let vmcs = registration::names(cluster);
        let kubeconfig = Key {
            name: capi::kubeconfig_secret(&cluster.name),
            ..cluster.clone()
        };
        let secrets = vmcs
            .iter()
            .flat_map(|vmc| [registration::manifest_secret(vmc), ca_secret::name(vmc)]);
        let on_hub = |name| Key::namespaced(NAMESPACE, name);
        self.secret_readers
            .record(cluster, secrets.map(on_hub).chain([kubeconfig]));
        self.vmc_readers.record(cluster, vmcs.map(on_hub));
    }

    fn api(&self, cluster: &CapiCluster) -> Api<CapiCluster> {
        self.context
            .typed_api(self.clusters, cluster.metadata.namespace.as_deref())
    }

    fn secrets(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.context.client.clone(), namespace)
    }
}

fn waiting_for(registration: &Registration, why: &str) -> Progress {
    Progress::WaitingForVmc {
        vmc: registration.name(),
        why: why.to_owned(),
    }
}
