//! Which ApplicationSets will select a cluster once it has joined. This only informs: no rule refuses it.

use fleet_core::{labels::Labels, secret::SecretView};

use crate::{
    Tool,
    argocd::{ApplicationSet, ArgoCluster, ArgoEdit},
    integrations::{Integrations, carried_labels},
    usage::ObjectId,
};

/// The ApplicationSets that select a cluster with these labels once it is published.
pub fn application_sets_selecting(
    name: &str,
    labels: &Labels,
    integrations: &Integrations,
    sets: &[ApplicationSet],
) -> Vec<ObjectId> {
    let cluster = SecretView {
        name,
        labels,
        annotations: &Labels::new(),
        data: &Default::default(),
    };
    let mut selecting = Vec::new();
    for entry in integrations
        .published(Tool::ArgoCd)
        .filter(|it| it.selects(labels))
    {
        let mut copy = ArgoCluster::bare_copy(&entry.namespace, cluster);
        copy.labels
            .extend(carried_labels(labels, entry.labels.as_ref()));
        if let Some(arrival) = ArgoEdit::new(None, Some(copy)) {
            let [_, entered] = arrival.moves(sets);
            selecting.extend(entered.iter().map(|set| ObjectId::clone(set)));
        }
    }
    selecting
}
