//! For each ClusterManager, watches on its workspace's configurations and object.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use futures::channel::mpsc;
use futures::stream::{self, BoxStream, StreamExt};
use kube::api::DynamicObject;
use kube::{Api, ResourceExt};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::configurations;
use super::path::WorkspacePath;
use super::workspace::{ParentView, Workspace};
use crate::runtime::{Change, Context, Key, lock};

/// Limits how often we rewrite an object that another writer keeps changing.
const PAUSE: Duration = Duration::from_secs(1);
/// Changes that came during a pause count as one.
const BATCH: usize = 1024;

pub struct Watches {
    context: Context,
    wakes: mpsc::UnboundedSender<Change>,
    /// Dropping a `JoinSet` ends its task.
    running: Mutex<HashMap<Key, (WatchedWorkspace, JoinSet<()>)>>,
}

/// What is watched. The watches are restarted when this changes.
#[derive(PartialEq)]
struct WatchedWorkspace {
    path: WorkspacePath,
    /// A watch stays with the workspace that had the path when it began.
    uid: Option<String>,
    kinds: usize,
    kubeconfig_modified: Option<SystemTime>,
}

impl Watches {
    /// Also returns the ClusterManagers whose workspaces change.
    pub fn new(context: Context) -> (Self, BoxStream<'static, Change>) {
        let (wakes, woken) = mpsc::unbounded();
        (
            Self {
                context,
                wakes,
                running: Mutex::default(),
            },
            woken.boxed(),
        )
    }

    /// Starts the watches for `manager`, unless they are running. It is reconciled again once they
    /// have listed, so a change made while they start is not missed.
    pub fn start(&self, manager: &Key, workspace: &Workspace, parent_view: &ParentView) {
        let target = WatchedWorkspace {
            path: workspace.path.clone(),
            uid: parent_view.object().and_then(ResourceExt::uid),
            kinds: parent_view.apis.len(),
            kubeconfig_modified: workspace.kubeconfig_modified,
        };
        let mut running = lock(&self.running);
        if running.get(manager).is_some_and(|(old, _)| *old == target) {
            return;
        }
        let mut watches = Vec::new();
        for kind in configurations::kinds() {
            let api = Api::<DynamicObject>::all_with(workspace.client.clone(), &kind);
            watches.push(self.context.changes(api, None));
        }
        if let Some((_, name)) = workspace.path.split() {
            watches.extend(
                parent_view
                    .apis
                    .iter()
                    .map(|api| self.context.changes(api.clone(), Some(name))),
            );
        }
        let mut changes = stream::select_all(watches).ready_chunks(BATCH);
        let (wakes, wake) = (self.wakes.clone(), Change::One(manager.clone()));
        let relay = async move {
            while changes.next().await.is_some() && wakes.unbounded_send(wake.clone()).is_ok() {
                tokio::time::sleep(PAUSE).await;
            }
        };
        let mut task = JoinSet::new();
        task.spawn(relay.in_current_span());
        running.insert(manager.clone(), (target, task));
    }

    pub fn watched_path(&self, manager: &Key) -> Option<WorkspacePath> {
        lock(&self.running)
            .get(manager)
            .map(|(target, _)| target.path.clone())
    }

    pub fn stop(&self, manager: &Key) {
        lock(&self.running).remove(manager);
    }
}
