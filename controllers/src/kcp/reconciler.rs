//! Reconciling a ClusterManager: clean up the workspace that it no longer names, then put the
//! webhooks into the one that it does.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context as _;
use fleet_client::explain;
use futures::stream::{self, BoxStream, StreamExt};
use kube::api::ApiResource;
use kube::{Api, ResourceExt};

use super::claims::Claims;
use super::events::ActionEvents;
use super::manager::{self, ClusterManager, Health};
use super::outcome::{self, ApplyError, CONDITION, StatusUpdate};
use super::path::WorkspacePath;
use super::settings::Config;
use super::watches::Watches;
use super::workspace::{ParentView, Workspace};
use super::{configurations, handshake, inputs};
use crate::runtime::{
    Backoff, Change, Condition, Context, Key, Next, Readers, Reconciler, Saved, is_conflict,
    is_forbidden, jittered, lock,
};

const RESYNC: Duration = Duration::from_secs(300);
/// For what no watch reports: a server that starts to answer, a right that is granted.
const POLL: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

pub struct KcpReconciler<'a> {
    context: &'a Context,
    config: &'a Config,
    webhook_events: ActionEvents,
    status_events: ActionEvents,
    managers: Api<ClusterManager>,
    claims: Claims,
    readers: Readers,
    watches: Watches,
    polls: Mutex<HashMap<Key, Backoff>>,
}

impl Reconciler<ClusterManager> for KcpReconciler<'_> {
    async fn reconcile(&self, object: &ClusterManager) -> anyhow::Result<Next> {
        if !self.claims.are_known() {
            return Ok(Next::OnChange);
        }
        let target = self.target(object).await;
        let mut object = object.clone();
        // `kubectl replace` drops our annotation, and may change the workspace in the same write.
        let held = object
            .held()
            .or_else(|| self.watches.watched_path(&Key::of(&object)));
        if let Some(held) = held.filter(|held| Some(held) != target.as_ref()) {
            // Restore the annotation first, or a clean-up that fails would never be tried again.
            if object.held().is_none() && object.metadata.deletion_timestamp.is_none() {
                object = manager::set_held(&self.managers, &object, Some(&held)).await?;
            }
            self.clean_up(&object, &held).await?;
        } else if target.is_some() && object.health().is_none() {
            return Ok(Next::OnChange);
        }
        let Some((path, health)) = target.zip(object.health()) else {
            manager::set_held(&self.managers, &object, None).await?;
            return Ok(Next::OnChange);
        };
        object = manager::set_held(&self.managers, &object, Some(&path)).await?;
        self.sync_workspace(&object, &path, health).await
    }

    fn forget(&self, key: &Key) {
        self.readers.forget(key);
        self.watches.stop(key);
        lock(&self.polls).remove(key);
    }
}

impl<'a> KcpReconciler<'a> {
    /// Also returns the changes after which a ClusterManager must be reconciled.
    pub fn new(
        context: &'a Context,
        config: &'a Config,
        resource: &ApiResource,
    ) -> (Self, BoxStream<'static, Change>) {
        let (watches, in_kcp) = Watches::new(context.clone());
        let reconciler = Self {
            context,
            config,
            webhook_events: ActionEvents::new(&context.events, resource, "ApplyWebhooks"),
            status_events: ActionEvents::new(&context.events, resource, "UpdateStatus"),
            managers: context.typed_api(resource, None),
            claims: Claims::default(),
            readers: Readers::default(),
            watches,
            polls: Mutex::default(),
        };
        let rivals = reconciler
            .claims
            .follow(context, reconciler.managers.clone());
        let on_hub = reconciler.readers.wake(inputs::changes(context, config));
        (
            reconciler,
            stream::select_all([rivals, on_hub, in_kcp]).boxed(),
        )
    }

    /// The workspace that `object` names, unless the name is malformed or the workspace is taken.
    async fn target(&self, object: &ClusterManager) -> Option<WorkspacePath> {
        let (reason, note) = match object.wanted()? {
            Ok(path) => match self.claims.rival(object, &path) {
                None => return Some(path),
                Some(_) if object.health().is_none() => return None,
                Some(rival) => (
                    "WorkspaceClaimed",
                    format!(
                        "{path} belongs to ClusterManager {rival}; change the annotation on one of the two"
                    ),
                ),
            },
            Err(advice) => (
                "InvalidWorkspace",
                format!(
                    "the annotation {} is malformed; {advice}",
                    manager::WANTED_WORKSPACE
                ),
            ),
        };
        self.webhook_events.warning(object, reason, &note).await;
        None
    }

    async fn sync_workspace(
        &self,
        object: &ClusterManager,
        path: &WorkspacePath,
        health: Health,
    ) -> anyhow::Result<Next> {
        let key = Key::of(object);
        let opened = self.config.kcp.open(path);
        if let Err(error) = &opened {
            let note = explain(error.as_ref());
            self.webhook_events
                .warning(object, "KubeconfigUnusable", &note)
                .await;
        }
        let workspace = opened?;
        // The webhooks do not wait for the parent, which we may have no permission to read.
        let parent_view = workspace.parent_view().await;
        let unknown = ParentView::default();
        let known = parent_view.as_ref().unwrap_or(&unknown);
        self.watches.start(&key, &workspace, known);
        // kcp is emptying the workspace, and would never finish if we put things back.
        if known
            .object()
            .is_some_and(|entry| entry.metadata.deletion_timestamp.is_some())
        {
            return Ok(Next::After(RESYNC));
        }

        let outcome = match health {
            Health::Working => self.apply(object, &workspace).await,
            Health::Failed(message) => Err(ApplyError::HubFailed(message)),
            Health::Degraded(message) => Err(ApplyError::HubDegraded(message)),
        };
        let condition = outcome::condition(&outcome);
        let note = format!("{path}: {}", condition.message);
        let events = &self.webhook_events;
        match outcome {
            Ok(()) => events.normal(object, condition.reason, &note).await,
            Err(_) => events.warning(object, condition.reason, &note).await,
        }
        let status = match outcome {
            Err(ApplyError::NoWorkspace(_)) => StatusUpdate::Done,
            _ => {
                self.update_status(object, path, parent_view, Some(&condition))
                    .await?
            }
        };

        let must_poll = status == StatusUpdate::Forbidden
            || outcome.as_ref().is_err_and(ApplyError::needs_polling);
        let mut polls = lock(&self.polls);
        let delay = match outcome {
            Err(ApplyError::Failed(error)) => return Err(error),
            _ if must_poll => polls.entry(key).or_insert(POLL).next_delay(),
            _ => {
                polls.remove(&key);
                jittered(RESYNC, 0.1)
            }
        };
        Ok(Next::After(delay))
    }

    async fn apply(
        &self,
        object: &ClusterManager,
        workspace: &Workspace,
    ) -> Result<(), ApplyError> {
        let namespaces = object.namespaces();
        self.readers
            .record(&Key::of(object), inputs::keys(self.config, &namespaces));
        let inputs = inputs::read(&self.context.client, self.config, &namespaces).await?;
        if !self.config.skip_check {
            handshake::check(&inputs).await?;
        }
        let rendered = configurations::render(&inputs, self.config.legacy_paths)?;
        match configurations::apply(&workspace.client, &object.name_any(), rendered).await {
            Err(ApplyError::Failed(error)) if workspace.is_missing(&error).await => {
                Err(ApplyError::NoWorkspace(format!(
                    "there is no such workspace; create it, or correct the annotation {}",
                    manager::WANTED_WORKSPACE
                )))
            }
            other => other,
        }
    }

    /// Sets or removes the condition on the workspace's object.
    async fn update_status(
        &self,
        object: &ClusterManager,
        path: &WorkspacePath,
        parent_view: anyhow::Result<ParentView>,
        condition: Option<&Condition>,
    ) -> anyhow::Result<StatusUpdate> {
        let written = async {
            parent_view?
                .edit(|conditions| match condition {
                    Some(condition) => conditions.set(condition),
                    None => conditions.remove(CONDITION),
                })
                .await
        };
        match written
            .await
            .with_context(|| format!("cannot update the status of {path}"))
        {
            Ok(Saved::Unchanged) => Ok(StatusUpdate::Done),
            Ok(Saved::Written) => {
                let state = match condition {
                    Some(Condition { holds: true, .. }) => "True".to_owned(),
                    Some(Condition { reason, .. }) => format!("False ({reason})"),
                    None => "removed".to_owned(),
                };
                let note = format!("{path}: {CONDITION} is {state}");
                self.status_events
                    .normal(object, "UpdateWorkspaceStatus", &note)
                    .await;
                Ok(StatusUpdate::Done)
            }
            Err(error) if is_forbidden(error.as_ref()) => {
                let note = format!(
                    "{}. The webhooks do not depend on it; kcp must allow it both in the parent and in root's maximal permission policy",
                    explain(error.as_ref())
                );
                self.status_events
                    .warning(object, "WorkspaceStatusForbidden", &note)
                    .await;
                Ok(StatusUpdate::Forbidden)
            }
            Err(error) => Err(error),
        }
    }

    /// Removes all that is ours from `path`.
    async fn clean_up(&self, object: &ClusterManager, path: &WorkspacePath) -> anyhow::Result<()> {
        // Stop the watches first: then only the annotation leads to a retry, and a user who removes
        // it ends the clean-up.
        self.forget(&Key::of(object));
        let cleaned = async {
            let workspace = self.config.kcp.open(path)?;
            match configurations::remove(&workspace.client, &object.name_any()).await {
                Err(error) if workspace.is_missing(&error).await => return Ok(()),
                other => other?,
            }
            // If another ClusterManager now has the workspace, the condition is that one's.
            if self.claims.rival(object, path).is_none() {
                self.update_status(object, path, workspace.parent_view().await, None)
                    .await?;
            }
            anyhow::Ok(())
        };
        let cleaned = cleaned
            .await
            .with_context(|| format!("cannot clean up {path}"));
        match &cleaned {
            Ok(()) => {}
            Err(error) if is_conflict(error.as_ref()) => {}
            Err(error) => {
                let note = format!(
                    "{}. To give up and leave the webhooks there, remove the finalizer {} and the annotation {}",
                    explain(error.as_ref()),
                    manager::FINALIZER,
                    manager::HELD_WORKSPACE,
                );
                self.webhook_events
                    .warning(object, "CleanUpFailed", &note)
                    .await;
            }
        }
        cleaned
    }
}
