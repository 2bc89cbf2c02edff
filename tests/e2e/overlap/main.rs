//! Two commands at once on one member, in every order of their writes, on a hub without the webhook.
//!
//! The plugin is a black box. It reaches the hub and the member through proxies that hold its writes,
//! and only one command runs at a time. A *step* is the start of a command or one of its writes, with
//! the reads that follow. A *schedule* is an order of steps. After each write the member's controllers
//! come to rest, and an administrator takes the snapshot by which [`invariants`] are judged.
//!
//! `FLEET_TEST_SCHEDULES=all` covers, for each pair in [`operations`]:
//!
//! - Without a kill, every order of the steps. Of orders that differ only by swapping independent
//!   steps (see [`footprint`]), one is run to its end; every state between two steps is still reached.
//! - With a kill, either command dies at each of its writes after the first, and that write never
//!   lands. The other runs whole: after the kill, or between any two earlier steps where it changes
//!   something. Then the victim is run again, whole.
//!
//! A second test runs schedules in the same way beside the [`publisher`], and a third runs one
//! command beside the [`keepers`]. [`entries`] has `publish` and `unpublish`.
//!
//! It does not cover three commands, two kills, a write that falls between two reads of one step, or
//! controllers that lag; [`known_faults`] has a test of the last. By default a seeded sample runs.
#![cfg(test)]

mod argocd;
mod entries;
mod explore;
mod footprint;
mod history;
mod invariants;
mod keepers;
mod known_faults;
mod operations;
mod publisher;
mod report;
mod schedule;
mod snapshot;
mod stage;
mod world;

use anyhow::{Context, Result, ensure};

use crate::explore::Plan;
use crate::operations::Pair;

/// Those in which a token is replaced beside each kind of rival.
const PAIRS_WITH_COPIES: &str = "rotate+rotate,overwrite+rotate,join+rotate,duplicate-b+rotate,\
    rotate+rename-b,rename-b+rotate-b,rotate+detach";

#[tokio::test]
async fn no_schedule_breaks_an_invariant() -> Result<()> {
    let report = explore::run(plans(Pair::all(), 2)?).await?;
    report::show(&report);
    report.verdict()
}

#[tokio::test]
async fn no_copy_of_a_living_cluster_holds_a_dead_token() -> Result<()> {
    let report = explore::run_with_copies(plans(named(PAIRS_WITH_COPIES)?, 1)?).await?;
    report::show(&report);
    report.verdict()
}

fn named(pairs: &str) -> Result<Vec<Pair>> {
    pairs.split(',').map(Pair::named).collect()
}

/// Unless the environment says otherwise, so many random `walks` for each of `pairs`.
fn plans(pairs: Vec<Pair>, walks: u64) -> Result<Vec<(Pair, Plan)>> {
    let pairs = setting("FLEET_TEST_PAIRS").map_or(Ok(pairs), |names| named(&names))?;
    let seed = seed()?;
    Ok(match setting("FLEET_TEST_SCHEDULES").as_deref() {
        None => Plan::sample(&pairs, seed, walks),
        Some("all") => Plan::all(&pairs),
        Some(schedule) => {
            ensure!(
                pairs.len() == 1,
                "to replay a schedule, name its one pair in FLEET_TEST_PAIRS"
            );
            vec![(pairs[0], Plan::Replay(schedule.parse()?))]
        }
    })
}

fn seed() -> Result<u64> {
    let seed = setting("FLEET_TEST_SEED").map_or(Ok(1), |seed| seed.parse());
    seed.context("FLEET_TEST_SEED must be a number")
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
