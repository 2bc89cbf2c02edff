//! Who gets a copy of a cluster because of its labels, and which ApplicationSets then deploy to it.

use std::fmt::Display;

use fleet_core::{labels::Labels, text::first_few};
use fleet_registry::{
    Registry,
    join::{Change, Joined},
};
use fleet_tools::{Cluster, integrations::Publish, rules::application_sets_selecting};
use futures::TryFutureExt;

use crate::ui;

const NAMED: usize = 20;

/// This only informs, so a failure to read the sets stops nothing.
pub async fn of_joins(hub: &Registry, joined: &[&Joined], has_credential: bool) {
    let is_news = |it: &&&Joined| !matches!(it.change, Change::Renewed | Change::Unchanged);
    let mut published = Vec::<&Joined>::new();
    for cluster in joined.iter().filter(is_news) {
        let entries = Vec::from_iter(entries(hub, has_credential, &cluster.labels));
        for entry in &entries {
            tell_of_copy(&cluster.name, "gets", entry);
        }
        published.extend((has_credential && !entries.is_empty()).then_some(*cluster));
    }
    if published.is_empty() {
        return;
    }
    let sets = hub.application_sets().err_into::<anyhow::Error>();
    match hub.deadline().run(sets).await {
        Ok(sets) => {
            for Joined { name, labels, .. } in published {
                let entered =
                    application_sets_selecting(name, labels, &hub.settings.integrations, sets);
                tell(name, "enters", &entered);
            }
        }
        Err(error) => ui::note(format_args!(
            "not checked: which ApplicationSets will deploy there; {}",
            ui::describe(&error)
        )),
    }
}

pub fn of_relabelling(hub: &Registry, cluster: &Cluster, new: &Labels) {
    let (old, has_credential) = (cluster.labels(), cluster.managed().is_none());
    for (verb, with, without) in [("loses", old, new), ("gets", new, old)] {
        for entry in entries(hub, has_credential, with).filter(|it| !it.selects(without)) {
            tell_of_copy(cluster.name(), verb, entry);
        }
    }
}

/// Those that give a cluster with these labels a copy. Without a credential, it gets only a profile.
fn entries<'a>(
    hub: &'a Registry,
    has_credential: bool,
    labels: &'a Labels,
) -> impl Iterator<Item = &'a Publish> {
    let all = hub.settings.integrations.publish.iter();
    all.filter(move |it| it.selects(labels) && (has_credential || it.kind.format().is_none()))
}

fn tell_of_copy(cluster: &str, verb: &str, entry: &Publish) {
    let (kind, namespace, access) = (entry.kind, &entry.namespace, entry.access());
    ui::note(format_args!(
        "{cluster}: {verb} a copy for {kind} in {namespace}, with {access}"
    ));
}

pub fn tell(cluster: &str, verb: &str, what: &[impl Display]) {
    if !what.is_empty() {
        ui::note(format_args!("{cluster}: {verb} {}", first_few(what, NAMED)));
    }
}
