//! Checks of the hub itself: its policy, its webhook and its GitopsClusters.

use anyhow::{Context, Result};
use fleet_core::{keys, policy::Mode, resources};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, ResourceExt, api::ListParams, core::DynamicObject};

use super::Finding;
use crate::{
    condition,
    hub::{Enforcement, Hub, visible},
};

pub fn settings(hub: &Hub<'_>) -> Vec<Finding> {
    let broken = hub
        .broken_policy
        .as_ref()
        .map(|broken| Finding::new("policy", keys::POLICY, broken));
    let elsewhere = hub
        .gateway
        .as_ref()
        .and_then(|gateway| gateway.namespace.as_ref())
        .filter(|&theirs| *theirs != hub.namespace);
    let elsewhere = elsewhere.map(|theirs| {
        Finding::new("gateway", &hub.namespace, format_args!("the cluster gateway reads {theirs}, so KubeVela sees none of these clusters; use that namespace"))
    });
    broken.into_iter().chain(elsewhere).collect()
}

/// Judges by what the hub does with a forbidden write, not by what is installed.
pub async fn webhook(hub: &Hub<'_>) -> Result<Option<Finding>> {
    let mutating = visible(
        Api::<MutatingWebhookConfiguration>::all(hub.client.clone())
            .get_metadata(keys::WEBHOOK)
            .await,
    )?;
    let message = match (mutating, hub.try_forbidden_write().await?) {
        (Some(_), Enforcement::Refused) if hub.broken_policy.is_some() || hub.webhook_enforces().await? => return Ok(None),
        (Some(_), Enforcement::Refused) => "it fails open, so its outage would let anything through; run `kubectl fleet install` again".to_owned(),
        (None, Enforcement::Refused) => "its mutating configuration is missing; run `kubectl fleet install` again".to_owned(),
        (None, _) => "it is not installed, so kubectl can break or delete any cluster; run `kubectl fleet install`".to_owned(),
        (_, Enforcement::Allowed) if hub.policy.mode == Mode::Warn => "the policy's mode is warn, so nothing is refused; set it to enforce".to_owned(),
        (_, Enforcement::Allowed) => format!("it lets a forbidden write into {}; run `kubectl fleet install` again", hub.namespace),
        (_, Enforcement::Unclear(answer)) => format!("a test write was not judged: {answer}"),
    };
    Ok(Some(Finding::new("webhook", keys::WEBHOOK, message)))
}

pub async fn gitops_clusters(hub: &Hub<'_>) -> Result<Vec<Finding>> {
    let resource = resources::named(
        "gitops.weave.works",
        "v1alpha1",
        "GitopsCluster",
        "gitopsclusters",
    );
    let clusters = visible(
        Api::<DynamicObject>::all_with(hub.client.clone(), &resource)
            .list(&ListParams::default())
            .await,
    );
    let mut findings = Vec::new();
    for cluster in clusters
        .context("cannot list GitopsClusters")?
        .into_iter()
        .flatten()
    {
        let subject = format!(
            "{}/{}",
            cluster.namespace().unwrap_or_default(),
            cluster.name_any()
        );
        let not_ready = condition::require(&cluster.data, "Ready")
            .err()
            .map(|why| format!("the GitopsCluster is not Ready: {why}"));
        let connectivity = resources::condition(&cluster.data, "ClusterConnectivity")
            .filter(|state| state["status"] != "True");
        let unreachable = connectivity.map(|state| {
            format!(
                "the GitopsCluster is not reachable: {}",
                condition::describe(state)
            )
        });
        findings.extend(
            not_ready
                .into_iter()
                .chain(unreachable)
                .map(|message| Finding::new("gitops", &subject, message)),
        );
    }
    Ok(findings)
}
