//! Checks of the `autoJoin` entries and of the Clusters that they choose.

use anyhow::Result;
use fleet_core::keys::{CONTROLLERS, INTEGRATIONS_KEY, SYSTEM_NAMESPACE, annotation::JOINED_FROM};
use fleet_registry::{Registry, join_failures::JoinFailures};
use fleet_tools::Cluster;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;

use super::report::Report;
use crate::install::permissions::Permission;

const CHECK: &str = "autojoin";

pub async fn all(hub: &Registry, objects: &[Cluster], report: &mut Report) -> Result<()> {
    let integrations = &hub.settings.integrations;
    if integrations.auto_join.is_empty() {
        return Ok(());
    }
    if let Err(shared) = integrations.require_separate_auto_joins() {
        report.find(CHECK, INTEGRATIONS_KEY, shared);
    }
    for entry in &integrations.auto_join {
        let Some(wanted) = &entry.cluster_role else {
            continue;
        };
        let source = format!("capi/{}/", entry.namespace);
        for member in objects {
            if (member.annotation(JOINED_FROM)).is_some_and(|it| it.starts_with(&source))
                && let Some(role) = member.role().filter(|role| role != wanted)
            {
                let name = member.name();
                report.find(CHECK, name, format_args!("its token has the role {role}, and its entry now says {wanted}; run `kubectl fleet detach {name}`, and it joins again with that"));
            }
        }
    }

    let leases = Api::<Lease>::namespaced(hub.client.clone(), SYSTEM_NAMESPACE);
    let permission = Permission::to("get", "leases.coordination.k8s.io").within(SYSTEM_NAMESPACE);
    let lease = report.if_permitted(CHECK, permission, leases.get_opt(CONTROLLERS).await)?;
    let failures = lease.flatten().as_ref().map(JoinFailures::of);
    for (cluster, reason) in failures.unwrap_or_default().0 {
        report.find(CHECK, cluster, format_args!("this Cluster cannot join ({reason}); `kubectl describe cluster` in its namespace shows the cause"));
    }
    Ok(())
}
