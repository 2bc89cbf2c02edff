//! Whether a Deployment runs what it says, and if not, why.

mod revision;
mod trouble;

use std::{cell::RefCell, collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use fleet_core::keys::{SYSTEM_NAMESPACE, WEBHOOK};
use fleet_registry::{
    api::optional,
    deadline::{Deadline, Wait},
};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{Node, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::Instant;

pub use self::trouble::Trouble;
use crate::ui;

pub const STOPPED: &str = "it is scaled to 0; raise that with `kubectl scale`";
/// Time for the kubelet to try a failed Pod once more.
const SECOND_CHANCE: Duration = Duration::from_secs(15);

pub enum Rollout {
    Complete,
    /// Complete, but this replaced Pod may still answer.
    Draining(String),
    Incomplete(Trouble),
    /// It is scaled to zero.
    Stopped,
    /// There is no such Deployment.
    Absent,
    /// The hub has neither nodes nor a Deployment controller, so whatever serves is no Pod.
    Unattended,
}

impl Rollout {
    pub async fn of(client: &Client, name: &str) -> kube::Result<Self> {
        let deployments = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let Some(deployment) = deployments.get_opt(name).await? else {
            return Ok(Self::Absent);
        };
        if deployment.spec.as_ref().and_then(|spec| spec.replicas) == Some(0) {
            return Ok(Self::Stopped);
        }
        let api = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let own = ListParams::default().labels(&format!("app.kubernetes.io/name={name}"));
        let pods = optional(api.list(&own).await)?.map_or_else(Vec::new, |list| list.items);
        let status = deployment.status.as_ref();
        let is_observed = status.is_some_and(|status| status.observed_generation.is_some());
        if !is_observed && pods.is_empty() && has_no_nodes(client).await? {
            return Ok(Self::Unattended);
        }
        let sets = Api::<ReplicaSet>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let sets = optional(sets.list(&own).await)?.map_or_else(Vec::new, |list| list.items);
        let (current, outdated) = revision::split(&deployment, &sets, &pods);
        // The counts are a controller's report and may lag, so the Pods themselves must agree.
        let shortfall = shortfall(&deployment).or_else(|| {
            Some(format!(
                "Pod {} is out of date",
                outdated.first()?.name_any()
            ))
        });
        let trouble = Trouble::find(&api, &deployment, &current).await;
        let trouble = trouble.filter(|it| shortfall.is_some() || it.failing.is_some());
        let slow = shortfall.map(|reason| Trouble {
            failing: None,
            reason,
        });
        if let Some(trouble) = trouble.or(slow) {
            return Ok(Self::Incomplete(trouble));
        }
        // Past its grace period, a Pod is left over on a node that is gone.
        let is_draining = |pod: &&Pod| {
            let end = pod.metadata.deletion_timestamp.as_ref();
            end.is_some_and(|end| end.0 > Timestamp::now())
        };
        let draining = pods.iter().find(is_draining);
        Ok(draining.map_or(Self::Complete, |pod| Self::Draining(pod.name_any())))
    }
}

async fn has_no_nodes(client: &Client) -> kube::Result<bool> {
    let (nodes, one) = (
        Api::<Node>::all(client.clone()),
        ListParams::default().limit(1),
    );
    let listed = optional(nodes.list_metadata(&one).await)?;
    Ok(listed.is_some_and(|nodes| nodes.items.is_empty()))
}

/// What is missing, by the counts that `kubectl rollout status` goes by.
fn shortfall(deployment: &Deployment) -> Option<String> {
    let status = deployment.status.clone().unwrap_or_default();
    let wanted = (deployment.spec.as_ref().and_then(|spec| spec.replicas)).unwrap_or(1);
    let [all, updated, available] = [
        status.replicas,
        status.updated_replicas,
        status.available_replicas,
    ]
    .map(Option::unwrap_or_default);
    Some(
        if status.observed_generation < deployment.metadata.generation {
            "the Deployment controller has not seen it yet".to_owned()
        } else if updated < wanted {
            format!("{updated} of {wanted} Pods are up to date")
        } else if all > updated {
            format!("{} of its Pods are out of date", all - updated)
        } else if available < wanted {
            format!("{available} of {wanted} Pods are available")
        } else {
            return None;
        },
    )
}

/// Waits until only up-to-date Pods serve. If the Deployment `has_changed`, a Pod that keeps
/// failing ends the wait early. Otherwise its cause may have been mended since the kubelet last tried.
pub async fn wait(
    client: &Client,
    name: &str,
    has_changed: bool,
    deadline: Deadline,
) -> Result<()> {
    let first_failures = RefCell::new(HashMap::new());
    let check = || async {
        let Trouble { failing, reason } = match Rollout::of(client, name).await? {
            Rollout::Complete | Rollout::Unattended => return Ok(Wait::Done(())),
            Rollout::Stopped if name == WEBHOOK => bail!(STOPPED),
            // Stopping the controllers is the operator's choice.
            Rollout::Stopped => {
                ui::warn(format_args!("deployment/{name}: {STOPPED}"));
                return Ok(Wait::Done(()));
            }
            Rollout::Absent => bail!("it has been deleted"),
            Rollout::Draining(pod) => return Ok(Wait::Because(format!("Pod {pod} is draining"))),
            Rollout::Incomplete(trouble) => trouble,
        };
        if let Some(failing) = failing {
            let mut first_failures = first_failures.borrow_mut();
            let since = first_failures.entry(failing).or_insert_with(|| {
                ui::warn(&reason);
                Instant::now()
            });
            if has_changed && since.elapsed() > SECOND_CHANCE {
                bail!(reason);
            }
        }
        Ok(Wait::Because(reason))
    };
    (deadline.wait_for(check).await).with_context(|| format!("deployment/{name} did not roll out"))
}
