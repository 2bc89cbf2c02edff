//! The `rotate` controller: replaces each minted token when it is old. A minted token is a
//! ServiceAccount token that kubectl-fleet itself has created on the member.
//!
//! Each cluster has a long-lived Tokio task, whose loop is in `scheduler`. When a token is due,
//! `rotator` replaces it by calling `fleet_registry::rotate`, as `kubectl fleet rotate` does.

mod metrics;
mod rotator;
mod scheduler;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use fleet_client::watch::Store;
use fleet_registry::TokenIndex;
use fleet_registry::rotate::TokenInfo;
use fleet_registry::watch::{self, SecretEvent};
use futures::future::BoxFuture;
use futures::stream::StreamExt;
use prometheus_client::registry::Registry as MetricsRegistry;

use crate::hub::Hub;
use crate::runtime::{Context, Controller, Workers, positive_duration};
use metrics::Metrics;
use rotator::Rotator;
use scheduler::Scheduler;

#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The rotate controller")]
pub struct Settings {
    /// The age at which a minted token is replaced
    #[arg(long, env = "FLEET_ROTATE_AFTER", value_name = "DURATION")]
    #[arg(default_value = "30d", value_parser = parse_age)]
    rotate_after: Duration,

    /// The least time between the starts of two rotations
    #[arg(long, env = "FLEET_ROTATE_SPACING", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = positive_duration)]
    rotate_spacing: Duration,
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let ages = Duration::from_secs(1)..=Duration::from_hours(3650 * 24);
    let age = humantime::parse_duration(text)
        .ok()
        .filter(|age| ages.contains(age));
    age.ok_or_else(|| "write a duration from 1s to 3650d, such as 90d".to_owned())
}

pub struct RotateController {
    settings: Settings,
    context: Context,
    metrics: Metrics,
}

impl RotateController {
    pub fn new(settings: Settings, context: Context, metrics: &mut MetricsRegistry) -> Self {
        Self {
            settings,
            context,
            metrics: Metrics::register(metrics),
        }
    }

    /// Watches the clusters, and keeps a task running for each one that has a minted token.
    async fn supervise_tasks(&self, hub: Arc<Hub>) -> anyhow::Result<()> {
        // The policy says which namespace to watch.
        let mut events = watch::secrets(&hub.policy, |secret| TokenInfo::of(&secret));
        // This index shows which cluster Secrets and copies hold each token. A rotation revokes an
        // earlier token only when none of them holds it.
        let token_index = Arc::<TokenIndex>::default();
        let mut index_watch = pin!(token_index.follow(&hub.policy));
        let rotator = Rotator {
            hub: Arc::clone(&hub),
            token_index: Arc::clone(&token_index),
            rotate_after: self.settings.rotate_after,
            finished_rotations: self.metrics.rotations.clone(),
        };
        let scheduler = Arc::new(Scheduler::new(self.settings, rotator, self.metrics.clone()));
        // A cluster without a minted token has `None` here.
        let mut token_infos = Store::<Option<TokenInfo>>::default();
        let mut workers = Workers::new();
        loop {
            let event = tokio::select! {
                event = events.next() => event.context("the registry's watch ended")?,
                () = &mut index_watch => bail!("the watch of the token index ended"),
                crash = workers.crash() => return Err(crash),
            };
            let changed_clusters = match event {
                // Forget the old namespace's clusters. The watch will list those of the new one.
                SecretEvent::NamespaceChangedTo(_) => token_infos.reset_to(Store::default()),
                SecretEvent::Changed(change) => token_infos.apply(change),
            };
            for name in changed_clusters {
                let token_info = token_infos.get(&name).cloned().flatten();
                // `Some` starts the cluster's task or updates it, and `None` ends it.
                workers.set(&name, token_info, |updates| {
                    Arc::clone(&scheduler).run_task(name.clone(), updates)
                });
            }
        }
    }
}

impl Controller for RotateController {
    fn run(&self) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(Hub::run(&self.context, |hub| self.supervise_tasks(hub)))
    }
}
