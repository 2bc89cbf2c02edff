//! `detach --drain`: showing the plan, asking, and waiting until the users have gone.

use std::{cell::RefCell, fmt, time::Duration};

use anyhow::{Error, Result, anyhow, ensure};
use fleet_core::{rules::Refusal, text::first_few};
use fleet_registry::{
    DryRun,
    drain::{Drain, DrainError, Fate, Progress, Retiree},
};
use fleet_tools::drain::Step;
use indicatif::{ProgressBar, ProgressStyle};

use super::Detach;
use crate::{
    hub::Hub,
    selection::{self, Filter, Target},
    ui::{self, Reported, output},
};

const NAMED: usize = 20;

/// A cluster with its plan. One that is gone has none, and its detach finishes what an earlier run left.
struct Planned<'a>(Target, Option<Drain<'a>>);

impl fmt::Display for Planned<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Detach {
    /// Gives the clusters that are ready for their detach, and how many others there are.
    pub(super) async fn drain(
        &self,
        hub: &Hub<'_>,
        has_admin: bool,
    ) -> Result<(Vec<Target>, usize)> {
        let dry_run = self.dry_run.mode;
        let filter = Filter {
            names: self.selection.names.clone(),
            selector: self.selection.selector.clone(),
        };
        let targets = filter.targets(hub).await?;
        let count = targets.len();
        let plan = |it: Target| {
            self.results
                .track(it.name().to_owned(), self.plan(hub, it, has_admin))
        };
        let plans = self.batch.run("drain", targets, plan).await.done;
        if plans.len() < count {
            ui::note("nothing was changed");
            self.results.print()?;
            return Err(Reported.into());
        }
        let drains = || plans.iter().filter_map(|it| it.1.as_ref());
        drains().try_for_each(|drain| self.show(drain))?;
        if drains().next().is_some() {
            selection::require_consent(hub, "drain and detach", dry_run)?;
        }

        let bar = progress_bar(drains().flat_map(Drain::steps).count());
        let carry_out = async |it: Planned<'_>| {
            let name = it.0.name().to_owned();
            self.results
                .track(name, self.carry_out(hub, it, &bar))
                .await
        };
        let outcomes = self.batch.run("drain", plans, carry_out).await;
        bar.finish_and_clear();
        let undrained = count - outcomes.done.len();
        Ok((outcomes.done.into_iter().flatten().collect(), undrained))
    }

    fn workloads(&self) -> Fate {
        if self.keep_workloads {
            Fate::Kept
        } else {
            Fate::Removed
        }
    }

    async fn plan<'a>(
        &self,
        hub: &'a Hub<'_>,
        target: Target,
        has_admin: bool,
    ) -> Result<Planned<'a>> {
        let named = Target::Named(target.name().to_owned());
        let retiree = match target.guarded(hub).await {
            Ok(Some(guarded)) => Ok(Retiree::Guarded(guarded.into())),
            Ok(None) => target.cluster(hub).await.map(Retiree::Member),
            Err(error) => Err(error),
        };
        let retiree = match retiree {
            Err(fleet_registry::Error::NoSuchCluster { .. })
                if has_admin || self.ignore_not_found =>
            {
                return Ok(Planned(named, None));
            }
            other => other?,
        };
        let is_managed = matches!(&retiree, Retiree::Member(it) if it.managed().is_some());
        ensure!(
            !is_managed || has_admin || self.hub_only || self.keep_credential,
            "it joined through OCM, so its detach takes the member's kubeconfig with --kubeconfig-path, or --hub-only"
        );
        let plan = async {
            let drain = Drain::plan(hub, retiree).await?;
            if drain.blockers.is_empty() && self.dry_run.mode != DryRun::Client {
                drain.rehearse(self.workloads()).await?;
            }
            Ok(drain)
        };
        let drain = hub.global.long_deadline().run(plan).await;
        let drain = drain.map_err(|error| with_advice(error, named.name()))?;
        let in_the_way = drain
            .blockers
            .iter()
            .map(|it| format!("{}free it of {it}", Refusal::WAY_OUT));
        ensure!(
            drain.blockers.is_empty(),
            "a drain may not delete {} of its users{}",
            drain.blockers.len(),
            String::from_iter(in_the_way)
        );
        Ok(Planned(named, Some(drain)))
    }

    fn show(&self, drain: &Drain<'_>) -> Result<()> {
        let name = drain.name();
        if drain.rounds.is_empty() {
            return self
                .results
                .line(format_args!("nothing uses cluster \"{name}\""));
        }
        self.results.line(format_args!(
            "draining cluster \"{name}\" deletes, in this order:"
        ))?;
        for (round, steps) in (1..).zip(&drain.rounds) {
            for step in steps {
                (self.results).line(format_args!(
                    "  {round}. {}, {}",
                    step.user,
                    self.fate(step)
                ))?;
            }
        }
        Ok(())
    }

    fn fate(&self, step: &Step) -> String {
        match step.workloads.why_kept {
            _ if step.follows => "which goes with its Application".into(),
            _ if step.is_terminating => "which is being deleted already".into(),
            _ if self.keep_workloads => "leaving its workloads".into(),
            Some(why) => format!("leaving its workloads, since {why}"),
            None => "with its workloads".into(),
        }
    }

    /// Gives nothing in a dry run, whose detach the hub would refuse.
    async fn carry_out(
        &self,
        hub: &Hub<'_>,
        planned: Planned<'_>,
        bar: &ProgressBar,
    ) -> Result<Option<Target>> {
        let (name, dry_run) = (planned.0.name().to_owned(), self.dry_run.mode);
        let Planned(target, Some(drain)) = planned else {
            return Ok(Some(planned.0));
        };
        if dry_run.is_on() {
            return self.report(&name, false).map(|()| None);
        }
        let staying = drain.steps().filter(|it| it.workloads.why_kept.is_some());
        let staying = Vec::from_iter(staying.map(|it| it.user.clone()));
        let deleted = RefCell::new(Vec::new());
        let tell = |progress: Progress<'_>| match progress {
            Progress::Deleted(user) => deleted.borrow_mut().push(user.clone()),
            Progress::Gone => bar.inc(1),
        };
        let drained = drain
            .carry_out(self.workloads(), hub.global.long_deadline(), tell)
            .await;
        if drained.is_err() && !deleted.borrow().is_empty() {
            let deleted = first_few(&deleted.borrow(), NAMED);
            ui::warn(format_args!(
                "{name}: before it stopped, the drain deleted {deleted}"
            ));
        }
        let drained = drained.map_err(|error| with_advice(error, &name))?;
        let (left, others) = (
            first_few(&staying, NAMED),
            first_few(&drained.deleted_by_others, NAMED),
        );
        if self.keep_workloads && !others.is_empty() {
            ui::warn(format_args!(
                "{name}: the deletion of {others} began before this drain, so some of those workloads may be gone"
            ));
        } else if !self.keep_workloads && !left.is_empty() {
            ui::warn(format_args!(
                "{name}: the workloads of {left} are still running there"
            ));
        }
        self.results
            .line(output::result_line(dry_run, &name, "drained"))?;
        Ok(Some(match drained.retiree {
            Retiree::Member(cluster) => Target::Listed(cluster),
            Retiree::Guarded(_) => target,
        }))
    }
}

fn with_advice(error: DrainError, cluster: &str) -> Error {
    let again = format!("kubectl fleet detach {cluster} --drain");
    let ways_out = match error {
        DrainError::Failed(error) => return error.into(),
        DrainError::UsageUnknown(_) => vec!["drain it, you must be allowed to list, get and delete its users".to_owned()],
        DrainError::Unguarded(_) => vec!["mend that, see `kubectl fleet doctor`; nothing was deleted".to_owned()],
        DrainError::Changed(_) => vec!["see the new plan, run this again; the cluster and its credential stay".to_owned()],
        DrainError::CameBack(_) => vec!["go on, stop whatever makes it, and run this again; the cluster and its credential stay".to_owned()],
        DrainError::Unfinished(_) => vec![
            "wait longer, run this again; the cluster and its credential stay".to_owned(),
            format!("give up on their workloads, as for a member that is dead, run `{again} --keep-workloads`"),
            format!("cut off what even that leaves, run `kubectl fleet detach {cluster} --force`"),
        ],
    };
    anyhow!(
        [vec![error.to_string()], ways_out]
            .concat()
            .join(Refusal::WAY_OUT)
    )
}

fn progress_bar(total: usize) -> ProgressBar {
    match ProgressStyle::with_template("{bar:20} {pos}/{len} users gone, {elapsed}") {
        Ok(style) if total > 0 => {
            let bar = ui::show(ProgressBar::new(total as u64).with_style(style));
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        }
        _ => ProgressBar::hidden(),
    }
}
