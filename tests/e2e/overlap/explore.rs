//! Choosing schedules, and running them side by side.
//!
//! Nothing is assumed of a command's steps. Each run learns them, and plans the runs that follow from it.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::footprint::Footprint;
use crate::invariants::{self, Violation};
use crate::operations::Pair;
use crate::report::{self, Report};
use crate::schedule::{Move, Schedule, Side};
use crate::stage::{Lane, Stage};
use crate::world::{World, world, world_with_copies};

/// A command that is killed at its first write, after one step, has done nothing.
const FIRST_KILL: usize = 2;

pub enum Plan {
    /// These moves, and then each command to its end.
    Replay(Schedule),
    /// Every order that begins with `prefix`, less those that the sleep set rules out.
    Search {
        prefix: Vec<Side>,
        /// The step that another run takes in place of the last of `prefix`.
        asleep: Option<Footprint>,
    },
    /// The other command runs whole after `gap` steps of `outer`. The same follows for each later
    /// gap and, if `kills`, with each kill of `outer` from the gap on.
    Nest {
        outer: Side,
        gap: usize,
        kills: bool,
    },
    /// `victim` dies after `steps` steps, and the other runs whole after `gap` of them.
    Kill {
        victim: Side,
        gap: usize,
        steps: usize,
    },
    /// A random order, from this seed.
    Walk(u64),
}

impl Plan {
    pub fn all(pairs: &[Pair]) -> Vec<(Pair, Self)> {
        let mut plans = Vec::new();
        for &pair in pairs.iter().rev() {
            plans.extend(Self::nested(pair, true));
            // With an operation beside itself, it is all one which starts.
            let prefix = match pair.distinct_sides() {
                [only] => vec![*only],
                _ => Vec::new(),
            };
            let asleep = None;
            plans.push((pair, Self::Search { prefix, asleep }));
        }
        plans
    }

    /// Either command whole, at each point of the other.
    pub fn nested(pair: Pair, kills: bool) -> Vec<(Pair, Self)> {
        let sides = pair.distinct_sides().iter();
        (sides.map(|&outer| {
            (
                pair,
                Self::Nest {
                    outer,
                    gap: 0,
                    kills,
                },
            )
        }))
        .collect()
    }

    /// So many walks of each pair. Each may be followed by one run with a kill.
    pub fn sample(pairs: &[Pair], seed: u64, walks: u64) -> Vec<(Pair, Self)> {
        let walks = pairs.iter().flat_map(|&pair| {
            (0..walks).map(move |walk| (pair, hash((seed, pair.to_string(), walk))))
        });
        walks.map(|(pair, seed)| (pair, Self::Walk(seed))).collect()
    }

    /// Runs one schedule, and returns the plans that follow from it.
    async fn run(self, stage: &mut Stage<'_>) -> Result<Vec<Self>> {
        match self {
            Self::Replay(schedule) => replay(stage, schedule).await,
            Self::Search { prefix, asleep } => search(stage, prefix, asleep).await,
            Self::Nest { outer, gap, kills } => nest(stage, outer, gap, kills).await,
            Self::Kill { victim, gap, steps } => kill(stage, victim, gap, steps).await,
            Self::Walk(seed) => walk(stage, seed).await,
        }
    }
}

/// Runs every plan, whatever fails on the way.
pub async fn run(plans: Vec<(Pair, Plan)>) -> Result<Report> {
    let world = world().await?;
    // A schedule spends much of its time waiting.
    let lanes = 3 * std::thread::available_parallelism()?.get().min(8);
    let lanes = (0..lanes).map(|_| Lane::new(world));
    run_in(world, lanes.collect::<Result<_>>()?, plans).await
}

/// The same beside the `publish` controller, one schedule at a time.
pub async fn run_with_copies(plans: Vec<(Pair, Plan)>) -> Result<Report> {
    let world = world_with_copies().await?;
    run_in(world, vec![Lane::publishing(world).await?], plans).await
}

async fn run_in(
    world: &World,
    mut idle: Vec<Lane>,
    mut plans: Vec<(Pair, Plan)>,
) -> Result<Report> {
    let (mut report, mut busy) = (Report::default(), FuturesUnordered::new());
    loop {
        while !plans.is_empty()
            && let Some(lane) = idle.pop()
            && let Some((pair, plan)) = plans.pop()
        {
            busy.push(async move { (run_one(world, &lane, pair, plan).await, lane) });
        }
        let Some((outcome, lane)) = busy.next().await else {
            return Ok(report);
        };
        idle.push(lane);
        let (judged, next) = outcome?;
        plans.extend(next.into_iter().map(|plan| (judged.history.pair, plan)));
        report.add(&judged);
    }
}

async fn run_one(
    world: &World,
    lane: &Lane,
    pair: Pair,
    plan: Plan,
) -> Result<(report::Judged, Vec<Plan>)> {
    let is_replay = matches!(plan, Plan::Replay(_));
    let mut stage = Stage::new(lane, pair).await?;
    let next = plan.run(&mut stage).await;
    let history = stage.close().await?;
    if is_replay {
        report::show(&history);
    }
    let mut violations = invariants::judge(&history, &world.lasting_marks);
    violations.extend(invariants::failed_alone(&history).map(|it| (Violation::FailedAlone, it)));
    let next = next.unwrap_or_else(|error| {
        violations.insert(Violation::NotRun, format!("{error:#}"));
        Vec::new()
    });
    Ok((
        report::Judged {
            history,
            violations,
        },
        next,
    ))
}

async fn replay(stage: &mut Stage<'_>, schedule: Schedule) -> Result<Vec<Plan>> {
    for next in schedule.0 {
        match next {
            Move::Step(side) => stage.steps(side, 1).await?,
            Move::Kill(side) => stage.kill(side),
        }
    }
    stage.finish(Side::First).await?;
    stage.finish(Side::Second).await?;
    Ok(Vec::new())
}

/// A search with sleep sets. Where either command may step, this run takes one and leaves the other
/// to a later run. There the step taken here sleeps until one that it depends on has been taken, since
/// up to then it could lead only to states that this run and its successors reach.
async fn search(
    stage: &mut Stage<'_>,
    mut path: Vec<Side>,
    mut asleep: Option<Footprint>,
) -> Result<Vec<Plan>> {
    let mut side = path.pop().unwrap_or(Side::First);
    // A prefix leaves no choice of its last step.
    let mut is_forced = asleep.is_some() || stage.history.pair.distinct_sides().len() == 1;
    for &earlier in &path {
        stage.steps(earlier, 1).await?;
    }
    ensure!(
        stage.can_step(side) && stage.history.schedule.0.len() == path.len(),
        "a command took fewer steps than in an earlier run of the same moves"
    );
    let mut next = Vec::new();
    while stage.can_step(side) {
        let has_choice = !is_forced && asleep.is_none() && stage.can_step(side.other());
        let footprint = stage.step(side).await?;
        asleep = asleep.filter(|sleeper| sleeper.is_independent_of(&footprint));
        if has_choice {
            next.push(Plan::Search {
                prefix: [&path[..], &[side.other()]].concat(),
                asleep: Some(footprint),
            });
        }
        path.push(side);
        is_forced = false;
        if !stage.can_step(side) && asleep.is_none() {
            side = side.other();
        }
    }
    Ok(next)
}

async fn nest(stage: &mut Stage<'_>, outer: Side, gap: usize, kills: bool) -> Result<Vec<Plan>> {
    stage.steps(outer, gap).await?;
    let has_later_gap = stage.can_step(outer);
    let before = stage.history.last().snapshot.clone();
    stage.finish(outer.other()).await?;
    let had_effect = stage.history.last().snapshot != before;
    stage.finish(outer).await?;
    let victim = outer;
    // If the other ran first or left no trace, a later kill is that of a command by itself.
    let killed = (gap.max(FIRST_KILL)..stage.history.schedule.steps_of(victim))
        .filter(|&steps| kills && gap > 0 && (had_effect || steps == gap))
        .map(|steps| Plan::Kill { victim, gap, steps });
    let gap = gap + 1;
    let later = has_later_gap.then_some(Plan::Nest { outer, gap, kills });
    Ok(killed.chain(later).collect())
}

async fn kill(stage: &mut Stage<'_>, victim: Side, gap: usize, steps: usize) -> Result<Vec<Plan>> {
    stage.steps(victim, gap).await?;
    if gap < steps {
        stage.finish(victim.other()).await?;
        stage.steps(victim, steps - gap).await?;
    }
    stage.kill(victim);
    stage.finish(victim.other()).await?;
    stage.finish(victim).await?;
    Ok(Vec::new())
}

async fn walk(stage: &mut Stage<'_>, mut seed: u64) -> Result<Vec<Plan>> {
    let mut below = |bound: usize| {
        seed = hash(seed);
        (seed % bound as u64) as usize
    };
    while Side::BOTH.iter().all(|&side| stage.can_step(side)) {
        stage.step(Side::BOTH[below(2)]).await?;
    }
    stage.finish(Side::First).await?;
    stage.finish(Side::Second).await?;
    let schedule = &stage.history.schedule;
    let kill_points: Vec<_> = (Side::BOTH.into_iter())
        .flat_map(|side| (FIRST_KILL..schedule.steps_of(side)).map(move |steps| (side, steps)))
        .collect();
    if kill_points.is_empty() {
        return Ok(Vec::new());
    }
    let (victim, steps) = kill_points[below(kill_points.len())];
    let gap = 1 + below(steps);
    Ok(vec![Plan::Kill { victim, gap, steps }])
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
