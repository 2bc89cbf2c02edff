//! Certificates that need no other software.
//!
//! The replicas share a CA through a Secret, and each issues its own leaf in memory. No replica
//! leads: every write is conditional on what was read, and whoever loses a race reads again.
//! Trust comes first: a leaf is served only once its CA has been in `caBundle` for a moment.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fleet_client::query::{Form, Query};
use fleet_client::watch::{FailureLog, RETRY, Watcher};
use fleet_core::keys::{SYSTEM_NAMESPACE, WEBHOOK};
use futures::stream::{StreamExt, select_all};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, timeout};

use super::authority::Authority;
use super::configurations::Configuration;
use super::serving::Serving;
use crate::util::describe;

const SECRET: &str = "fleet-webhook-tls";
/// Time for every API server to see a new `caBundle`.
const PROPAGATION_DELAY: Duration = Duration::from_secs(3);
/// Renewal goes by the wall clock, read this often, so that a suspended host catches up.
const RECHECK: Duration = Duration::from_secs(60);
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Managed {
    client: Client,
    lifetime: Duration,
    serving: Arc<Serving>,
    /// What the leaf being served was issued for, and by which CA.
    leaf: Option<(BTreeSet<String>, String)>,
    /// The newest CA, and since when it has been seen in every `caBundle`.
    published: Option<(String, Instant)>,
}

impl Managed {
    pub fn new(client: Client, lifetime: Duration, serving: Arc<Serving>) -> Self {
        Self {
            client,
            lifetime,
            serving,
            leaf: None,
            published: None,
        }
    }

    pub async fn run(mut self) {
        let secret = Query::new(
            format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/secrets"),
            Form::Metadata,
        )
        .named(SECRET);
        let watcher = Watcher::new(self.client.clone());
        let queries = Configuration::queries().into_iter().chain([secret]);
        let mut changes = select_all(queries.map(|query| watcher.changes(query))).ready_chunks(64);
        let (mut log, mut backoff) = (FailureLog::new("certificate renewal"), RETRY);
        loop {
            let outcome = timeout(RECONCILE_TIMEOUT, self.reconcile()).await;
            match outcome.unwrap_or_else(|_| Err(anyhow!("the API server did not answer"))) {
                Ok(pause) => {
                    log.clear();
                    backoff.reset();
                    let _ = timeout(pause, changes.next()).await;
                }
                Err(error) => {
                    log.report(error);
                    backoff.wait().await;
                }
            }
        }
    }

    /// Brings the CA, the bundles and the leaf up to date, and returns how soon to check again.
    async fn reconcile(&mut self) -> Result<Duration> {
        // Read before the Secret, so that a replica with an outdated CA has an outdated resource
        // version too, and cannot publish over a newer bundle.
        let configurations = Configuration::read_all(&self.client).await?;
        let authority = self.shared_authority(&configurations).await?;

        let bundle = authority.bundle();
        for configuration in &configurations {
            if configuration.bundles().any(|published| published != bundle) {
                configuration.publish(&self.client, &bundle).await?;
            }
        }
        if let Some(wait) = self.propagation_wait(&authority) {
            return Ok(wait);
        }

        let mut hosts: BTreeSet<_> = configurations
            .iter()
            .flat_map(Configuration::hosts)
            .collect();
        hosts.insert(format!("{WEBHOOK}.{SYSTEM_NAMESPACE}.svc"));
        self.renew_leaf(&authority, hosts)?;
        Ok(RECHECK.min(self.lifetime / 10))
    }

    async fn shared_authority(&self, configurations: &[Configuration]) -> Result<Authority> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), SYSTEM_NAMESPACE);
        let cannot = |verb| format!("cannot {verb} Secret {SYSTEM_NAMESPACE}/{SECRET}");
        let found = secrets
            .get_opt(SECRET)
            .await
            .map_err(describe)
            .with_context(|| cannot("read"))?;
        let stored = found
            .as_ref()
            .and_then(|secret| Authority::from_data(secret.data.as_ref()?));

        let published = configurations
            .iter()
            .flat_map(Configuration::bundles)
            .max_by_key(|bundle| bundle.len());
        let lifetime = self.lifetime.try_into()?;
        let wanted = Authority::renewed(
            stored.clone(),
            published.unwrap_or_default(),
            lifetime,
            Timestamp::now(),
        )?;
        if stored.as_ref() == Some(&wanted) {
            return Ok(wanted);
        }

        let exists = found.is_some();
        let mut secret = Secret {
            data: Some(wanted.to_data()),
            ..found.unwrap_or_default()
        };
        secret.metadata.name = Some(SECRET.into());
        let params = PostParams {
            field_manager: Some(WEBHOOK.into()),
            ..PostParams::default()
        };
        let written = if exists {
            secrets.replace(SECRET, &params, &secret).await
        } else {
            secrets.create(&params, &secret).await
        };
        written.map_err(describe).with_context(|| cannot("write"))?;
        tracing::info!(secret = SECRET, "stored the CA");
        Ok(wanted)
    }

    /// How much longer to wait before serving under a CA that has just replaced another.
    fn propagation_wait(&mut self, authority: &Authority) -> Option<Duration> {
        self.published
            .take_if(|(certificate, _)| certificate != authority.certificate());
        let (_, since) = self
            .published
            .get_or_insert_with(|| (authority.certificate().into(), Instant::now()));
        PROPAGATION_DELAY
            .min(self.lifetime / 8)
            .checked_sub(since.elapsed())
            .filter(|_| authority.overlaps())
    }

    fn renew_leaf(&mut self, authority: &Authority, hosts: BTreeSet<String>) -> Result<()> {
        let (now, lifetime) = (Timestamp::now(), SignedDuration::try_from(self.lifetime)?);
        let is_fresh = self
            .serving
            .expires()
            .is_some_and(|expires| expires.duration_since(now) > lifetime * 2 / 3);
        let wanted = (hosts, authority.certificate().to_owned());
        if !is_fresh || self.leaf.as_ref() != Some(&wanted) {
            self.serving.replace(
                authority
                    .issue(&wanted.0, lifetime, now)
                    .context("cannot issue a certificate")?,
            );
            self.leaf = Some(wanted);
        }
        Ok(())
    }
}
