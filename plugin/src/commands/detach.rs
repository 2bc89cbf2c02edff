use anyhow::Result;
use fleet_core::kubeconfig::Resolved;

use crate::{
    account::{Departed, Minted, Release},
    batch::Batch,
    flags::{DryRun, DryRunFlag, Global, Selection, Target},
    hub::{Hub, NoSuchCluster},
    member_kubeconfig::MemberFlags,
    ocm::OcmDetach,
    output, ui,
};

/// Remove clusters from the fleet. Works with the member dead, and says what it left there
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet detach prod
  kubectl fleet detach -l env=staging -y
  kubectl fleet detach prod --force
  kubectl fleet detach edge -p edge.kubeconfig")]
pub struct Detach {
    #[command(flatten)]
    selection: Selection,
    /// Detach though the cluster is in use, or nobody can tell
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    member: MemberFlags,
    /// Touch nothing on the member
    #[arg(long, conflicts_with = "kubeconfig_path")]
    hub_only: bool,
    /// Succeed for a cluster that is already gone
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Detach {
    pub async fn run(self, global: &Global) -> Result<()> {
        let given = self.member.load()?;
        let hub = Hub::connect(global).await?;
        let targets = self
            .selection
            .confirm(&hub, "detach", self.dry_run.mode)
            .await?;
        let release = Release::new(&hub, given.as_ref());
        let mut outcomes = self
            .batch
            .run("detach", targets, |target| {
                self.detach(&hub, target, given.as_ref(), &release)
            })
            .await;

        let departed: Vec<_> = outcomes.done.iter_mut().filter_map(Option::take).collect();
        if self.hub_only {
            for Departed { entry, minted } in departed {
                ui::note(format_args!(
                    "{}: left serviceaccount/{} and its token on the member",
                    entry.name(),
                    minted.account
                ));
            }
        } else if !departed.is_empty()
            && let Err(error) = release.all(departed, self.batch).await
        {
            ui::warn(format_args!(
                "left the accounts on the members: {}",
                ui::describe(&error)
            ));
        }
        outcomes.finish()
    }

    async fn detach(
        &self,
        hub: &Hub<'_>,
        target: Target,
        given: Option<&Resolved>,
        release: &Release<'_>,
    ) -> Result<Option<Departed>> {
        let (deadline, dry_run) = (hub.global.deadline(), self.dry_run.mode);
        let ocm = OcmDetach {
            hub,
            given,
            hub_only: self.hub_only,
            force: self.force,
            dry_run,
        };
        let name = target.name().to_owned();
        let entry = match deadline.run(target.entry(hub)).await {
            Err(error) if error.is::<NoSuchCluster>() => {
                let is_done = ocm.finish(&name).await? || self.ignore_not_found;
                return if is_done { Ok(None) } else { Err(error) };
            }
            other => other?,
        };
        let (false, Some(secret)) = (ocm.detach(&entry).await?, entry.secret()) else {
            return Ok(None);
        };
        let departed = Minted::of(secret).map(|minted| Departed {
            entry: entry.clone(),
            minted,
        });
        deadline
            .run(hub.clear_to_delete(&entry, self.force, dry_run))
            .await?;
        if let Some(cluster) = &departed {
            deadline.run(release.announce(cluster)).await?;
        }
        // A dry run cannot store the override, so the hub would refuse the delete.
        let mode = if self.force && dry_run.is_on() {
            DryRun::Client
        } else {
            dry_run
        };
        let is_gone = deadline.run(hub.delete(&entry, mode)).await?;

        output::line(dry_run.result(
            secret.name,
            if is_gone {
                "detached"
            } else {
                "is detaching: a finalizer still holds its Secret"
            },
        ))?;
        if departed.is_none() && !dry_run.is_on() {
            ui::note(format_args!(
                "{}: nothing was changed on the member, where its credential stays valid",
                secret.name
            ));
        }
        Ok(departed.filter(|_| is_gone && !dry_run.is_on()))
    }
}
