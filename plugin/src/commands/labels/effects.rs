//! What a change of labels would take a cluster out of and into.

use anyhow::{Result, bail};
use fleet_core::{labels::Labels, policy::Mode, secret::SecretView, text::first_few};
use fleet_registry::{
    edit::Changes,
    guard,
    guarded::Guarded,
    usage::{application_sets, scan_sources},
};
use fleet_tools::{
    Cluster,
    argocd::{ArgoCluster, ArgoEdit},
    kubevela::{Displaced, lost_labels},
    rules::{
        ClusterEdit, Consequences, EditedSecret, application_sets_of,
        require_application_sets_acknowledged,
    },
    usage::{Usage, UsageUnknown},
};
use kube::ResourceExt;
use tokio::sync::OnceCell;

use super::Labelled;
use crate::{
    audience::{self, tell},
    hub::Hub,
    kubevela::{self, Selecting},
    ui,
};

const NAMED: usize = 20;

/// Reads the hub once, for every cluster of a batch.
pub struct Effects<'a> {
    hub: &'a Hub<'a>,
    kubevela: OnceCell<Vec<Selecting>>,
    /// Of the integrations alone.
    usage: OnceCell<Result<Usage, UsageUnknown>>,
}

impl<'a> Effects<'a> {
    pub fn new(hub: &'a Hub<'a>) -> Self {
        Self {
            hub,
            kubevela: OnceCell::new(),
            usage: OnceCell::new(),
        }
    }

    /// Prints the effects, and fails if the rules refuse them. With `force`, gives the sets for which
    /// the selector rule must be lifted.
    pub(super) async fn show(
        &self,
        labelled: &Labelled,
        changes: &Changes,
        force: bool,
    ) -> Result<Vec<String>> {
        let old = match labelled {
            Labelled::Member(cluster) => cluster.labels(),
            Labelled::Guarded(guarded) => guarded.secret.labels(),
        };
        let mut new = old.clone();
        for (key, value) in changes {
            match value {
                Some(value) => new.insert(key.clone(), value.clone()),
                None => new.remove(key),
            };
        }
        let (name, cluster) = match labelled {
            _ if new == *old => return Ok(Vec::new()),
            Labelled::Member(cluster) => (cluster.name(), cluster),
            Labelled::Guarded(guarded) => {
                let consequences = self.consequences_in_argocd(guarded, &new).await;
                let leave = self
                    .report(&guarded.name.to_string(), consequences, force)
                    .await?;
                return Ok(leave.into_iter().collect());
            }
        };
        audience::of_relabelling(self.hub, cluster, &new);
        let selecting = self.kubevela().await;
        let moved = |with: &Labels, without: &Labels| {
            let moved = selecting
                .iter()
                .filter(|it| it.selects(with) && !it.selects(without));
            moved.collect::<Vec<_>>()
        };
        tell(name, "leaves", &moved(old, &new));
        tell(name, "enters", &moved(&new, old));

        let mut leave = self.judge_kubevela(cluster, &new, force).await?;
        leave.extend(self.judge_copies(cluster, &new, force).await?);
        Ok(leave)
    }

    /// Gives the Applications that `force` takes the cluster out of.
    async fn judge_kubevela(
        &self,
        cluster: &Cluster,
        new: &Labels,
        force: bool,
    ) -> Result<Vec<String>> {
        let (name, lost) = (cluster.name(), lost_labels(cluster.labels(), new));
        if lost.is_empty() || self.hub.settings.policy.mode == Mode::Warn {
            return Ok(Vec::new());
        }
        let usage = self.hub.usage().await;
        let displaced = match usage.and_then(|usage| Displaced::find(name, &lost, usage)) {
            Ok(displaced) => displaced,
            // The webhook is not called for a ManagedCluster's labels.
            Err(_)
                if force
                    || cluster.managed().is_none() && guard::webhook_enforces(self.hub).await? =>
            {
                return Ok(Vec::new());
            }
            Err(unknown) => bail!(
                "cannot tell whether KubeVela would remove workloads from it: {unknown}; see `kubectl fleet doctor`, or pass --force"
            ),
        };
        if !force {
            displaced.require_acknowledged(name, &Labels::new(), &Labels::new())?;
        } else if !displaced.applications.is_empty() {
            ui::warn(format_args!(
                "{name}: KubeVela removes the workloads of {} when their workflows next run",
                first_few(&displaced.applications, NAMED)
            ));
        }
        Ok(displaced.applications)
    }

    /// Gives the ApplicationSets that `force` takes the cluster out of.
    async fn judge_copies(
        &self,
        cluster: &Cluster,
        new: &Labels,
        force: bool,
    ) -> Result<Option<String>> {
        let (name, Some(before)) = (cluster.name(), cluster.secret()) else {
            return Ok(None);
        };
        let after = SecretView {
            labels: new,
            ..before
        };
        let consequences = self.consequences(ClusterEdit { before, after }).await;
        self.report(name, consequences, force).await
    }

    async fn report(
        &self,
        name: &str,
        consequences: Result<Consequences, UsageUnknown>,
        force: bool,
    ) -> Result<Option<String>> {
        let consequences = match consequences {
            Ok(consequences) => consequences,
            Err(unknown) if guard::webhook_enforces(self.hub).await? => {
                ui::warn(format_args!(
                    "{name}: only the webhook can judge what this does to its copies: {unknown}"
                ));
                return Ok(None);
            }
            Err(unknown) => bail!(
                "cannot tell what this does to its copies: {unknown}; see `kubectl fleet doctor`"
            ),
        };
        tell(name, "leaves", &consequences.left);
        tell(name, "enters", &consequences.entered);
        self.judge(name, &consequences, force)
    }

    fn judge(
        &self,
        name: &str,
        consequences: &Consequences,
        force: bool,
    ) -> Result<Option<String>> {
        let (deleted, none) = (&consequences.harm.deleted, Labels::new());
        let selector = require_application_sets_acknowledged(
            &format!("cluster \"{name}\""),
            EditedSecret::Cluster(name),
            deleted,
            &none,
            &none,
        );
        let is_enforced = self.hub.settings.policy.mode == Mode::Enforce;
        if is_enforced {
            consequences.require_cluster_unused(name)?;
        }
        match selector {
            Ok(()) => Ok(None),
            Err(_) if force => {
                ui::warn(format_args!(
                    "{name}: Argo CD deletes {}, with the workloads",
                    first_few(deleted, NAMED)
                ));
                Ok(Some(application_sets_of(deleted).join(",")))
            }
            Err(refusal) if is_enforced => Err(refusal.into()),
            Err(_) => Ok(None),
        }
    }

    /// These only inform, so a failure to read them stops nothing.
    async fn kubevela(&self) -> &[Selecting] {
        let read = || async {
            kubevela::selecting_if_permitted(self.hub)
                .await
                .unwrap_or_else(|error| {
                    ui::warn(ui::describe(&error));
                    Vec::new()
                })
        };
        self.kubevela.get_or_init(read).await
    }

    async fn consequences_in_argocd(
        &self,
        guarded: &Guarded,
        labels: &Labels,
    ) -> Result<Consequences, UsageUnknown> {
        let after = SecretView {
            labels,
            ..(&guarded.secret).into()
        };
        let after = ArgoCluster::of(guarded.cluster.location().0, after);
        let Some(edit) = ArgoEdit::new(Some(guarded.cluster.clone()), after) else {
            return Ok(Consequences::default());
        };
        let sources = self.hub.integration_sources()?;
        let scan = (self.usage).get_or_init(|| scan_sources(&self.hub.client, sources));
        let (usage, sets) = tokio::join!(scan, application_sets(&self.hub.client));
        Consequences::of(&edit, usage.as_ref().map_err(Clone::clone)?, &sets?)
    }

    async fn consequences(&self, edit: ClusterEdit<'_>) -> Result<Consequences, UsageUnknown> {
        let (sources, integrations) = (
            self.hub.integration_sources()?,
            &self.hub.settings.integrations,
        );
        if !edit.reaches_copies(integrations) {
            return Ok(Consequences::default());
        }
        let scan = (self.usage).get_or_init(|| scan_sources(&self.hub.client, sources));
        let (usage, sets) = tokio::join!(scan, self.hub.application_sets());
        edit.consequences(integrations, usage.as_ref().map_err(Clone::clone)?, sets?)
    }
}
