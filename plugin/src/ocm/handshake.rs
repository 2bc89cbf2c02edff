//! Getting the agent its certificate.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use fleet_core::{certificate, text::first_few};
use fleet_registry::{DryRun, api, deadline::Wait};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};

use super::{
    agent::Agent,
    csr::{Expected, SIGNER, requests_for},
    diagnosis::describe_condition,
    eks,
};

/// An agent that sees this many CSRs for its cluster makes no more.
const AGENT_LIMIT: usize = 10;
/// A controller manager that signs does so well within this time.
const TIME_TO_SIGN: Duration = Duration::from_secs(10);

pub struct Handshake<'a> {
    pub hub: &'a Client,
    pub agent: &'a Agent,
    pub expected: Expected<'a>,
    pub unsigned_since: OnceLock<Instant>,
}

/// Finds out before the member is touched.
pub async fn require_permission_to_approve(hub: &Client) -> Result<()> {
    let group = "certificates.k8s.io";
    for attributes in [
        json!({"group": group, "verb": "update", "resource": "certificatesigningrequests", "subresource": "approval"}),
        json!({"group": group, "verb": "approve", "resource": "signers", "name": SIGNER}),
    ] {
        // The API server also takes a right over every signer of the domain.
        let mut for_domain = attributes.clone();
        for_domain["name"] = json!("kubernetes.io/*");
        ensure!(
            may(hub, attributes).await? || may(hub, for_domain).await?,
            "you may not approve the agent's CSR; ask for `update` on certificatesigningrequests/approval and `approve` on the signer {SIGNER}"
        );
    }
    Ok(())
}

async fn may(hub: &Client, attributes: Value) -> Result<bool> {
    Ok(api::may(hub, from_value(attributes)?).await?)
}

impl Handshake<'_> {
    /// Done once the agent has asked for a certificate.
    pub async fn asked(&self) -> Result<Wait<()>> {
        let all = requests_for(self.hub, self.expected.cluster).await?;
        let mut passed_over = Vec::new();
        for request in &all {
            match self.expected.check(request) {
                Ok(()) => return Ok(Wait::Done(())),
                Err(why) => passed_over.push(format!("{} ({why})", request.name_any())),
            }
        }
        let mut reasons = vec!["the agent has sent no CSR".to_owned()];
        reasons.extend(self.agent.diagnose().await?);
        if !passed_over.is_empty() {
            reasons.push(format!("passed over {}", first_few(&passed_over, 3)));
        }
        if all.len() >= AGENT_LIMIT {
            reasons.push(format!(
                "it sends none while {AGENT_LIMIT} have its label, so delete the old ones"
            ));
        }
        Ok(Wait::Because(reasons.join("; ")))
    }

    /// Approves this join's requests, and is done once the agent has stored the certificate of
    /// one. There are several if the agent restarted, and their times do not say which is live.
    pub async fn certified(&self) -> Result<Wait<()>> {
        let mut ours = requests_for(self.hub, self.expected.cluster).await?;
        ours.retain(|request| self.expected.check(request).is_ok());
        let stored = self.agent.certificate().await?;
        let stored = stored.and_then(|pem| certificate::from_pem(&pem));
        let is_stored = |request: &CertificateSigningRequest| {
            stored.is_some() && issued(request).and_then(certificate::from_pem) == stored
        };
        if ours.iter().any(is_stored) {
            return Ok(Wait::Done(()));
        }
        let Some(newest) = ours.last() else {
            return Ok(Wait::Because("the agent's CSR was deleted".to_owned()));
        };
        let name = newest.name_any();
        if let Some(refusal) = verdict(newest, &["Denied", "Failed"]) {
            bail!("the CSR {name} has {refusal}; find out why, then run this again");
        }
        for request in &ours {
            if verdict(request, &["Approved", "Denied", "Failed"]).is_none() {
                self.approve(request).await?;
            }
        }
        if issued(newest).is_none() {
            if eks::has_built(self.hub).await {
                let why = format!(
                    "the CSR {name} is approved but not signed: {}",
                    eks::SIGNS_NOTHING
                );
                ensure!(
                    self.unsigned_since.get_or_init(Instant::now).elapsed() < TIME_TO_SIGN,
                    why
                );
                return Ok(Wait::Because(why));
            }
            return Ok(Wait::Because(format!(
                "the CSR {name} is approved but not signed; check that the hub's controller manager signs for {SIGNER}"
            )));
        }
        let mut reasons = vec![format!(
            "the agent has not stored the certificate of the CSR {name}"
        )];
        reasons.extend(self.agent.diagnose().await?);
        Ok(Wait::Because(reasons.join("; ")))
    }

    /// The resource version makes sure that what is approved is what was checked.
    async fn approve(&self, request: &CertificateSigningRequest) -> Result<()> {
        let mut approved = request.clone();
        let conditions = &mut approved.status.get_or_insert_default().conditions;
        conditions.get_or_insert_default().push(from_value(json!({
            "type": "Approved",
            "status": "True",
            "reason": "FleetJoin",
            "message": "kubectl fleet join made the identity that asked for it",
        }))?);
        let name = request.name_any();
        Api::<CertificateSigningRequest>::all(self.hub.clone())
            .replace_subresource("approval", &name, &DryRun::Off.post(), &approved)
            .await
            .with_context(|| format!("cannot approve the CSR {name}"))?;
        Ok(())
    }
}

fn issued(request: &CertificateSigningRequest) -> Option<&[u8]> {
    Some(&request.status.as_ref()?.certificate.as_ref()?.0)
}

/// The first of these conditions that the request has, described.
fn verdict(request: &CertificateSigningRequest, kinds: &[&str]) -> Option<String> {
    let conditions = request.status.as_ref()?.conditions.as_ref()?;
    let find = |kind: &&str| conditions.iter().find(|found| found.type_ == *kind);
    let found = kinds.iter().find_map(find)?.clone();
    Some(describe_condition(
        found.type_,
        found.status,
        found.reason,
        found.message,
    ))
}
