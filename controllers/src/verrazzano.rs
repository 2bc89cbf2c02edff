//! The `verrazzano` controller: registers Cluster API clusters with the Verrazzano on the hub.
//!
//! ```text
//! Cluster ── we make ──▶ VerrazzanoManagedCluster ── Verrazzano makes ──▶ manifest Secret
//!                        (and its CA Secret)                                   │
//!                                        workload cluster ◀── we apply ────────┘
//! ```
//!
//! The manifest holds a credential for the hub that lasts as long as the VerrazzanoManagedCluster.
//! So that object records which Cluster it is for, is made only once the Cluster has our finalizer,
//! and is gone before the finalizer is.

mod admin_address;
mod ca_secret;
mod installation;
mod keys;
mod manifest;
mod progress;
mod reconciler;
mod registration;
mod settings;
mod vmc;
mod workload;

use fleet_tools::capi;
use futures::future::BoxFuture;
use futures::stream::{self, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ApiResource;

use crate::kubeconfig_secret;
use crate::runtime::{Change, Context, Controller};
use keys::NAMESPACE;
use reconciler::VerrazzanoReconciler;
use registration::Registrations;
pub use settings::Settings;

pub struct VerrazzanoController {
    context: Context,
    settings: Settings,
}

impl VerrazzanoController {
    pub fn new(settings: &Settings, context: Context) -> Self {
        Self {
            context,
            settings: settings.clone(),
        }
    }

    /// Runs without Verrazzano's CRD too: our finalizer must come off Clusters after it is removed.
    async fn run_with_verrazzano(&self, clusters: ApiResource) -> anyhow::Result<()> {
        let work = |vmcs| self.reconcile_all(&clusters, vmcs);
        self.context
            .with_optional(&vmc::MANAGED_CLUSTERS, work)
            .await
    }

    async fn reconcile_all(
        &self,
        clusters: &ApiResource,
        vmcs: Option<ApiResource>,
    ) -> anyhow::Result<()> {
        let context = &self.context;
        let registrations = vmcs.map(|resource| Registrations {
            api: context.typed_api(&resource, Some(NAMESPACE)),
            resource,
        });
        let vmcs = registrations
            .as_ref()
            .map(|registrations| registrations.api.clone());
        let reconciler =
            VerrazzanoReconciler::new(context, &self.settings, clusters, registrations);
        let mut wakes = Vec::new();
        if let Some(vmcs) = vmcs {
            let config_maps = Api::<ConfigMap>::namespaced(context.client.clone(), NAMESPACE);
            wakes.extend([
                reconciler
                    .secret_readers
                    .wake(kubeconfig_secret::changes(context)),
                reconciler.vmc_readers.wake(context.changes(vmcs, None)),
                context
                    .changes(config_maps, Some(admin_address::CONFIG_MAP))
                    .map(|_| Change::All)
                    .boxed(),
            ]);
        }
        context
            .reconcile(clusters, stream::select_all(wakes).boxed(), &reconciler)
            .await
    }
}

impl Controller for VerrazzanoController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        let work = |clusters| self.run_with_verrazzano(clusters);
        Box::pin(self.context.while_served(&capi::CLUSTERS, work))
    }
}
