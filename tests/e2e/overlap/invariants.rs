//! What must hold in every schedule. Both commands may fail, so long as nothing is lost.

mod promises;

use std::collections::{BTreeMap, BTreeSet};

use crate::argocd;
use crate::history::{ClusterId, History};
use crate::operations::Effect;
use crate::schedule::Side;
use crate::snapshot::{is_cluster, token_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A cluster that nobody detached left the hub.
    ClusterLost,
    /// A cluster that nobody detached has a token that does not work.
    DeadCredential,
    /// So has a copy of such a cluster.
    DeadCopy,
    /// Argo CD's own Secret was changed, or left for the controller to delete while it is in use.
    ArgoCdsSecretLost,
    /// One cluster ended under two names, or the member did without `--allow-duplicate`.
    StaysTwo,
    /// A command exited 0, and what it promises is not so.
    UntrueSuccess,
    /// A revoked token works again.
    TokenRevived,
    /// Without a kill, a reservation or a mark of half-done work stayed on the hub.
    Leftover,
    /// A command ended with neither 0 nor 1.
    Crash,
    /// The schedule could not be run to its end.
    NotRun,
    /// A command failed though nothing had changed since the start, so the schedule tested no overlap.
    FailedAlone,
}

/// The first instance of each kind of violation, in words.
pub type Violations = BTreeMap<Violation, String>;

pub fn judge(history: &History, lasting_marks: &BTreeSet<String>) -> Violations {
    let mut checks = vec![
        (Violation::ClusterLost, lost_cluster(history)),
        (Violation::DeadCredential, dead_credential(history)),
        (Violation::DeadCopy, dead_copy(history)),
        (Violation::ArgoCdsSecretLost, argocd::lost(history)),
        (Violation::TokenRevived, revived_token(history)),
        (Violation::UntrueSuccess, promises::broken(history)),
        (Violation::Crash, crash(history)),
    ];
    if history.is_complete() {
        checks.push((Violation::StaysTwo, two_names(history)));
        if !history.schedule.has_kill() {
            checks.push((Violation::Leftover, leftover(history, lasting_marks)));
        }
    }
    (checks.into_iter())
        .filter_map(|(violation, found)| Some((violation, found?)))
        .collect()
}

/// Whether, at this frame, a detach of one of the cluster's names is under way or takes its last step.
fn is_being_detached(history: &History, id: ClusterId, frame: usize) -> bool {
    Side::BOTH.into_iter().any(|side| {
        let run = history.run(side);
        matches!(history.pair.effect(side), Effect::Detach(name) if history.ever_named(id, name))
            && run.started.is_some_and(|started| started <= frame)
            && run.exit.is_none_or(|exit| frame <= exit.frame)
    })
}

fn lost_cluster(history: &History) -> Option<String> {
    (history.steps().zip(1..)).find_map(|((before, after), index)| {
        let (name, _) = before.clusters.iter().find(|&(_, &id)| {
            // A join that goes on to fail may take back the cluster that it made.
            let made = history.frames.iter().find(|it| !it.names_of(id).is_empty());
            let is_undone = made
                .and_then(|frame| frame.side)
                .is_some_and(|maker| after.side == Some(maker) && !history.run(maker).succeeded());
            after.names_of(id).is_empty() && !is_undone && !is_being_detached(history, id, index)
        })?;
        Some(format!(
            "step {index} removed the last Secret of \"{name}\""
        ))
    })
}

fn dead_credential(history: &History) -> Option<String> {
    let last = history.frames.len() - 1;
    history
        .frames
        .iter()
        .enumerate()
        .find_map(|(index, frame)| {
            let is_end = index == last && history.is_complete();
            let (name, _) = frame.clusters.iter().find(|&(name, &id)| {
                !frame.works(name) && (is_end || !is_being_detached(history, id, index))
            })?;
            Some(format!(
                "after step {index}, the token of \"{name}\" is dead"
            ))
        })
}

fn dead_copy(history: &History) -> Option<String> {
    history.copies.iter().find_map(|(index, copy)| {
        let (frame, id) = (history.frames.get(*index)?, history.holder_of(&copy.token)?);
        let is_living = !frame.names_of(id).is_empty() && !is_being_detached(history, id, *index);
        (is_living && !frame.snapshot.member.accepts(&copy.token))
            .then(|| format!("after step {index}, the token in {} is dead", copy.secret))
    })
}

fn revived_token(history: &History) -> Option<String> {
    let mut revoked = BTreeSet::new();
    for ((before, after), index) in history.steps().zip(1..) {
        let (old, new) = (&before.snapshot.member, &after.snapshot.member);
        if revoked.iter().any(|token: &&str| new.accepts(token)) {
            return Some(format!("step {index} made a revoked token work again"));
        }
        let tokens = old.tokens.values().filter_map(token_in);
        revoked.extend(tokens.filter(|token| old.accepts(token) && !new.accepts(token)));
    }
    None
}

fn crash(history: &History) -> Option<String> {
    Side::BOTH.into_iter().find_map(|side| {
        let code = history.run(side).exit?.code;
        (!matches!(code, Some(0 | 1))).then(|| format!("command {side} ended with {code:?}"))
    })
}

/// Both commands may fail, so the other invariants would hold in a set-up that refuses everything.
pub fn failed_alone(history: &History) -> Option<String> {
    let start = &history.frames[0].snapshot;
    Side::BOTH.into_iter().find_map(|side| {
        let (Effect::Rename(name, _)
        | Effect::Detach(name)
        | Effect::Rotate(name)
        | Effect::Label(name)
        | Effect::Protect(name)
        | Effect::EndLeak(name)) = history.pair.effect(side)
        else {
            return None;
        };
        start.cluster(name)?;
        let exit = history.run(side).exit.filter(|exit| exit.code != Some(0))?;
        let mut until_exit = history.frames[..=exit.frame].iter();
        (until_exit.all(|frame| frame.snapshot == *start))
            .then(|| format!("command {side} failed in the start state"))
    })
}

fn two_names(history: &History) -> Option<String> {
    let end = history.last();
    // To the plugin, the cluster that is replaced is another member, which may stay under a new name.
    let may_duplicate = (history.pair.effects().iter())
        .any(|effect| matches!(effect, Effect::JoinDuplicate(_) | Effect::Replace(_)));
    let distinct: BTreeSet<_> = end.clusters.values().collect();
    let allowed = if may_duplicate { distinct.len() } else { 1 };
    (end.clusters.len() > allowed).then(|| format!("it ended as {:?}", end.clusters.keys()))
}

fn leftover(history: &History, lasting_marks: &BTreeSet<String>) -> Option<String> {
    let end = &history.last().snapshot;
    if let Some((name, _)) = end.hub.iter().find(|(_, secret)| !is_cluster(secret)) {
        return Some(format!("the Secret {name} stays, and is no cluster"));
    }
    if end.argocd.as_ref().is_some_and(argocd::is_half_imported) {
        return Some("Argo CD's Secret stays half imported".to_owned());
    }
    let marks = end.marks();
    let mark = marks.difference(lasting_marks).next()?;
    Some(format!("{mark} stays, which no operation leaves by itself"))
}
