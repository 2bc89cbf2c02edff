//! An edit of a cluster is judged by what it will do to its copies, so that a copy that is in
//! step never has to refuse what its source admitted.

use std::{collections::BTreeSet, sync::Arc};

use fleet_core::endpoint::Endpoint;
use fleet_core::keys::annotation::FORCE_DETACH_UNTIL;
use fleet_core::labels::Labels;
use fleet_core::rules::{Disruption, Refusal};
use fleet_core::secret::SecretView;

use super::in_use::{WayOutInputs, require_unused};
use crate::Tool;
use crate::argocd::{ApplicationSet, ArgoCluster, ArgoEdit, Harm};
use crate::integrations::{Integrations, Publish, carried_labels};
use crate::usage::{Key, Lookup, ObjectId, UsageUnknown, Use};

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
    pub left: Vec<ObjectId>,
    /// Those that would start to.
    pub entered: Vec<ObjectId>,
}

impl ClusterEdit<'_> {
    /// Whether a copy that is a Secret would come, go, or change in more than its
    /// credential.
    pub fn reaches_copies(&self, integrations: &Integrations) -> bool {
        integrations.publish.iter().any(|entry| {
            let (did, does) = self.is_selected_by(entry);
            let differs = || self.new_endpoint().is_some() || self.relabels(entry);
            match entry.kind {
                Tool::ArgoCd => did != does || does && differs(),
                tool => tool.format().is_some() && did != does,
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
        // Other tools' objects name a copy in their own namespace.
        for entry in (integrations.publish.iter()).filter(|entry| entry.kind != Tool::ArgoCd) {
            if self.is_selected_by(entry) == (true, false) {
                let users = found
                    .uses
                    .iter()
                    .filter(|it| it.is_in(entry.kind, &entry.namespace));
                all.unpublished.extend(users.cloned());
            }
        }
        for entry in integrations.published(Tool::ArgoCd) {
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
                after.server = endpoint.as_written();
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
            all.left.extend(left.map(|set| ObjectId::clone(&set)));
            all.entered.extend(entered.map(|set| ObjectId::clone(&set)));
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
    /// Of an edit to one of Argo CD's own clusters.
    pub fn of(
        edit: &ArgoEdit,
        usage: &impl Lookup,
        sets: &[ApplicationSet],
    ) -> Result<Self, UsageUnknown> {
        let users =
            |sets: BTreeSet<Arc<ObjectId>>| sets.iter().map(|it| ObjectId::clone(it)).collect();
        let [left, entered] = edit.moves(sets).map(users);
        Ok(Self {
            unpublished: Vec::new(),
            harm: edit.harm(usage, sets)?,
            left,
            entered,
        })
    }

    /// The in-use rule. The selector rule judges the rest of the harm.
    pub fn require_cluster_unused(&self, cluster: &str) -> Result<(), Refusal> {
        let subject = format!("cluster \"{cluster}\"");
        let force =
            format!("in the same write set {FORCE_DETACH_UNTIL} to a time within five minutes");
        let inputs = WayOutInputs {
            cluster_to_drain: None,
            how_to_force: &force,
        };
        require_unused(&subject, Disruption::Unpublish, &self.unpublished, inputs)?;
        require_unused(&subject, Disruption::Move, &self.harm.lost, inputs)
    }
}
