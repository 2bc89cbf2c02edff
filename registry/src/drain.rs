//! Emptying a cluster before its detach. `fleet_tools::drain` decides what may be deleted.
//!
//! A drain keeps no record of its own, so one that was killed is simply planned again. Each object
//! is judged anew just before it is deleted, and on condition that it is unchanged since, so one
//! that has been pointed at another cluster meanwhile is never touched.

mod mark;
mod object;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleet_core::text::first_few;
use fleet_tools::{
    argocd::{ApplicationSet, ArgoCluster},
    drain::{Blocker, Retirement, Step, rounds},
    rules::all_users,
    usage::{Lookup, Usage, UsageUnknown, Use, User},
    workloads::ClusterRef,
};
use futures::{StreamExt, TryStreamExt, lock::Mutex, stream};

pub use self::mark::Retiree;
use self::object::{Objects, State};
use crate::{
    copies::strays,
    deadline::{Deadline, OutOfTime, Wait},
    dry_run::DryRun,
    error::Error,
    registry::Registry,
    usage::application_sets,
};

/// How many of a cluster's users are read or deleted at once.
const WIDTH: usize = 16;
const NAMED: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum DrainError {
    #[error(transparent)]
    Failed(Error),
    #[error("cannot tell what uses it: {0}")]
    UsageUnknown(#[from] UsageUnknown),
    #[error("ApplicationSets would make its Applications again, since {0}")]
    Unguarded(String),
    #[error("{0} has changed since the plan was made")]
    Changed(User),
    #[error("{0} was made again after its deletion")]
    CameBack(User),
    #[error("{0}")]
    Unfinished(OutOfTime),
}

impl From<Error> for DrainError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<OutOfTime> for DrainError {
    fn from(error: OutOfTime) -> Self {
        Self::Unfinished(error)
    }
}

type Result<T> = std::result::Result<T, DrainError>;

/// What becomes of the workloads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workloads {
    /// Each user's tool does with them what it does at any deletion.
    Removed,
    Kept,
}

/// What was read to plan a drain, and serves to judge each object again.
struct Facts<'a> {
    registry: &'a Registry,
    name: ClusterRef,
    secrets: Vec<Arc<ArgoCluster>>,
    users: Vec<Use>,
    usage: &'a Usage,
    sets: Vec<ApplicationSet>,
    objects: Objects,
}

impl Facts<'_> {
    fn retirement(&self) -> Retirement<'_, Usage> {
        Retirement {
            cluster: &self.name,
            secrets: &self.secrets,
            users: &self.users,
            usage: self.usage,
            sets: &self.sets,
            registry: self.registry.namespace(),
        }
    }
}

pub struct Drain<'a> {
    /// Each begins when the one before is gone.
    pub rounds: Vec<Vec<Step>>,
    /// With any of these, the drain must not be carried out.
    pub blockers: Vec<Blocker>,
    retiree: Retiree,
    facts: Facts<'a>,
}

/// A cluster whose planned users have gone.
pub struct Drained {
    pub retiree: Retiree,
    /// Those that were being deleted, or gone, before the drain came to them.
    pub deleted_by_others: Vec<User>,
}

impl<'a> Drain<'a> {
    /// Writes nothing.
    pub async fn plan(registry: &'a Registry, retiree: Retiree) -> Result<Self> {
        retiree.refuse_if_protected()?;
        let (usage, name) = (registry.usage().await?, retiree.name());
        let secrets = match &retiree {
            Retiree::Member(cluster) => usage.argo_copies_of(cluster.name())?,
            Retiree::Guarded(guarded) => vec![Arc::new(guarded.cluster.clone())],
        };
        let sets = match secrets.is_empty() {
            true => Vec::new(),
            false => application_sets(&registry.client).await?,
        };
        let (users, through_strays) = match &retiree {
            Retiree::Member(cluster) => (
                all_users(cluster.name(), usage, &sets)?,
                strays::uses(registry, cluster, false).await?,
            ),
            Retiree::Guarded(guarded) => (guarded.uses_in(usage, &sets)?, Vec::new()),
        };
        let facts = Facts {
            objects: Objects::locate(&registry.client, &users).await?,
            registry,
            name,
            secrets,
            users,
            usage,
            sets,
        };
        mark::require_hook(&facts).await?;

        let mut blockers = Vec::from_iter(through_strays.iter().map(|it| Blocker {
            user: User::clone(&it.user),
            reason:
                "it uses a copy that no publish entry covers; delete it, or add that entry".into(),
        }));
        let mut steps = Vec::new();
        let judged = stream::iter(&facts.users).map(|it| object::judge(&facts, &it.user));
        for judged in judged.buffered(WIDTH).try_collect::<Vec<_>>().await? {
            match judged {
                Some(Ok(step)) => steps.push(step),
                Some(Err(blocker)) => blockers.push(blocker),
                None => {}
            }
        }
        Ok(Self {
            rounds: rounds(steps),
            blockers,
            retiree,
            facts,
        })
    }

    pub fn name(&self) -> &ClusterRef {
        &self.facts.name
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.rounds.iter().flatten()
    }

    /// Has the hub judge each write as a dry run, so that a missing permission stops no drain halfway.
    pub async fn rehearse(&self, workloads: Workloads) -> Result<()> {
        self.retiree
            .clone()
            .mark(self.facts.registry, DryRun::Server)
            .await?;
        let writes =
            stream::iter(self.steps()).map(|it| object::rehearse(&self.facts, it, workloads));
        writes.buffer_unordered(WIDTH).try_collect().await
    }

    /// `on_gone` is called for each user that has gone.
    pub async fn carry_out(
        self,
        workloads: Workloads,
        deadline: Deadline,
        on_gone: impl Fn(),
    ) -> Result<Drained> {
        let (facts, mut retiree) = (&self.facts, self.retiree);
        retiree.mark(facts.registry, DryRun::None).await?;
        mark::await_effect(facts, deadline).await?;

        let mut deleted_by_others = BTreeSet::new();
        let retiree = Mutex::new(retiree);
        for (index, round) in self.rounds.iter().enumerate() {
            let later = self.rounds[index + 1..].iter().flatten().count();
            let states = BTreeMap::from_iter(round.iter().map(|it| (&it.user, State::Present)));
            let states = Mutex::new(states);
            let look = || async {
                retiree
                    .lock()
                    .await
                    .mark(facts.registry, DryRun::None)
                    .await?;
                let mut states = states.lock().await;
                let left = round
                    .iter()
                    .filter_map(|it| Some((it, *states.get(&it.user)?)));
                let left = Vec::from_iter(left.filter(|(_, state)| !state.is_gone()));
                let advance = async |(step, state): (&'_ Step, State)| {
                    let state = object::advance(facts, step, state, workloads).await?;
                    Ok::<_, DrainError>((step.user.clone(), state))
                };
                let mut advanced = stream::iter(left).map(advance).buffer_unordered(WIDTH);
                while let Some((user, state)) = advanced.try_next().await? {
                    states.get_mut(&user).into_iter().for_each(|it| *it = state);
                    state.is_gone().then(&on_gone);
                }
                let left = states.iter().filter(|(_, state)| !state.is_gone());
                Ok::<_, DrainError>(what_is_left(
                    &Vec::from_iter(left.map(|(user, _)| user)),
                    later,
                ))
            };
            deadline.wait_for(look).await?;
            let by_others = states
                .into_inner()
                .into_iter()
                .filter(|(_, it)| *it == State::GoneByOthers);
            deleted_by_others.extend(by_others.map(|(user, _)| user.clone()));
        }
        let mut retiree = retiree.into_inner();
        retiree.mark(facts.registry, DryRun::None).await?;
        Ok(Drained {
            retiree,
            deleted_by_others: deleted_by_others.into_iter().collect(),
        })
    }
}

/// `later` users wait for their turn.
fn what_is_left(left: &[impl std::fmt::Display], later: usize) -> Wait<()> {
    let names = first_few(left, NAMED);
    match (left, later) {
        ([], _) => Wait::Done(()),
        (_, 0) => Wait::Because(format!("still there: {names}")),
        _ => Wait::Because(format!(
            "still there: {names}; and {later} more, not yet deleted"
        )),
    }
}
