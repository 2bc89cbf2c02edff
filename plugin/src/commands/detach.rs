mod drain;
mod rejoin;
mod stranded;

use std::fmt;

use anyhow::{Context, Result, ensure};
use fleet_core::{keys::annotation::FIRST_UID, login::Access, minted::Minted};
use fleet_registry::{
    Deletion, Dependent, Error, Purpose,
    copies::strays,
    detach::{self, Departed, DetachOptions, Detached, Forgotten, Released, Revoked},
    guarded::Guarded,
};
use fleet_tools::{Cluster, copies::CopyRecords};
use futures::future::OptionFuture;

use self::stranded::Stranded;
use crate::{
    flags::{DryRunFlag, Global, MemberFlags},
    hub::Hub,
    ocm::{Leftover, OcmDetach},
    selection::{Selection, Target},
    ui::{self, Batch, Reported, Results},
};

/// Remove clusters from the fleet. Works with the member dead, and says what it left there
#[derive(clap::Args)]
// On a large hub each delete waits about a second for a proof, which all those under way share.
#[command(mut_arg("parallel", |flag| flag.default_value("250")))]
#[command(after_help = "Examples:
  kubectl fleet detach prod
  kubectl fleet detach prod --drain
  kubectl fleet detach argocd/cluster-prod --drain --keep-workloads
  kubectl fleet detach -l env=staging -y
  kubectl fleet detach prod --force
  kubectl fleet detach prod --keep-credential
  kubectl fleet detach edge -p edge.kubeconfig")]
pub struct Detach {
    #[command(flatten)]
    selection: Selection,
    /// First delete what uses the cluster, and wait until its workloads are gone; shows the plan and asks
    #[arg(long, conflicts_with = "force")]
    drain: bool,
    /// With --drain, tell each user to leave its workloads running
    #[arg(long, requires = "drain")]
    keep_workloads: bool,
    /// Detach though the cluster is in use, or nobody can tell
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    member: MemberFlags,
    /// Touch nothing on the member
    #[arg(long, conflicts_with = "kubeconfig_path")]
    hub_only: bool,
    /// Revoke nothing on the member, so that a backup still restores the cluster
    #[arg(long, conflicts_with = "kubeconfig_path")]
    keep_credential: bool,
    /// Succeed for a cluster that is already gone
    #[arg(long)]
    ignore_not_found: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    results: Results,
}

impl Detach {
    pub async fn run(self, global: &Global) -> Result<()> {
        let admin = self.member.load()?;
        let mut hub = Hub::connect_to_write(global).await?;
        let (targets, undrained) = match self.drain {
            true => Box::pin(self.drain(&hub, admin.is_some())).await?,
            false => (
                self.selection
                    .confirm(&hub, "detach", self.dry_run.mode)
                    .await?,
                0,
            ),
        };
        hub.forget_usage();
        let stranded = OptionFuture::from(self.force.then(|| Stranded::read(&hub))).await;
        let job = async |target: Target| {
            let name = target.name().to_owned();
            let detach = self.detach(&hub, target, admin.as_ref());
            let departed = self.results.track(name.clone(), detach).await?;
            stranded.iter().for_each(|stranded| stranded.report(&name));
            anyhow::Ok(departed)
        };
        let mut outcomes = self.batch.run("detach", targets, job).await;

        let groups = detach::by_account(outcomes.done.iter_mut().filter_map(Option::take));
        let release = async |Account(group)| {
            if self.hub_only || self.keep_credential {
                return (group.iter()).for_each(|one| {
                    ui::note(format_args!(
                        "{}; {}",
                        left(one.cluster.name(), &one.minted),
                        later(one)
                    ))
                });
            }
            match detach::release(&hub, &group, admin.as_ref()).await {
                Ok(released) => group
                    .iter()
                    .zip(released)
                    .for_each(|(one, how)| report(one.cluster.name(), &one.minted, how)),
                Err(error) => {
                    let why = ui::describe(&error.into());
                    for one in &group {
                        ui::warn(format_args!(
                            "{}, unless its last request there landed: {why}; {}",
                            left(one.cluster.name(), &one.minted),
                            later(one)
                        ));
                    }
                }
            }
        };
        self.batch
            .map(groups.into_iter().map(Account).collect(), release)
            .await;
        self.results.print()?;
        outcomes.finish()?;
        ensure!(undrained == 0, Reported);
        Ok(())
    }

    async fn detach_guarded(&self, hub: &Hub<'_>, guarded: Guarded) -> Result<()> {
        let (name, dry_run) = (guarded.name.to_string(), self.dry_run.mode);
        let uses = OptionFuture::from(self.force.then(|| guarded.uses(hub))).await;
        let deletion = hub
            .deadline()
            .run(guarded.detach(hub, self.force, dry_run))
            .await?;
        let stranded = stranded::warnings(&name, &uses.and_then(Result::ok).unwrap_or_default());
        stranded.into_iter().for_each(ui::warn);
        self.report(&name, deletion == Deletion::Terminating)?;
        if !dry_run.is_on() {
            ui::note(format_args!(
                "{name}: Argo CD's credential stays valid on the cluster"
            ));
        }
        Ok(())
    }

    fn report(&self, name: &str, is_held: bool) -> Result<()> {
        let (outcome, words) = match is_held {
            true => (
                "detaching",
                "is detaching: a finalizer still holds its Secret",
            ),
            false => ("detached", "detached"),
        };
        self.results.report(self.dry_run.mode, name, outcome, words)
    }

    /// For `--ignore-not-found`.
    fn skip(&self, name: &str) -> Result<Option<Departed>> {
        self.results.record(name, "absent", None);
        Ok(None)
    }

    /// Gives the cluster if there is a token to revoke.
    async fn detach(
        &self,
        hub: &Hub<'_>,
        target: Target,
        admin: Option<&Access>,
    ) -> Result<Option<Departed>> {
        let (name, dry_run) = (target.name().to_owned(), self.dry_run.mode);
        match target.guarded(hub).await {
            Err(Error::NoSuchCluster { .. }) if self.ignore_not_found => return self.skip(&name),
            Ok(None) => {}
            Ok(Some(guarded)) => return self.detach_guarded(hub, guarded).await.map(|()| None),
            Err(error) => return Err(error.into()),
        }
        let ocm = OcmDetach {
            results: &self.results,
            hub,
            admin,
            hub_only: self.hub_only || self.keep_credential,
            force: self.force,
            dry_run,
        };
        let options = DetachOptions {
            force: self.force,
            by_labels: self.selection.selector.is_some(),
            keeps_credential: self.keep_credential,
            dry_run,
        };
        let detached = match target.cluster(hub).await {
            Ok(Cluster::Managed { cluster, addon }) => {
                return ocm
                    .detach(*cluster, addon.map(Cluster::Secret))
                    .await
                    .map(|()| None);
            }
            Ok(cluster) => {
                let mut warnings = dropped_limits(&cluster);
                warnings.extend(rejoin::warning(hub, &cluster));
                if self.force {
                    let uses = hub.deadline().run(strays::uses(hub, &cluster, false)).await;
                    warnings.extend(stranded::warnings(&name, &uses.unwrap_or_default()));
                }
                let detached = detach::detach(hub, cluster, options).await;
                detached.inspect(|_| warnings.into_iter().for_each(ui::warn))
            }
            Err(missing @ Error::NoSuchCluster { .. }) => {
                let cancel = detach::cancel_reservation(hub, &name, dry_run);
                let reservation = hub.deadline().run(cancel).await?;
                let forgotten = revoke_forgotten(hub, &name, admin, options).await?;
                if let Some(reservation) = reservation {
                    if reservation.purpose() == Purpose::Join && admin.is_none() {
                        ui::warn(format_args!(
                            "{name}: if the join that reserved it was to make a token, that and its account may be left on the member; `kubectl fleet detach {name} -p KUBECONFIG` removes them"
                        ));
                    }
                    self.results.report(
                        dry_run,
                        &name,
                        "released",
                        "was only reserved, and the name is free again",
                    )?;
                    return Ok(None);
                }
                if ocm.finish(&name).await? == Leftover::Removed {
                    return Ok(None);
                }
                if !forgotten.tokens.is_empty() {
                    return self.report(&name, false).map(|()| None);
                }
                for other in &forgotten.other_names {
                    ui::note(format_args!(
                        "{name}: the member has a token that was made for \"{other}\", which no cluster holds; if that was this cluster's name then, `kubectl fleet detach {other} -p KUBECONFIG` revokes it"
                    ));
                }
                Err(missing)
            }
            Err(error) => Err(error),
        };
        let (is_held, departed) = match detached {
            Err(Error::NoSuchCluster { .. }) if self.ignore_not_found => return self.skip(&name),
            Err(error) => return Err(error.into()),
            Ok(Detached::Terminating) => (true, None),
            Ok(Detached::Gone) => (false, None),
            Ok(Detached::GoneWithToken(departed)) => (false, Some(*departed)),
        };
        self.report(&name, is_held)?;
        if departed.is_none() && !dry_run.is_on() {
            ui::note(format_args!(
                "{name}: nothing was changed on the member, where its credential stays valid"
            ));
        }
        Ok(departed)
    }
}

/// Revokes what the member still has for a name that has left the hub.
async fn revoke_forgotten(
    hub: &Hub<'_>,
    name: &str,
    admin: Option<&Access>,
    options: DetachOptions,
) -> Result<Forgotten> {
    let Some(admin) = admin else {
        return Ok(Forgotten::default());
    };
    let forgotten = (detach::release_forgotten(hub, name, admin, options).await).context(
        "no cluster has that name, and a token that is left on the member cannot be revoked",
    )?;
    for (minted, revoked) in forgotten.tokens.iter().zip(&forgotten.outcomes) {
        report(name, minted, Released::Own(revoked.clone()));
    }
    for minted in forgotten.tokens.iter().filter(|_| options.dry_run.is_on()) {
        ui::note(format_args!(
            "{name}: would revoke its token of serviceaccount/{}",
            minted.account
        ));
    }
    Ok(forgotten)
}

/// The limits on the cluster's copies, which end with it.
fn dropped_limits(cluster: &Cluster) -> Vec<String> {
    let (name, records) = (cluster.name(), CopyRecords::of(cluster).unwrap_or_default());
    let limited = records.limited().map(|(namespace, limits)| {
        format!("{name}: its copy in {namespace} was limited to {limits}; should it join again, other than from a backup, set those on the new copy")
    });
    limited.collect()
}

/// The clusters whose tokens are in one account.
struct Account(Vec<Departed>);

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.first().map(|first| first.cluster.name());
        write!(f, "\"{}\"", name.unwrap_or_default())
    }
}

fn left(cluster: &str, minted: &Minted) -> String {
    format!(
        "{cluster}: left serviceaccount/{} and its token on the member",
        minted.account
    )
}

/// The member knows a token by the name that it was made for, which a renamed cluster no longer has.
fn later(Departed { cluster, minted }: &Departed) -> String {
    let command = match cluster.annotation(FIRST_UID) {
        Some(_) => ui::token_removal(minted),
        None => format!("kubectl fleet detach {} -p KUBECONFIG", cluster.name()),
    };
    format!("`{command}` revokes it at any time")
}

fn report(cluster: &str, minted: &Minted, released: Released) {
    let done = match released {
        Released::Foreign => Err("another hub or registry made it, and may still use it"),
        Released::Own(Revoked::Nothing(Dependent::OtherHub)) => Err(
            "another hub restored that token from a backup; remove the account once that hub has rotated it",
        ),
        Released::Own(Revoked::Nothing(Dependent::Unknown)) => {
            Err("you may not list who else holds it")
        }
        Released::Own(Revoked::Nothing(dependent)) => Ok(format!(
            "kept its account and token on the member, which {dependent} uses; should the token outlive that, this revokes it: {}",
            ui::token_removal(minted)
        )),
        Released::Own(Revoked::Token(dependent)) => Ok(format!(
            "revoked its token, and kept the account on the member, which {dependent} uses"
        )),
        Released::Own(Revoked::Account) => Ok(format!(
            "removed serviceaccount/{} from the member",
            minted.account
        )),
    };
    match done {
        Ok(done) => ui::note(format_args!("{cluster}: {done}")),
        Err(why) => ui::warn(format_args!("{}: {why}", left(cluster, minted))),
    }
}
