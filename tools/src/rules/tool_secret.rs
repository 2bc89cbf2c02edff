//! The verdict on a write to a Secret that a tool reads: one of Argo CD's own clusters, or a copy.
//!
//! Most writes are judged from the Secret alone, and fresh evidence is costly. So a verdict may ask
//! for a piece of [`Evidence`], and the caller fetches that and asks again.

#[cfg(test)]
mod tests;

use fleet_core::{
    keys::annotation::FORCE_DETACH_UNTIL,
    labels::Labels,
    rules::{Disruption, Refusal, is_forced, require_unprotected},
    text::printable,
};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;

use super::{
    EditedSecret,
    in_use::{WayOutInputs, require_unused},
    require_application_sets_acknowledged,
};
use crate::{
    Tool,
    argocd::{ApplicationSet, ArgoCluster, ArgoCopy, ArgoEdit, holds_argocds_token},
    copies::{Format, cluster_of, is_importing},
    usage::{Lookup, UsageUnknown, Use},
};

/// A create, an update or a delete.
pub struct SecretWrite<'a> {
    pub old: Option<&'a Secret>,
    /// The Secret as the write would leave it. For a delete, that is `old` again.
    pub secret: &'a Secret,
    pub is_delete: bool,
    pub namespace: &'a str,
    /// Whether a `guard` entry names the namespace.
    pub is_guarded: bool,
    /// Whether the `publish` controller makes the write.
    pub is_by_controller: bool,
    pub now: Timestamp,
}

pub struct Evidence<'a, Cached, Fresh> {
    /// What the watches know, which may be stale.
    pub cached: &'a Cached,
    pub application_sets: Option<&'a [ApplicationSet]>,
    pub fresh_usage: Option<&'a Fresh>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// Allowed only by the override. The text says what was done, for the log.
    Forced(String),
    Refuse(Refusal),
    NeedsSets,
    NeedsUsage,
}

impl From<Result<(), Refusal>> for Verdict {
    fn from(judged: Result<(), Refusal>) -> Self {
        judged.map_or_else(Self::Refuse, |()| Self::Allow)
    }
}

impl SecretWrite<'_> {
    /// What messages call the Secret.
    pub fn subject(&self) -> String {
        format!("Secret {}", self.guarded_name())
    }

    /// Whether somebody other than the controller deletes a copy that Argo CD reads.
    pub fn deletes_an_argocd_copy(&self) -> bool {
        self.is_delete
            && !self.is_by_controller
            && cluster_of(self.secret).is_some()
            && self.before().is_some()
    }

    pub fn judge(
        &self,
        evidence: &Evidence<'_, impl Lookup, impl Lookup>,
    ) -> Result<Verdict, UsageUnknown> {
        let total_loss = self.total_loss();
        if let Err(refusal) = self.require_unprotected(total_loss) {
            return Ok(Verdict::Refuse(refusal));
        }
        let Some(how) = total_loss else {
            return self.judge_for_argocd(None, evidence);
        };
        if self.is_forced() {
            return Ok(Verdict::Forced(format!(
                "took {} from its users",
                self.subject()
            )));
        }
        if self.before().is_none() {
            return self.judge_for_other_tools(how, evidence.fresh_usage);
        }
        let is_taken_out = self.after().is_none() && !self.is_by_controller;
        let with_token = self
            .old
            .filter(|old| is_taken_out && holds_argocds_token(old));
        if let Some(cluster) = with_token.and_then(cluster_of) {
            let Some(usage) = evidence.fresh_usage else {
                return Ok(Verdict::NeedsUsage);
            };
            let uses = usage.uses_of(cluster)?;
            if let Err(refusal) = self.require_unused(Disruption::SharedAccount, &uses) {
                return Ok(Verdict::Refuse(refusal));
            }
        }
        self.judge_for_argocd(Some(how), evidence)
    }

    /// One of Argo CD's own clusters is protected on its own Secret. A copy's protection is its cluster's.
    fn require_unprotected(&self, total_loss: Option<Disruption>) -> Result<(), Refusal> {
        let (Some(old), Some(before)) = (self.old, self.before()) else {
            return Ok(());
        };
        let is_renamed = self.after().is_some_and(|it| it.name != before.name);
        if cluster_of(old).is_some() || total_loss.is_none() && !is_renamed {
            return Ok(());
        }
        require_unprotected(&self.guarded_name(), old.annotations())
    }

    /// What commands call one of Argo CD's own clusters.
    fn guarded_name(&self) -> String {
        format!(
            "{}/{:.253}",
            self.namespace,
            printable(&self.secret.name_any())
        )
    }

    /// The objects of these tools name a copy in their own namespace.
    fn judge_for_other_tools(
        &self,
        how: Disruption,
        usage: Option<&impl Lookup>,
    ) -> Result<Verdict, UsageUnknown> {
        let name = self.secret.name_any();
        let Some((tool, cluster)) = named_for(&name) else {
            return Ok(Verdict::Allow);
        };
        let Some(usage) = usage else {
            return Ok(Verdict::NeedsUsage);
        };
        let mut uses = usage.uses_of(cluster)?;
        usage.keep_users_of_copies(cluster, &mut uses)?;
        uses.retain(|it| it.is_in(tool, self.namespace));
        Ok(self.require_unused(how, &uses).into())
    }

    fn judge_for_argocd(
        &self,
        total_loss: Option<Disruption>,
        evidence: &Evidence<'_, impl Lookup, impl Lookup>,
    ) -> Result<Verdict, UsageUnknown> {
        let (before, after) = (self.before(), self.after().filter(|_| total_loss.is_none()));
        let how = total_loss.unwrap_or(match before {
            Some(_) => Disruption::Readdress,
            None => Disruption::Duplicate,
        });
        // The cache decides whether another Secret has this name or server. A fresh read would be no
        // safer, since it cannot see a Secret that is being created at the same moment.
        let Some(edit) = ArgoEdit::new(before, after).filter(|it| !it.only_adds(evidence.cached))
        else {
            return Ok(Verdict::Allow);
        };
        let (sets, usage) = match (evidence.application_sets, evidence.fresh_usage) {
            (None, _) => return Ok(Verdict::NeedsSets),
            (Some(sets), _) if edit.harms_none(evidence.cached, sets) => return Ok(Verdict::Allow),
            (_, None) => return Ok(Verdict::NeedsUsage),
            (Some(sets), Some(usage)) => (sets, usage),
        };
        let harm = edit.harm(usage, sets)?;
        let is_forced = self.is_forced() && !harm.lost.is_empty();
        let resolves = if is_forced || self.is_controller_sync() {
            Ok(())
        } else {
            self.require_unused(how, &harm.lost)
        };
        let judged = resolves.and_then(|()| match total_loss {
            None => self.require_application_sets_acknowledged(&harm.deleted),
            // These Applications still resolve, on the hub or through another Secret, but would go.
            Some(_) => self.require_unused(how, &harm.deleted),
        });
        Ok(match judged {
            Ok(()) if is_forced => Verdict::Forced(format!(
                "changed {} without the in-use rule",
                self.subject()
            )),
            judged => judged.into(),
        })
    }

    /// How the write ends the Secret's use altogether, if it does.
    fn total_loss(&self) -> Option<Disruption> {
        let (old, new) = (
            self.old.filter(|_| !self.is_controller_sync())?,
            self.secret,
        );
        if self.is_delete {
            return Some(Disruption::Delete);
        }
        let (was_argocd_cluster, is_argocd_cluster) =
            (self.before().is_some(), self.after().is_some());
        let (was_copy_of, is_copy_of) = (cluster_of(old), cluster_of(new));
        // A Secret that is marked as importing may drop its `copy-of` label unchecked. So putting that
        // mark back on a finished import counts as removing the label.
        let is_reopened = was_copy_of.is_some() && is_importing(new) && !is_importing(old);
        let stays_guarded = is_argocd_cluster && self.is_guarded;
        let is_released = (stays_guarded || is_importing(old)) && is_copy_of.is_none();
        let loses_its_cluster = was_copy_of.is_some() && was_copy_of != is_copy_of;
        if was_argocd_cluster && !is_argocd_cluster
            || loses_its_cluster && !is_released
            || is_reopened
        {
            return Some(Disruption::Unlabel);
        }
        let format: &dyn Format = if was_argocd_cluster {
            &ArgoCopy
        } else {
            named_for(&old.name_any())?.0.format()?
        };
        (format.has_expected_keys(old) && !format.has_expected_keys(new))
            .then_some(Disruption::Unreadable)
    }

    /// Whether the controller repeats an edit of the cluster. That edit has passed the in-use rule in
    /// its own review, so only the selector rule applies here.
    fn is_controller_sync(&self) -> bool {
        self.is_by_controller && !self.is_delete
    }

    fn is_forced(&self) -> bool {
        is_forced(self.secret.annotations(), self.now)
    }

    /// The cluster that Argo CD sees in the Secret now, if any.
    fn before(&self) -> Option<ArgoCluster> {
        ArgoCluster::of(self.namespace, self.old?.into())
    }

    fn after(&self) -> Option<ArgoCluster> {
        ArgoCluster::of(self.namespace, self.secret.into()).filter(|_| !self.is_delete)
    }

    fn require_application_sets_acknowledged(&self, deleted: &[Use]) -> Result<(), Refusal> {
        let none = Labels::new();
        let old = self.old.map_or(&none, ResourceExt::annotations);
        let name = self.guarded_name();
        let edited = match cluster_of(self.secret) {
            Some(cluster) if self.is_controller_sync() => EditedSecret::CopyOf(cluster),
            cluster => EditedSecret::Cluster(cluster.unwrap_or(&name)),
        };
        require_application_sets_acknowledged(
            &self.subject(),
            edited,
            deleted,
            old,
            self.secret.annotations(),
        )
    }

    fn require_unused(&self, how: Disruption, uses: &[Use]) -> Result<(), Refusal> {
        let until = self.now.saturating_add(SignedDuration::from_mins(4));
        // The controller's refusal becomes an Event, which is read later and must not change at each retry.
        let until = match until.ok().filter(|_| !self.is_by_controller) {
            Some(until) => format!("{until:.0}"),
            None => "TIME, at most five minutes ahead".to_owned(),
        };
        let force = format!("annotate it {FORCE_DETACH_UNTIL}={until}");
        let name = self.guarded_name();
        let is_argocds = self.is_guarded && cluster_of(self.secret).is_none();
        let inputs = WayOutInputs {
            cluster_to_drain: Some(&*name).filter(|_| is_argocds && how == Disruption::Delete),
            how_to_force: &force,
        };
        require_unused(&self.subject(), how, uses, inputs)
    }
}

/// The tool, other than Argo CD, and the cluster whose copy has this name.
fn named_for(secret: &str) -> Option<(Tool, &str)> {
    let mut tools = Tool::ALL.iter().filter(|&&tool| tool != Tool::ArgoCd);
    tools.find_map(|&tool| Some((tool, secret.strip_prefix(tool.format()?.prefix())?)))
}
