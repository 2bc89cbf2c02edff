//! The controllers' way to the `registry` crate, whose operations the plugin runs too.

use std::sync::Arc;
use std::time::Duration;

use fleet_core::{Server, Trust};
use fleet_registry::policy::Follower;
use fleet_registry::{Notice, Options, Progress, Registry, Settings};
use fleet_tools::Cluster;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use crate::runtime::Context;

/// The hub's name in any Pod. It is never dialled: the registry knows the hub by its id, and only
/// compares this with members' addresses.
const ADDRESS: &str = "https://kubernetes.default.svc";
/// How long an operation on one cluster may take.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Hub {
    pub context: Context,
    pub policy: Follower,
    server: Server,
}

impl Hub {
    /// Runs `work` while it follows the hub's policy.
    pub async fn run<F: Future<Output = anyhow::Result<()>>>(
        context: &Context,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> anyhow::Result<()> {
        let hub = Arc::new(Self {
            context: context.clone(),
            policy: Follower::new(context.watcher(context.client.clone())),
            server: Server::new(ADDRESS.parse()?, Trust::SystemRoots),
        });
        tokio::select! {
            () = hub.policy.run() => anyhow::bail!("the policy is no longer followed"),
            outcome = work(Arc::clone(&hub)) => outcome,
        }
    }

    /// A registry for one operation, under the policy in force.
    pub fn registry(&self) -> Registry {
        let policy = self.policy.current();
        let integrations = self.policy.integrations();
        let options = Options {
            namespace: policy.namespace().to_owned(),
            may_create_namespace: false,
            timeout: TIMEOUT,
            member_client: fleet_client::Options::default(),
            progress: Arc::new(Log),
        };
        let settings = Settings {
            policy: (*policy).clone(),
            integrations: integrations.as_deref().cloned().unwrap_or_default(),
            broken_integrations: integrations.err(),
            ..Settings::default()
        };
        let (client, server) = (self.context.client.clone(), self.server.clone());
        Registry::new(client, server, settings, options)
    }
}

/// What an Event about the cluster is attached to.
pub fn event_subject_of(cluster: &Cluster) -> ObjectReference {
    match cluster {
        Cluster::Secret(secret) => secret.object_ref(&()),
        Cluster::Managed { cluster, .. } => cluster.object_ref(&()),
    }
}

/// Logs the notices that an operator can act on. The rest concern a command's flags.
struct Log;

impl Progress for Log {
    fn report(&self, cluster: &str, notice: Notice<'_>) {
        match notice {
            Notice::Rule(warning) => tracing::warn!(cluster, "{warning}"),
            Notice::EarlierTokenStays(token, Some(dependent)) => {
                tracing::warn!(cluster, token = token.secret, %dependent, "the earlier token stays valid for another holder");
            }
            _ => {}
        }
    }
}
