use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use fleet_core::{client, kubeconfig::Resolved, secret::Contents};

use crate::{
    account::{self, Account, Holders, Minted},
    batch::Batch,
    flags::{DryRun, DryRunFlag, Global, Selection, Target},
    hub::{Entry, Hub, NoSuchCluster},
    member_kubeconfig::{self, MemberFlags},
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

/// A cluster that has left the hub, and the token that `join` minted for it.
struct Departed {
    entry: Entry,
    minted: Minted,
}

impl Detach {
    pub async fn run(self, global: &Global) -> Result<()> {
        let given = self.member.load()?;
        let hub = Hub::connect(global).await?;
        let targets = self
            .selection
            .confirm(&hub, "detach", self.dry_run.mode)
            .await?;
        let mut outcomes = self
            .batch
            .run("detach", targets, |target| {
                self.detach(&hub, target, given.as_ref())
            })
            .await;

        let departed: Vec<_> = outcomes.done.iter_mut().filter_map(Option::take).collect();
        if !departed.is_empty()
            && let Err(error) = self.remove_accounts(&hub, departed, given.as_ref()).await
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
        let minted = Minted::of(secret);
        deadline
            .run(hub.clear_to_delete(&entry, self.force, dry_run))
            .await?;
        if let Some(minted) = &minted {
            // Said first: once the Secret is gone, a second run cannot know the account.
            ui::note(format_args!(
                "{}: if its account is left on the member, remove it there with: {}",
                secret.name,
                minted.account_removal_command()
            ));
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
        if minted.is_none() && !dry_run.is_on() {
            ui::note(format_args!(
                "{}: nothing was changed on the member, where its credential stays valid",
                secret.name
            ));
        }
        Ok(minted
            .filter(|_| is_gone && !dry_run.is_on())
            .map(|minted| Departed { entry, minted }))
    }

    /// Runs after every delete, so that clusters that shared an account do not keep it for each other.
    async fn remove_accounts(
        &self,
        hub: &Hub<'_>,
        mut departed: Vec<Departed>,
        given: Option<&Resolved>,
    ) -> Result<()> {
        if self.hub_only {
            bail!("--hub-only was given");
        }
        let holders = Holders::among(&hub.entries(None).await?);
        let ours = hub.global.deadline().run(account::name_for(hub)).await?;
        let mut removed = BTreeSet::new();
        departed.retain(|Departed { entry, minted }| {
            holders
                .others(&minted.account_uid, entry.name())
                .next()
                .is_some()
                || removed.insert(minted.account_uid.clone())
        });
        let job = async |Departed { entry, minted }| match hub
            .global
            .deadline()
            .run(release(hub, &entry, &minted, &ours, &holders, given))
            .await
        {
            Ok(done) => ui::note(format_args!("{}: {done}", entry.name())),
            Err(error) => ui::warn(format_args!(
                "{}: left serviceaccount/{} on the member: {}",
                entry.name(),
                minted.account,
                ui::describe(&error)
            )),
        };
        self.batch.map(departed, job).await;
        Ok(())
    }
}

/// Removes as much of the account as nothing else needs, and says what that was.
async fn release(
    hub: &Hub<'_>,
    entry: &Entry,
    minted: &Minted,
    ours: &str,
    holders: &Holders,
    given: Option<&Resolved>,
) -> Result<String> {
    if minted.account != ours {
        bail!("another hub or registry made it, and may still use it");
    }
    // A cluster that has joined under the same name since counts as a holder too.
    let others: Vec<_> = holders.others(&minted.account_uid, "").collect();
    if let Some((other, _)) = others.iter().find(|(_, held)| held == minted) {
        return Ok(format!(
            "kept its account and token on the member, which \"{other}\" uses"
        ));
    }
    let member = match (given, entry.secret().map(|secret| secret.contents())) {
        (Some(given), _) => member_kubeconfig::connect_checked(hub, given, entry).await?,
        (None, Some(Ok(Contents::Direct(connection)))) => {
            client::for_connection(&connection, &hub.member_options())?
        }
        (None, _) => bail!("the Secret does not say how to reach the member"),
    };
    let account = Account::on(&member, &minted.account);
    let Some((other, _)) = others.first() else {
        account.remove().await?;
        return Ok(format!(
            "removed serviceaccount/{} from the member",
            minted.account
        ));
    };
    account
        .revoke_token(&minted.secret)
        .await
        .with_context(|| {
            format!(
                "\"{other}\" uses it, and `{}` failed",
                minted.token_removal_command()
            )
        })?;
    Ok(format!(
        "revoked its token, and kept the account on the member, which \"{other}\" uses"
    ))
}
