//! Why a Deployment's Pods are not ready, in the words of whatever stopped them.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ContainerStatus, Pod},
};
use kube::{Api, ResourceExt, api::LogParams};
use serde::Deserialize;

const LONGEST_QUOTE: usize = 600;

pub struct Trouble {
    /// The name of what has failed, as opposed to being slow.
    pub failing: Option<String>,
    pub reason: String,
}

impl Trouble {
    /// `pods` are those that the rollout is moving to. Older ones may fail for a reason that it mends.
    pub(super) async fn find(
        api: &Api<Pod>,
        deployment: &Deployment,
        pods: &[&Pod],
    ) -> Option<Self> {
        let mut slow = None;
        for pod in pods {
            match of_pod(api, pod).await {
                Some(trouble) if trouble.failing.is_some() => return Some(trouble),
                trouble => slow = slow.or(trouble),
            }
        }
        refusal_of_pods(deployment).or(slow)
    }
}

/// Pod Security, a quota or OpenShift's constraints keep a Pod from being made at all.
fn refusal_of_pods(deployment: &Deployment) -> Option<Trouble> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure = (conditions.iter())
        .find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?;
    Some(Trouble {
        failing: Some(deployment.name_any()),
        reason: quote([&failure.reason, &failure.message]),
    })
}

async fn of_pod(api: &Api<Pod>, pod: &Pod) -> Option<Trouble> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let trouble = |has_failed: bool, words: String| Trouble {
        failing: has_failed.then(|| name.clone()),
        reason: format!("Pod {name}: {words}"),
    };
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unscheduled) = conditions
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
    {
        let mut words = quote([&unscheduled.reason, &unscheduled.message]);
        if pod.spec.as_ref()?.host_network == Some(true) {
            words += " (on the host network each replica needs a node of its own: add one, or use `kubectl scale`)";
        }
        // A node may be on its way.
        return Some(trouble(false, words));
    }

    let mut containers = status.container_statuses.iter().flatten();
    let container = containers.find(|container| !container.ready)?;
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    let reason = waiting.and_then(|waiting| waiting.reason.clone());
    let ended_before = container
        .last_state
        .as_ref()
        .and_then(|last| last.terminated.as_ref());
    Some(
        match (state.terminated.as_ref().or(ended_before), waiting) {
            (Some(end), _) => {
                let code = Some(format!("exit code {}", end.exit_code));
                let logged = last_error(api, &name, container).await;
                let words = quote([&reason, &end.reason, &code, &end.message.clone().or(logged)]);
                trouble(true, words)
            }
            (None, Some(waiting)) => {
                let is_starting = matches!(
                    reason.as_deref(),
                    Some("ContainerCreating" | "PodInitializing")
                );
                trouble(!is_starting, quote([&reason, &waiting.message]))
            }
            (None, None) => {
                let logged = last_error(api, &name, container).await;
                trouble(false, quote([&Some("not ready".to_owned()), &logged]))
            }
        },
    )
}

/// `None` too if the user may not read logs.
async fn last_error(api: &Api<Pod>, pod: &str, container: &ContainerStatus) -> Option<String> {
    let is_running = container.state.as_ref()?.running.is_some();
    let params = LogParams {
        container: Some(container.name.clone()),
        previous: is_running && container.restart_count > 0,
        tail_lines: Some(20),
        ..LogParams::default()
    };
    error_in(&api.logs(pod, &params).await.ok()?)
}

/// From a log entry of ours, or from the plain text with which a bad flag is refused.
fn error_in(log: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Entry {
        error: String,
    }
    log.lines().rev().find_map(|line| {
        let entry = serde_json::from_str::<Entry>(line).ok();
        (entry.map(|entry| entry.error)).or_else(|| line.strip_prefix("error: ").map(Into::into))
    })
}

fn quote<const N: usize>(parts: [&Option<String>; N]) -> String {
    let parts: Vec<_> = (parts.into_iter().flatten().map(|part| part.trim())).collect();
    parts.join(": ").chars().take(LONGEST_QUOTE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_error_of_a_log_is_found_in_either_form() {
        let entries = "{\"error\":\"first\"}\n{\"error\":\"last\"}\n{\"message\":\"draining\"}\n";
        assert_eq!(error_in(entries).as_deref(), Some("last"));
        let usage = "error: invalid value 'x'\n\nFor more information, try '--help'.\n";
        assert_eq!(error_in(usage).as_deref(), Some("invalid value 'x'"));
        assert_eq!(error_in("{\"message\":\"starting\"}"), None);
    }
}
