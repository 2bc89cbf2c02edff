//! What each command promises by exit code 0.
//!
//! A promise need only have held at some moment of the command's life, since the other may act on
//! its result. The remaining invariants see to it that nothing else undoes that result.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleet_registry::backup::Backup;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::argocd;
use crate::history::{Frame, History};
use crate::operations::{Effect, FORMER_ID, MOVED_TO, PROTECTED, label_of};
use crate::schedule::Side;
use crate::snapshot::token_in;

pub fn broken(history: &History) -> Option<String> {
    Side::BOTH.into_iter().find_map(|side| {
        let run = history.run(side);
        let exit = run.exit.filter(|_| run.succeeded())?;
        let success = Success {
            history,
            side,
            life: &history.frames[run.started?..=exit.frame],
            at_exit: &history.frames[exit.frame],
        };
        let why = success.check().err()?;
        Some(format!("command {side} exited 0, but {why}"))
    })
}

struct Success<'a> {
    history: &'a History,
    side: Side,
    life: &'a [Frame],
    at_exit: &'a Frame,
}

impl Success<'_> {
    fn check(&self) -> Result<()> {
        match self.history.pair.effect(self.side) {
            Effect::Join(name) | Effect::JoinDuplicate(name) | Effect::Restore(name) => {
                self.joined(name)
            }
            Effect::EndLeak(_) => self.ended_leak(),
            Effect::Backup => self.backed_up(),
            Effect::Overwrite(name) | Effect::Rotate(name) => self.replaced_token(name),
            Effect::Rename(old, new) => self.renamed(old, new),
            Effect::Detach(name) => self.detached(name),
            Effect::Label(_) => {
                let label = label_of(self.side);
                self.edited(|secret| secret.labels().contains_key(&label))
            }
            Effect::Protect(_) => {
                let is_protected = |secret: &Secret| secret.annotations().contains_key(PROTECTED);
                self.edited(is_protected)?;
                let mut end = self.history.last().snapshot.hub.values();
                ensure!(end.any(is_protected), "the cluster has gone");
                Ok(())
            }
            Effect::Endpoint(_) => self.edited(|secret| {
                let endpoint = secret.data.iter().filter_map(|data| data.get("endpoint"));
                endpoint
                    .map(|it| String::from_utf8_lossy(&it.0))
                    .any(|it| it.contains(MOVED_TO))
            }),
            Effect::Import => {
                ensure!(
                    argocd::is_imported(&self.at_exit.snapshot),
                    "Argo CD's Secret is no copy"
                );
                self.edited(|secret| secret.annotations().contains_key(argocd::IMPORTED_FROM))
            }
            Effect::Replace(name) => {
                self.joined(name)?;
                self.edited(|secret| !secret.annotations().values().any(|it| it == FORMER_ID))
            }
        }
    }

    fn own_steps(&self) -> impl Iterator<Item = (&Frame, &Frame)> {
        (self.history.steps()).filter(|(_, after)| after.side == Some(self.side))
    }

    fn joined(&self, name: &str) -> Result<()> {
        ensure!(
            self.life.iter().any(|frame| frame.works(name)),
            "\"{name}\" never had a working token"
        );
        Ok(())
    }

    fn replaced_token(&self, name: &str) -> Result<()> {
        let swaps: Vec<_> = (self.own_steps())
            .filter(|(before, after)| before.token_of(name) != after.token_of(name))
            .collect();
        ensure!(
            swaps.iter().any(|(_, after)| after.works(name)),
            "it stored no working token"
        );
        let mut replaced = swaps.iter().filter_map(|(before, _)| before.token_of(name));
        ensure!(
            !replaced.any(|token| self.at_exit.snapshot.member.accepts(token)),
            "the token that it replaced still works"
        );
        Ok(())
    }

    fn ended_leak(&self) -> Result<()> {
        let mut earlier = self.life[0]
            .snapshot
            .member
            .tokens
            .values()
            .filter_map(token_in);
        ensure!(
            !earlier.any(|token| self.at_exit.snapshot.member.accepts(token)),
            "an earlier token still works"
        );
        Ok(())
    }

    /// For as long as the cluster stays in the fleet, unless it was named as having no backup token.
    fn backed_up(&self) -> Result<()> {
        let (output, end) = (&self.history.run(self.side).output, self.history.last());
        let file = output
            .split_whitespace()
            .find(|word| word.ends_with("fleet.json"));
        let backup = Backup::parse(&std::fs::read(file.context("it names no file")?)?)?;
        ensure!(
            backup.clusters.len() == 1,
            "it saved {} clusters",
            backup.clusters.len()
        );
        let token = str::from_utf8(&backup.clusters[0].data["token"].0)?;
        let is_excused = end.clusters.is_empty() || output.contains("has no backup token");
        ensure!(
            is_excused || end.snapshot.member.accepts(token),
            "the saved token is dead"
        );
        Ok(())
    }

    fn renamed(&self, old: &str, new: &str) -> Result<()> {
        let mut arrived = self.life.iter().filter_map(|frame| frame.clusters.get(new));
        ensure!(
            arrived.any(|id| {
                self.history.ever_named(*id, old) && self.at_exit.clusters.get(old) != Some(id)
            }),
            "\"{old}\" did not become \"{new}\""
        );
        let other = self.side.other();
        let is_rival = match self.history.pair.effect(other) {
            Effect::Detach(name) => name == old,
            Effect::Rename(from, to) => from == old && to != new,
            _ => false,
        };
        ensure!(
            !is_rival || !self.history.run(other).succeeded(),
            "so did the other, which took \"{old}\" elsewhere"
        );
        Ok(())
    }

    fn detached(&self, name: &str) -> Result<()> {
        if !self.history.is_complete() {
            return Ok(());
        }
        let end = self.history.last();
        // There are two if a join took the name again.
        let bearers: BTreeSet<_> = (self.life.iter())
            .filter_map(|frame| frame.clusters.get(name))
            .collect();
        ensure!(
            bearers.is_empty() || bearers.iter().any(|&&id| end.names_of(id).is_empty()),
            "the cluster survives, among {:?}",
            end.clusters.keys()
        );
        // A detach may leave the token if it warns of that. A rerun no longer knows of the token.
        let run = self.history.run(self.side);
        let is_excused = run.was_killed || run.output.to_lowercase().contains("warning");
        let mut removed = (self.own_steps())
            .filter(|(_, after)| !after.clusters.contains_key(name))
            .filter_map(|(before, _)| before.token_of(name));
        ensure!(
            is_excused || !removed.any(|token| end.snapshot.member.accepts(token)),
            "the cluster's token still works, and it gave no warning"
        );
        Ok(())
    }

    /// Some cluster got the edit, and has it still under whatever name it ends with.
    fn edited(&self, shows_edit: impl Fn(&Secret) -> bool) -> Result<()> {
        let has_edit =
            |frame: &Frame, name: &str| frame.snapshot.cluster(name).is_some_and(&shows_edit);
        let edited: BTreeSet<_> = (self.life.iter())
            .flat_map(|frame| (frame.clusters.iter()).filter(|(name, _)| has_edit(frame, name)))
            .map(|(_, id)| id)
            .collect();
        ensure!(!edited.is_empty(), "no cluster got the edit");
        let end = self.history.last();
        for (name, id) in end.clusters.iter().filter(|_| self.history.is_complete()) {
            ensure!(
                !edited.contains(id) || has_edit(end, name),
                "\"{name}\" ends without the edit"
            );
        }
        Ok(())
    }
}
