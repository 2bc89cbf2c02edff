//! The `rotate` controller: replaces each minted token when it is old.
//!
//! The controller only decides when. The steps of a rotation are in `fleet_registry::rotate`, which
//! `kubectl fleet rotate` uses too.

mod rotator;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use fleet_client::watch::Store;
use fleet_registry::Holdings;
use fleet_registry::rotate::TokenInfo;
use fleet_registry::watch::{self, SecretEvent};
use futures::future::BoxFuture;
use futures::stream::StreamExt;
use prometheus_client::registry::Registry as MetricsRegistry;

use crate::hub::Hub;
use crate::runtime::{Context, Controller, Workers, positive_duration};
use rotator::{Metrics, Rotator};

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
        // An index of which Secrets hold which token. A rotation consults it before revoking a token.
        let holdings = Arc::<Holdings>::default();
        let mut holdings_watch = pin!(holdings.follow(&hub.policy));
        let rotator = Rotator::new(
            self.settings,
            Arc::clone(&hub),
            Arc::clone(&holdings),
            self.metrics.clone(),
        );
        let rotator = Arc::new(rotator);
        let (mut tokens, mut workers) = (Store::default(), Workers::new());
        loop {
            let event = tokio::select! {
                event = events.next() => event.context("the registry's watch ended")?,
                () = &mut holdings_watch => bail!("the watch of the holdings index ended"),
                crash = workers.crash() => return Err(crash),
            };
            // A new namespace starts empty, until the watch has listed it.
            let changed_clusters = match event {
                SecretEvent::NamespaceChangedTo(_) => tokens.replace(Store::default()),
                SecretEvent::Changed(event) => tokens.apply(event),
            };
            for name in changed_clusters {
                let token = tokens.get(&name).cloned().flatten();
                workers.set(&name, token, |token_updates| {
                    Arc::clone(&rotator).rotate_repeatedly(name.clone(), token_updates)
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
