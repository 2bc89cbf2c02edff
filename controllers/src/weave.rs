//! The `gitops` controller: whether each GitopsCluster is ready, provisioned and reachable.
//!
//! A GitopsCluster refers to a kubeconfig Secret or to a Cluster API Cluster in its own namespace.
//! The controller only reads those. It writes the GitopsCluster's conditions, and a finalizer that
//! keeps it until what it refers to has gone.

mod connectivity;
mod reconciler;
mod resource;
mod status;

use std::time::Duration;

use anyhow::anyhow;
use clap::ArgAction;
use fleet_tools::capi;
use futures::future::BoxFuture;
use futures::stream::{self, StreamExt};
use kube::Api;
use kube::api::ApiResource;
use kube::core::PartialObjectMeta;

use self::connectivity::Connectivity;
use self::reconciler::{ClusterApi, GitopsReconciler};
pub use self::resource::GitopsCluster;
use crate::kubeconfig_secret;
use crate::runtime::{Context, Controller, Readers, call_timeout, positive_duration};

const DEFAULT_RESYNC: Duration = Duration::from_secs(60);
/// What Weave's controller calls `--gitops-resync`.
const WEAVE_RESYNC_VARIABLE: &str = "DEFAULT_REQUEUE_TIME";

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The gitops controller")]
pub struct Settings {
    /// Follow references to Cluster API clusters
    #[arg(long, env = "FLEET_CAPI_ENABLED", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(default_value_t = true, default_missing_value = "true", num_args = 0..=1)]
    capi_enabled: bool,

    /// How often each GitopsCluster is looked at again [default: $DEFAULT_REQUEUE_TIME, or 1m]
    #[arg(long, env = "FLEET_GITOPS_RESYNC", value_name = "DURATION")]
    #[arg(value_parser = positive_duration)]
    gitops_resync: Option<Duration>,

    /// The least time between two calls to a cluster whose Secret has not changed
    #[arg(long, env = "FLEET_GITOPS_PROBE_INTERVAL", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = positive_duration)]
    gitops_probe_interval: Duration,

    /// How long a cluster may take to answer, up to a minute
    #[arg(long, env = "FLEET_GITOPS_PROBE_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = call_timeout)]
    gitops_probe_timeout: Duration,
}

pub struct GitopsController {
    context: Context,
    settings: Settings,
    resync: Duration,
}

impl GitopsController {
    pub fn new(settings: &Settings, context: Context) -> anyhow::Result<Self> {
        let resync = match (settings.gitops_resync, std::env::var(WEAVE_RESYNC_VARIABLE)) {
            (Some(resync), _) => resync,
            (None, Ok(text)) if !text.is_empty() => positive_duration(&text)
                .map_err(|advice| anyhow!("{WEAVE_RESYNC_VARIABLE} is {text:?}; {advice}"))?,
            (None, _) => DEFAULT_RESYNC,
        };
        Ok(Self {
            context,
            settings: settings.clone(),
            resync,
        })
    }

    async fn run_with_cluster_api(&self, resource: ApiResource) -> anyhow::Result<()> {
        let (interval, timeout) = (
            self.settings.gitops_probe_interval,
            self.settings.gitops_probe_timeout,
        );
        let connectivity = Connectivity::new(interval, timeout);
        if !self.settings.capi_enabled {
            return self
                .reconcile_all(&resource, ClusterApi::Disabled, &connectivity)
                .await;
        }
        let work = |clusters: Option<ApiResource>| {
            let cluster_api = clusters.map_or(ClusterApi::Absent, ClusterApi::Served);
            self.reconcile_all(&resource, cluster_api, &connectivity)
        };
        self.context.with_optional(&capi::CLUSTERS, work).await
    }

    async fn reconcile_all(
        &self,
        resource: &ApiResource,
        cluster_api: ClusterApi,
        connectivity: &Connectivity,
    ) -> anyhow::Result<()> {
        let context = &self.context;
        let reconciler = GitopsReconciler {
            context,
            resource,
            cluster_api,
            connectivity,
            resync: self.resync,
            secret_readers: Readers::default(),
            cluster_readers: Readers::default(),
        };
        let mut wakes = vec![
            reconciler
                .secret_readers
                .wake(kubeconfig_secret::changes(context)),
        ];
        if let ClusterApi::Served(clusters) = &reconciler.cluster_api {
            let clusters = Api::<PartialObjectMeta<crate::runtime::CapiCluster>>::all_with(
                context.client.clone(),
                clusters,
            );
            wakes.push(
                reconciler
                    .cluster_readers
                    .wake(context.changes(clusters, None)),
            );
        }
        context
            .reconcile(resource, stream::select_all(wakes).boxed(), &reconciler)
            .await
    }
}

impl Controller for GitopsController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        let work = |resource| self.run_with_cluster_api(resource);
        Box::pin(self.context.while_served(&resource::GITOPS_CLUSTERS, work))
    }
}
