//! `publish` and `unpublish` beside each other. One runs whole between two writes of the other.
//!
//! A hub has one `integrations.yaml`, so these schedules have a hub to themselves and take turns.

use anyhow::{Result, ensure};
use fleet_tests::{ControlPlane, Kind, Proxy, kinds};
use fleet_tools::{Tool, integrations::Integrations};

use crate::explore::hash;

const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");

/// Whether the command is to leave an entry for its namespace, and that namespace.
type Command = (bool, &'static str);

fn words((publishes, namespace): Command) -> String {
    match publishes {
        true => format!("publish flux {namespace} --all --cluster-role view -y --no-wait"),
        false => format!("unpublish flux {namespace} --no-wait"),
    }
}

async fn has_entry(hub: &ControlPlane, namespace: &str) -> Result<bool> {
    let policy = hub
        .get(kinds::CONFIG_MAP, "kubectl-fleet-system/fleet-policy")
        .await?;
    let file = Integrations::parse(
        policy["data"]["integrations.yaml"]
            .as_str()
            .unwrap_or_default(),
    )?;
    Ok(file.publishing(Tool::Flux, namespace).is_some())
}

/// Whether the namespace has the controllers' role, and the hook that guards its copies.
async fn is_installed(hub: &ControlPlane, namespace: &str) -> Result<bool> {
    let hooks = hub.get(kinds::VALIDATING, "fleet-webhook").await?["webhooks"].to_string();
    Ok(hub
        .find(ROLE, &format!("{namespace}/fleet-controllers-flux"))
        .await?
        .is_some()
        && hooks.contains(namespace))
}

#[tokio::test]
async fn no_entry_is_lost_and_a_command_that_exits_0_has_had_its_way() -> Result<()> {
    let hub = ControlPlane::start("entries").await?;
    for namespace in ["team-a", "team-b", "team-c"] {
        hub.ensure_namespace(namespace).await?;
    }
    hub.install("").await?;
    hub.fleet(words((true, "team-c"))).ok().await?;
    let proxy = Proxy::start(&hub)?;
    let is_exhaustive = crate::setting("FLEET_TEST_SCHEDULES").as_deref() == Some("all");
    for pair in [
        [(true, "team-a"), (true, "team-b")],
        [(true, "team-a"), (false, "team-b")],
        [(false, "team-a"), (true, "team-b")],
    ] {
        let first = if is_exhaustive {
            0
        } else {
            hash((crate::seed()?, pair)) as usize % 24
        };
        for gap in (first..).step_by(if is_exhaustive { 1 } else { 24 }) {
            for (publishes, namespace) in pair {
                if has_entry(&hub, namespace).await? == publishes {
                    hub.fleet(words((!publishes, namespace))).ok().await?;
                }
            }
            let (mut writes, mut count, mut inner) = (proxy.hold_writes(), 0, None);
            let outer = proxy.admin().fleet(words(pair[0])).spawn()?;
            let outer = loop {
                tokio::select! {
                    Some(write) = writes.recv() => {
                        if count == gap {
                            inner = Some(hub.fleet(words(pair[1])).run().await?.code);
                        }
                        count += 1;
                        write.release().await;
                    }
                    status = outer.wait() => break status?.code(),
                }
            };
            let Some(inner) = inner else { break };
            let schedule =
                format!("{pair:?} at write {gap}, which ended with {outer:?} and {inner:?}");
            for ((publishes, namespace), code) in pair
                .into_iter()
                .zip([outer, inner])
                .chain([((true, "team-c"), Some(0))])
            {
                ensure!(matches!(code, Some(0 | 1)), "{schedule}");
                let has_entry = has_entry(&hub, namespace).await?;
                ensure!(
                    code != Some(0) || has_entry == publishes,
                    "{namespace} lost its edit in {schedule}"
                );
                ensure!(
                    code != Some(0) || !has_entry || is_installed(&hub, namespace).await?,
                    "{namespace} is not installed after {schedule}"
                );
            }
        }
    }
    Ok(())
}
