//! What a cluster draws onto itself by joining. No rule refuses that, so this only informs.

use fleet_core::{labels::Labels, secret::SecretView};

use crate::{
    Tool,
    argocd::{ApplicationSet, ArgoCluster, ArgoEdit},
    integrations::{Integrations, carried_labels},
    usage::User,
};

/// The ApplicationSets that select a cluster with these labels once it is published.
pub fn application_sets_selecting(
    name: &str,
    labels: &Labels,
    integrations: &Integrations,
    sets: &[ApplicationSet],
) -> Vec<User> {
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
            selecting.extend(entered.iter().map(|set| User::clone(set)));
        }
    }
    selecting
}
