mod logins;
mod protections;
mod settings;

use std::{collections::BTreeSet, fmt, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleet_core::{
    keys::annotation::IMPORTED_FROM,
    text::{first_few, shown_path},
};
use fleet_registry::{
    Error,
    backup::{Backup, SavedCluster},
    restore::{Restored, Restorer, TOKEN_CACHE},
};

use self::logins::Logins;
use super::install::InstallFlags;
use crate::{
    backup_file,
    flags::{DryRunFlag, Global},
    hub::Hub,
    selection,
    ui::{self, Batch, Results},
};

/// Bring a backup's clusters, policy and integrations onto this hub. Overwrites nothing that differs
#[derive(clap::Args)]
#[command(
    after_help = "Each credential is proved first. --dry-run is a drill: it writes nothing anywhere.

Examples:
  kubectl fleet restore fleet.age --identity ~/.ssh/id_ed25519 --dry-run
  kubectl fleet restore fleet.age --identity key.txt --take-over
  kubectl fleet restore fleet.age prod --credentials ~/.kube/config"
)]
pub struct Restore {
    /// What `backup` wrote; - is standard input
    file: PathBuf,
    /// Only these clusters, without the policy and the integrations
    #[arg(value_name = "CLUSTER")]
    names: Vec<String>,
    /// The file of a private key of age or SSH; repeatable
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// A kubeconfig with which to mint a token where the saved credential is dead; its contexts are matched by cluster id
    #[arg(long, value_name = "KUBECONFIG")]
    credentials: Option<PathBuf>,
    /// The role of a new token for a cluster whose backup has none on record
    #[arg(long, value_name = "ROLE")]
    cluster_role: Option<String>,
    /// End the earlier hub's access to each member. This backup then restores no more
    #[arg(long)]
    take_over: bool,
    /// Store the saved credentials untried, for members that only the hub reaches
    #[arg(long, conflicts_with_all = ["credentials", "take_over"])]
    no_verify: bool,
    /// Go ahead though the hub is itself a member of a fleet
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    install: InstallFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    results: Results,
}

/// A saved cluster as a batch names it.
#[derive(Clone, Copy)]
struct Saved<'a>(&'a SavedCluster);

impl Saved<'_> {
    fn name(self) -> String {
        self.0.name.clone()
    }
}

impl fmt::Display for Saved<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.name)
    }
}

impl Restore {
    pub async fn run(self, global: &Global) -> Result<()> {
        let read = backup_file::read(&self.file, &self.identity);
        let backup = read.with_context(|| format!("cannot use {}", shown_path(&self.file)))?;
        let (chosen, dry_run) = (self.chosen(&backup)?, self.dry_run.mode);
        let contexts = self.credentials.as_deref().map(logins::read).transpose()?;
        let mut hub = Hub::connect_or_start_in(global, &backup.registry_namespace).await?;
        ui::note(format_args!("hub: {hub}"));
        hub.refuse_stray_namespace_flag()?;
        let settings = match self.names.is_empty() {
            true => Some(
                hub.deadline()
                    .run(settings::Plan::new(&hub, &backup, dry_run))
                    .await?,
            ),
            false => None,
        };
        let names = Vec::from_iter(chosen.iter().map(|it| &it.0.name));
        ui::note(format_args!(
            "clusters to restore from the backup of {} ({}): {}",
            backup.created,
            names.len(),
            first_few(&names, 100)
        ));
        settings.iter().for_each(|settings| settings.announce(&hub));
        if !self.force {
            hub.refuse_a_member().await?;
        }
        selection::require_consent(&hub, "restore", dry_run)?;
        if let Some(settings) = &settings {
            settings.restore_policy(&mut hub).await?;
        }

        let logins = Logins::identify(&hub, contexts.unwrap_or_default(), self.batch).await;
        let restorer = Restorer {
            registry: &hub,
            names: BTreeSet::from_iter(backup.clusters.iter().map(|it| it.name.clone())).into(),
            cluster_role: self.cluster_role.clone(),
            verify: !self.no_verify,
            dry_run,
        };
        let job = async |saved| {
            let Saved(cluster) = saved;
            let (outcome, words) = match Box::pin(restorer.restore(cluster, logins.of(cluster)))
                .await
            {
                Ok(Restored::Unchanged) => ("unchanged", "unchanged"),
                Ok(Restored::WithOwnToken) => {
                    ("restored", "restored, with a token of this hub's own")
                }
                Ok(Restored::WithSavedCredential) => {
                    ("restored", "restored, with its saved credential")
                }
                Ok(Restored::Unproved) => (
                    "restored",
                    "restored, unproved: only the cluster gateway can use its credential",
                ),
                Err(Error::RoleUnknown) => bail!(
                    "the backup has no role for it; name that of its new token with --cluster-role"
                ),
                Err(error) => return Err(error.into()),
            };
            self.results
                .report(dry_run, &cluster.name, outcome, words)
                .map(|()| saved)
        };
        let job = |saved| self.results.track(Saved::name(saved), job(saved));
        let outcomes = self.batch.run("restore", chosen, job).await;
        let mut failures = Vec::new();
        if let Some(settings) = &settings {
            failures.extend(settings.restore_the_rest(&hub, &self.install).await.err());
            failures.extend(protections::restore(&hub, &backup, dry_run).await.err());
        }
        let was_imported = |it: &Saved<'_>| it.0.annotations.contains_key(IMPORTED_FROM);
        if !dry_run.is_on() && outcomes.done.iter().any(was_imported) {
            ui::note(
                "if this hub's Argo CD has Secrets of its own for clusters that were imported, run `kubectl fleet import argocd` to make them copies again",
            );
        }
        failures.extend(
            self.part_from_earlier_hub(&restorer, &backup, &outcomes.done, &logins)
                .await
                .err(),
        );
        failures.extend(self.results.print().err());
        failures.extend(outcomes.finish().err());
        let last = failures.pop();
        (failures.iter().filter(|it| !it.is::<ui::Reported>())).for_each(ui::error);
        last.map_or(Ok(()), Err)
    }

    fn chosen<'a>(&self, backup: &'a Backup) -> Result<Vec<Saved<'a>>> {
        let saved = Vec::from_iter(backup.clusters.iter().map(|it| &it.name));
        for name in &self.names {
            ensure!(
                saved.contains(&name),
                "the backup has no cluster \"{name}\"; it has {}",
                first_few(&saved, 20)
            );
        }
        let is_chosen = |it: &&SavedCluster| self.names.is_empty() || self.names.contains(&it.name);
        Ok(backup
            .clusters
            .iter()
            .filter(is_chosen)
            .map(Saved)
            .collect())
    }

    /// Ends the access of the hub that made the backup, or says that it has not been ended.
    async fn part_from_earlier_hub(
        &self,
        restorer: &Restorer<'_>,
        backup: &Backup,
        restored: &[Saved<'_>],
        logins: &Logins,
    ) -> Result<()> {
        if restored.is_empty() {
            return Ok(());
        }
        if restorer.is_the_hub(&backup.account).await? {
            ensure!(
                !self.take_over,
                "this is the hub that made the backup, so there is none to take over from; `kubectl fleet rotate --leaked` ends the backup's tokens"
            );
            return Ok(());
        }
        if !self.take_over {
            ui::note(
                "the earlier hub keeps its access to these members, and so does this backup; run this again with --take-over to end that",
            );
            return Ok(());
        }
        // A member may be saved under two names, and one of them may still need the backup.
        let done = BTreeSet::from_iter(restored.iter().map(|it| &it.0.name));
        let left = backup.clusters.iter().filter(|it| !done.contains(&it.name));
        let still_needed = BTreeSet::from_iter(left.filter_map(|it| it.view().cluster_id()));
        let job = async |Saved(cluster)| {
            ensure!(
                cluster
                    .view()
                    .cluster_id()
                    .is_none_or(|id| !still_needed.contains(id)),
                "the backup has that member under another name too; restore that one first"
            );
            if !self.dry_run.mode.is_on() {
                let ended = restorer.take_over(cluster, &backup.account, logins.of(cluster));
                restorer.registry.deadline().run(Box::pin(ended)).await?;
            }
            self.results
                .report(self.dry_run.mode, &cluster.name, "taken-over", "taken over")
        };
        let job = |saved| self.results.track(Saved::name(saved), job(saved));
        let outcomes = self.batch.run("take over", restored.to_vec(), job).await;
        if !outcomes.done.is_empty() && !self.dry_run.mode.is_on() {
            tokio::time::sleep(TOKEN_CACHE).await;
            ui::note("this backup no longer restores those clusters, so take a new one");
        }
        outcomes.finish()
    }
}
