//! The hub's policy and integrations, followed live. A broken edit or a deletion is reported, and
//! the last good one stays, for each of the two by itself.
//!
//! The watch only says when to read. Every read is consistent and they go one at a time, so the
//! policy in force never moves back, even if the watch lags.

use std::future::ready;
use std::sync::Arc;

use fleet_client::query::{ApiError, Form, Query};
use fleet_client::watch::{FailureLog, RETRY, Watcher};
use fleet_core::keys::{POLICY, SYSTEM_NAMESPACE};
use fleet_core::policy::{BrokenPolicy, Policy};
use fleet_tools::integrations::{BrokenIntegrations, Integrations};
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::sync::{Mutex, watch};
use tokio::time::{Duration, timeout};

const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// Why [`Follower::reload`] has no policy to give.
#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Unreadable(#[from] ApiError),
    /// The stored policy is broken, and no good one was read before it.
    #[error(transparent)]
    NeverGood(BrokenPolicy),
}

#[derive(Default)]
struct State {
    /// The last good policy, or the defaults.
    policy: Arc<Policy>,
    was_ever_good: bool,
    broken: Option<BrokenPolicy>,
}

impl State {
    fn is_valid(&self) -> bool {
        self.was_ever_good && self.broken.is_none()
    }

    /// Takes in what was read, and says whether that is news.
    fn update(&mut self, read: Result<Policy, BrokenPolicy>) -> bool {
        match read {
            Ok(policy) if self.is_valid() && policy == *self.policy => false,
            Ok(policy) => {
                tracing::info!(mode = ?policy.mode, usage_rules = policy.usage_rules.len(), "loaded the policy");
                *self = Self {
                    policy: Arc::new(policy),
                    was_ever_good: true,
                    broken: None,
                };
                true
            }
            Err(broken) if self.broken.as_ref() == Some(&broken) => false,
            Err(broken) => {
                tracing::error!(error = %broken, has_last_good = self.was_ever_good, "ignoring the policy");
                self.broken = Some(broken);
                true
            }
        }
    }
}

#[derive(Default)]
struct IntegrationsState {
    last_good: Option<Arc<Integrations>>,
    broken: Option<BrokenIntegrations>,
}

impl IntegrationsState {
    /// Takes in what was read, and says whether the good one has changed.
    fn update(&mut self, read: Result<Integrations, BrokenIntegrations>) -> bool {
        let was_broken = std::mem::replace(&mut self.broken, read.as_ref().err().cloned());
        match read {
            Ok(read) if self.last_good.as_deref() != Some(&read) => {
                self.last_good = Some(Arc::new(read));
                return true;
            }
            Err(broken) if was_broken != self.broken => {
                tracing::error!(error = %broken, has_last_good = self.last_good.is_some(), "ignoring the integrations");
            }
            _ => {}
        }
        false
    }
}

type OnBroken = dyn Fn(&ConfigMap, &BrokenPolicy) + Send + Sync;

/// Needs the permissions to list and watch the policy's ConfigMap.
pub struct Follower {
    watcher: Watcher,
    state: watch::Sender<State>,
    integrations: watch::Sender<IntegrationsState>,
    reading: Mutex<()>,
    on_broken: Box<OnBroken>,
}

impl Follower {
    /// It reads nothing until [`Self::run`] or [`Self::reload`] is called.
    pub fn new(watcher: Watcher) -> Self {
        Self {
            watcher,
            state: watch::Sender::default(),
            integrations: watch::Sender::default(),
            reading: Mutex::default(),
            on_broken: Box::new(|_, _| ()),
        }
    }

    /// Calls `report` once for each broken edit. Those are logged in any case.
    pub fn on_broken(
        self,
        report: impl Fn(&ConfigMap, &BrokenPolicy) + Send + Sync + 'static,
    ) -> Self {
        Self {
            on_broken: Box::new(report),
            ..self
        }
    }

    /// Follows the policy until the future is dropped.
    pub async fn run(&self) {
        let mut changes = self.watcher.changes(query(Form::Metadata));
        let (mut log, mut retry) = (FailureLog::new("policy reload"), RETRY);
        while changes.next().await.is_some() {
            while let Err(error) = self.read().await {
                log.report(error);
                retry.wait().await;
            }
            log.clear();
        }
    }

    /// The last good policy, or the defaults.
    pub fn current(&self) -> Arc<Policy> {
        Arc::clone(&self.state.borrow().policy)
    }

    /// The policy in force, with every edit that the hub acknowledged before this call.
    pub async fn reload(&self) -> Result<Arc<Policy>, ReloadError> {
        self.read().await?;
        let state = self.state.borrow();
        match &state.broken {
            Some(broken) if !state.was_ever_good => Err(ReloadError::NeverGood(broken.clone())),
            _ => Ok(Arc::clone(&state.policy)),
        }
    }

    /// The last good policy as soon as there is one, and again after each change.
    pub fn updates(&self) -> BoxStream<'static, Arc<Policy>> {
        good_values(&self.state, |state| {
            state.was_ever_good.then(|| Arc::clone(&state.policy))
        })
    }

    /// The last good integrations, as of the last read. Before the first read there are none.
    pub fn integrations(&self) -> Result<Arc<Integrations>, BrokenIntegrations> {
        let state = self.integrations.borrow();
        match (&state.last_good, &state.broken) {
            (None, Some(broken)) => Err(broken.clone()),
            (last_good, _) => Ok(last_good.clone().unwrap_or_default()),
        }
    }

    /// The last good integrations as soon as there are any, and again after each change.
    pub fn integration_updates(&self) -> BoxStream<'static, Arc<Integrations>> {
        good_values(&self.integrations, |state| state.last_good.clone())
    }

    pub fn has_been_read(&self) -> bool {
        let state = self.state.borrow();
        state.was_ever_good || state.broken.is_some()
    }

    /// Whether the stored policy and integrations are the ones in force.
    pub fn is_valid(&self) -> bool {
        self.state.borrow().is_valid() && self.integrations.borrow().broken.is_none()
    }

    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    async fn read(&self) -> Result<(), ApiError> {
        let _reading = self.reading.lock().await;
        let (query, mut found) = (query(Form::Whole), None);
        let listed = query.list(self.watcher.client(), |object| {
            found = Some(object.decode())
        });
        let late = |_| ApiError::Failed("the API server did not answer".into());
        timeout(READ_TIMEOUT, listed).await.map_err(late)??;
        let undecodable = || ApiError::Failed(format!("cannot decode ConfigMap {POLICY}"));
        let config_map = found
            .map(|found| found.ok_or_else(undecodable))
            .transpose()?;

        if let Some(read) = config_map.as_ref().map(Integrations::from_config_map) {
            self.integrations
                .send_if_modified(|state| state.update(read));
        }
        // The defaults are no stand-in for a deleted policy: they may name another registry.
        let stored = config_map.as_ref().ok_or_else(BrokenPolicy::missing);
        let policy = stored.and_then(Policy::from_config_map);
        let broken = policy.as_ref().err().cloned();
        let is_news = self.state.send_if_modified(|state| state.update(policy));
        if let Some(broken) = broken.filter(|_| is_news) {
            (self.on_broken)(&config_map.unwrap_or_else(name_only), &broken);
        }
        Ok(())
    }
}

/// What `good` finds in the state, now and after each change.
fn good_values<S: Send + Sync + 'static, T: Send + 'static>(
    state: &watch::Sender<S>,
    good: fn(&S) -> Option<T>,
) -> BoxStream<'static, T> {
    let mut state = state.subscribe();
    state.mark_changed();
    let states = stream::unfold(state, move |mut state| async move {
        state.changed().await.ok()?;
        let value = good(&state.borrow_and_update());
        Some((value, state))
    });
    states.filter_map(ready).boxed()
}

/// What an Event about the deleted ConfigMap refers to.
fn name_only() -> ConfigMap {
    let mut config_map = ConfigMap::default();
    config_map.metadata.namespace = Some(SYSTEM_NAMESPACE.into());
    config_map.metadata.name = Some(POLICY.into());
    config_map
}

fn query(form: Form) -> Query {
    Query::new(
        format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/configmaps"),
        form,
    )
    .named(POLICY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_edit_is_news_once_and_leaves_the_last_good_policy() {
        let mut state = State::default();
        assert!(state.update(Policy::parse("registryNamespace: fleet")));
        assert!(state.update(Policy::parse("mode: sometimes")));
        assert!(!state.update(Policy::parse("mode: sometimes")));
        assert!(!state.is_valid());
        assert_eq!(state.policy.namespace(), "fleet");

        assert!(state.update(Policy::parse("registryNamespace: fleet")));
        assert!(state.is_valid());
    }

    #[test]
    fn the_defaults_count_only_once_they_have_been_read() {
        let mut state = State::default();
        assert!(!state.is_valid());
        assert!(state.update(Ok(Policy::default())));
        assert!(!state.update(Ok(Policy::default())));
    }
}
