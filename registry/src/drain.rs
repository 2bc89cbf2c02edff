//! Emptying a cluster before its detach. `fleet_tools::drain` decides what may be deleted.
//!
//! A drain keeps no record of its own, so one that was killed is simply planned again. Each object
//! is judged anew just before it is deleted, and on condition that it is unchanged since, so one
//! that has been pointed at another cluster meanwhile is never touched.

mod mark;
mod object;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleet_client::backoff::Backoff;
use fleet_core::text::first_few;
use fleet_tools::{
    Tool,
    argocd::{ApplicationSet, ArgoCluster, secrets_at},
    drain::{Blocker, Retirement, Step, rounds},
    rules::all_uses,
    usage::{Lookup, ObjectId, Usage, UsageUnknown, Use},
    workloads::ClusterRef,
};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::mark::Retiree;
use self::object::{Objects, State};
use crate::{
    copies::strays,
    deadline::{Deadline, OutOfTime},
    dry_run::DryRun,
    error::Error,
    registry::Registry,
    usage::application_sets,
};

/// How many of a cluster's users are read or deleted at once.
const WIDTH: usize = 16;
const POLL: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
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
    Changed(ObjectId),
    #[error("{0} was made again after its deletion")]
    CameBack(ObjectId),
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
pub enum Fate {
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

pub enum Progress<'a> {
    /// The drain has deleted this user, and now waits for its tool.
    Deleted(&'a ObjectId),
    Gone,
}

/// A cluster whose planned users have gone.
pub struct Drained {
    pub retiree: Retiree,
    /// Those that were being deleted, or gone, before the drain came to them.
    pub deleted_by_others: Vec<ObjectId>,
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
                all_uses(cluster.name(), usage, &sets)?,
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

        let uncovered = "it uses a copy that no publish entry covers; delete it, or add that entry";
        let mut blockers = Vec::from_iter(
            through_strays
                .iter()
                .map(|it| Blocker::new(&it.object, uncovered)),
        );
        if let Some(endpoint) = retiree.endpoint() {
            for namespace in registry.settings.integrations.namespaces_of(Tool::ArgoCd) {
                let others = secrets_at(&endpoint, namespace, usage)?;
                blockers.extend(facts.retirement().through(&others)?);
            }
        }
        let mut steps = Vec::new();
        let judged = stream::iter(&facts.users).map(|it| object::judge(&facts, &it.object));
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
    pub async fn rehearse(&self, workloads: Fate) -> Result<()> {
        self.retiree
            .clone()
            .mark(self.facts.registry, DryRun::Server)
            .await?;
        let writes =
            stream::iter(self.steps()).map(|it| object::rehearse(&self.facts, it, workloads));
        writes.buffer_unordered(WIDTH).try_collect().await
    }

    /// A protection that comes meanwhile stops it, and lets the ApplicationSets restore what has gone.
    pub async fn carry_out(
        mut self,
        workloads: Fate,
        deadline: Deadline,
        tell: impl Fn(Progress<'_>),
    ) -> Result<Drained> {
        let outcome = self.empty(workloads, deadline, tell).await;
        if outcome.is_err() && self.retiree.refuse_if_protected().is_err() {
            // A mark that stays only lapses a little later.
            let _ = self
                .retiree
                .set_mark(self.facts.registry, None, DryRun::Off)
                .await;
        }
        Ok(Drained {
            deleted_by_others: outcome?,
            retiree: self.retiree,
        })
    }

    /// Gives the users that went without this drain's doing.
    async fn empty(
        &mut self,
        workloads: Fate,
        deadline: Deadline,
        tell: impl Fn(Progress<'_>),
    ) -> Result<Vec<ObjectId>> {
        let (facts, retiree) = (&self.facts, &mut self.retiree);
        deadline
            .run(retiree.mark(facts.registry, DryRun::Off))
            .await?;
        mark::await_effect(facts, deadline).await?;

        let (mut by_others, mut later) = (Vec::new(), self.rounds.iter().flatten().count());
        for round in &self.rounds {
            let mut left =
                BTreeMap::from_iter(round.iter().map(|it| (&it.user, (it, State::Present))));
            let mut pauses = POLL;
            later -= round.len();
            let until_gone = async {
                while !left.is_empty() {
                    retiree.mark(facts.registry, DryRun::Off).await?;
                    let advance = async |(step, before)| {
                        let after = object::advance(facts, step, before, workloads).await?;
                        Ok::<_, DrainError>((step, before, after))
                    };
                    let looks = stream::iter(Vec::from_iter(left.values().copied())).map(advance);
                    let mut looks = looks.buffer_unordered(WIDTH);
                    while let Some((step, before, after)) = looks.try_next().await? {
                        left.insert(&step.user, (step, after));
                        if after.is_gone() {
                            left.remove(&step.user);
                            by_others
                                .extend((after == State::GoneByOthers).then(|| step.user.clone()));
                            tell(Progress::Gone);
                        } else if after != before {
                            tell(Progress::Deleted(&step.user));
                        }
                    }
                    pauses.wait().await;
                }
                Ok(())
            };
            match deadline.run(until_gone).await {
                Err(DrainError::Unfinished(_)) => {
                    let names = first_few(&Vec::from_iter(left.keys()), NAMED);
                    let reason = match later {
                        0 => format!("still there: {names}"),
                        _ => format!("still there: {names}; and {later} more, not yet deleted"),
                    };
                    let limit = deadline.limit();
                    return Err(OutOfTime::Waiting { limit, reason }.into());
                }
                other => other?,
            }
        }
        (deadline
            .renewed()
            .run(retiree.mark(facts.registry, DryRun::Off)))
        .await?;
        Ok(by_others)
    }
}
