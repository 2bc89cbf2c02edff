//! A copy's limits must be on its cluster's record before the copy is deleted. While the `publish`
//! controller is down, nobody else would know what to make it again with.

use std::time::Duration;

use fleet_core::keys::label::CREDENTIAL_TYPE;
use fleet_core::rules::Rule;
use fleet_tools::argocd::{Limits, is_made_from};
use fleet_tools::copies::{CopyRecords, cluster_of};
use fleet_tools::usage::UsageUnknown;
use fleet_tools::{Cluster, Tool};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::denial::Denial;
use super::guard::{Guard, within_time};

/// A controller that runs records an edit well within these.
const LOOKS: usize = 15;
const PAUSE: Duration = Duration::from_millis(200);

impl Guard {
    pub(super) async fn require_recorded(
        &self,
        copy: &Secret,
        subject: &str,
    ) -> Result<(), Denial> {
        let (limits, namespace) = (Limits::of(copy), copy.namespace().unwrap_or_default());
        let integrations = self.policy.integrations().unwrap_or_default();
        let mut entries = integrations.published(Tool::ArgoCd);
        if limits.is_empty() || !entries.any(|entry| entry.namespace == namespace) {
            return Ok(());
        }
        let is_recorded = |cluster: Cluster| {
            CopyRecords::of(&cluster)
                .is_ok_and(|all| all.get(Tool::ArgoCd, &namespace).limits == limits)
        };
        for _ in 0..LOOKS {
            let cluster = within_time(self.cluster_of(copy)).await;
            let cluster = cluster.map_err(|reason| {
                Denial::effect_unknown(subject, &UsageUnknown::new("its cluster", reason))
            })?;
            if cluster.is_none_or(is_recorded) {
                return Ok(());
            }
            sleep(PAUSE).await;
        }
        let message = format!(
            "{subject} would come back without the project, namespaces or shard that it has, since the publish controller has yet to record them; try again once that runs, and see `kubectl fleet doctor`"
        );
        Err(Denial::uncertain(Rule::UsageUnknown, message))
    }

    /// The metadata of the cluster that `copy` was made from, which may have been renamed since.
    async fn cluster_of(&self, copy: &Secret) -> kube::Result<Option<Cluster>> {
        let Some(name) = cluster_of(copy).filter(|it| fleet_core::name::is_dns_subdomain(it))
        else {
            return Ok(None);
        };
        let policy = self.policy.current();
        let secrets = Api::<Secret>::namespaced(self.client.clone(), policy.namespace());
        let all = ListParams::default().labels(CREDENTIAL_TYPE);
        for which in [all.clone().fields(&format!("metadata.name={name}")), all] {
            let listed = secrets.list_metadata(&which).await?.into_iter();
            let mut clusters = listed.map(|it| {
                Cluster::from(Secret {
                    metadata: it.metadata,
                    ..Secret::default()
                })
            });
            if let Some(cluster) = clusters.find(|cluster| is_made_from(copy, cluster)) {
                return Ok(Some(cluster));
            }
        }
        Ok(None)
    }
}
