//! An edit of a cluster is judged by what it will do to its copies, so that a copy that is in
//! step never has to refuse what its source admitted.

use super::argocd::{ArgoEdit, Harm};
use super::refusal::Refusal;
use super::uses::{Disruption, require_secret_unused};
use crate::endpoint::Endpoint;
use crate::integrations::{CopyKind, Integrations, Publish, carried_labels};
use crate::keys::annotation::FORCE_DETACH_UNTIL;
use crate::labels::Labels;
use crate::secret::SecretView;
use crate::usage::argocd::{ApplicationSet, ArgoCluster};
use crate::usage::{Key, Lookup, UsageUnknown, Use, User};

/// An update of a cluster Secret.
#[derive(Clone, Copy)]
pub struct ClusterEdit<'a> {
    pub before: SecretView<'a>,
    pub after: SecretView<'a>,
}

/// What the `publish` controller will do after a [`ClusterEdit`], and to whom.
#[derive(Debug, Default)]
pub struct Consequences {
    /// The users of the copies that would be removed.
    unpublished: Vec<Use>,
    pub harm: Harm,
    /// The ApplicationSets that would stop selecting the cluster.
    pub left: Vec<User>,
    /// Those that would start to.
    pub entered: Vec<User>,
}

/// How an edit takes a copy from its users.
#[derive(Clone, Copy)]
enum Withdrawal {
    Unpublish,
    Move,
}

impl Disruption for Withdrawal {
    fn consequence(self) -> &'static str {
        match self {
            Self::Unpublish => {
                ", and with these labels it would leave a publish selector and lose the copy that they use"
            }
            Self::Move => ", which name it by the address that this would change",
        }
    }
}

impl ClusterEdit<'_> {
    /// Whether a copy that Argo CD or Flux reads would come, go, or change in more than its
    /// credential.
    pub fn reaches_copies(&self, integrations: &Integrations) -> bool {
        integrations.publish.iter().any(|entry| {
            let (did, does) = self.is_selected_by(entry);
            let differs = || self.new_endpoint().is_some() || self.relabels(entry);
            match entry.kind {
                CopyKind::ArgoCd => did != does || does && differs(),
                CopyKind::Flux => did != does,
                CopyKind::ClusterProfile => false,
            }
        })
    }

    pub fn consequences(
        &self,
        integrations: &Integrations,
        usage: &impl Lookup,
        sets: &[ApplicationSet],
    ) -> Result<Consequences, UsageUnknown> {
        let mut all = Consequences::default();
        let keys = [Key::Cluster, Key::CopyOf].map(|key| key(self.before.name.into()));
        let found = usage.find(&keys)?;
        for entry in integrations.published(CopyKind::Flux) {
            if self.is_selected_by(entry) == (true, false) {
                let users = found
                    .uses
                    .iter()
                    .filter(|it| it.is_flux_in(&entry.namespace));
                all.unpublished.extend(users.cloned());
            }
        }
        for entry in integrations.published(CopyKind::ArgoCd) {
            let mut copies = found.argo_clusters.iter();
            let stored = copies.find(|copy| copy.namespace == entry.namespace);
            let copy = match stored {
                Some(stored) => ArgoCluster::clone(stored),
                None => ArgoCluster::bare_copy(&entry.namespace, self.before),
            };
            let (did, does) = self.is_selected_by(entry);
            let before = relabelled(copy, entry, &Labels::new(), self.before.labels);
            let mut after =
                relabelled(before.clone(), entry, self.before.labels, self.after.labels);
            if let Some(endpoint) = self.new_endpoint() {
                after.server = endpoint.to_string();
            }
            if did && !does && stored.is_some() {
                let mut users = usage.applications_on(&before)?;
                let mut generated = ArgoEdit::removal(before.clone()).harm(usage, sets)?.deleted;
                generated.retain(|it| !users.contains(it));
                users.append(&mut generated);
                all.unpublished.append(&mut users);
            }
            let Some(edit) = ArgoEdit::new(did.then_some(before), does.then_some(after)) else {
                continue;
            };
            if did && does && stored.is_some() {
                let Harm { lost, deleted } = edit.harm(usage, sets)?;
                all.harm.lost.extend(lost);
                all.harm.deleted.extend(deleted);
            }
            let [left, entered] = edit.moves(sets).map(|sets| sets.into_iter());
            all.left.extend(left.map(|set| User::clone(&set)));
            all.entered.extend(entered.map(|set| User::clone(&set)));
        }
        Ok(all)
    }

    fn is_selected_by(&self, entry: &Publish) -> (bool, bool) {
        (
            entry.selects(self.before.labels),
            entry.selects(self.after.labels),
        )
    }

    fn relabels(&self, entry: &Publish) -> bool {
        let carried = |labels| carried_labels(labels, entry.labels.as_ref());
        carried(self.before.labels) != carried(self.after.labels)
    }

    fn new_endpoint(&self) -> Option<Endpoint> {
        let endpoint = self.after.endpoint().ok()?;
        (self.before.endpoint().as_ref() != Ok(&endpoint)).then_some(endpoint)
    }
}

/// The copy once its source's labels have gone from `old` to `new`. Others' labels on it stay.
fn relabelled(mut copy: ArgoCluster, entry: &Publish, old: &Labels, new: &Labels) -> ArgoCluster {
    let carried = |labels| carried_labels(labels, entry.labels.as_ref());
    for key in carried(old).keys() {
        copy.labels.remove(key);
    }
    copy.labels.extend(carried(new));
    copy
}

impl Consequences {
    /// The in-use rule. [`SelectorRefusal`](super::SelectorRefusal) judges the rest of the harm.
    pub fn require_unused(&self, cluster: &str) -> Result<(), Refusal> {
        let subject = format!("cluster \"{cluster}\"");
        let force =
            format!("in the same write set {FORCE_DETACH_UNTIL} to a time within five minutes");
        require_secret_unused(&subject, Withdrawal::Unpublish, &self.unpublished, &force)?;
        require_secret_unused(&subject, Withdrawal::Move, &self.harm.lost, &force)
    }
}
