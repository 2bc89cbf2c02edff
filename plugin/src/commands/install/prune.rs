//! Entries that an `--integrations` file leaves out, and the copies that they leave behind.

use anyhow::{Context, Result, ensure};
use fleet_core::text::first_few;
use fleet_registry::{
    DryRun, Registry,
    copies::{
        prune::{Pruned, prune},
        strays,
    },
};
use fleet_tools::integrations::{Integrations, Publish};

use crate::{
    install::integrations::Entry,
    ui::{self, output},
};

/// `stored` is `None` if the hub's file is broken or lost. Its roles then show whether an entry goes.
pub fn refuse_to_drop(
    stored: Option<&Integrations>,
    wanted: &Integrations,
    loses_a_role: bool,
) -> Result<()> {
    let Some(stored) = stored else {
        ensure!(
            !loses_a_role,
            "the hub has roles for an entry that this file leaves out, so nothing was changed; `kubectl get roles -A -l kubectl-fleet.dev/integration` shows them. Add the entry, or pass --prune to remove it"
        );
        return Ok(());
    };
    let is_dropped = |old: &Entry<'_>| Entry::all(wanted).all(|new| new != *old);
    let dropped = Vec::from_iter(Entry::all(stored).filter(is_dropped));
    ensure!(
        dropped.is_empty(),
        "this file leaves out {}, so nothing was changed; add what should stay, or pass --prune to remove it",
        first_few(&dropped, 10)
    );
    Ok(())
}

/// Call once the controllers have lost their permissions for the entries that went. `hub` has the
/// settings from before this install.
pub async fn copies(hub: &Registry, wanted: &Integrations, dry_run: DryRun) -> Result<()> {
    // A run that was cut off has stored the file already, and left only strays.
    let mut places = strays::places(hub).await?;
    let entries = hub.settings.integrations.publish.iter();
    places.extend(entries.map(|entry| (entry.kind, entry.namespace.clone())));
    for (kind, namespace) in places {
        if wanted.published(kind).any(|it| it.namespace == namespace) {
            continue;
        }
        let entry = Publish::new(kind, namespace.clone());
        let pruned = prune(hub, &entry, dry_run).await.with_context(|| {
            format!("publish {kind}={namespace} is removed, but not all of its copies, which `kubectl fleet doctor` lists")
        })?;
        for (copy, outcome) in pruned {
            let copy = format!("{kind} {namespace}/{copy}");
            match outcome {
                Pruned::Deleted => {
                    ui::note(output::marked(dry_run, format_args!("{copy} deleted")))
                }
                Pruned::InUse(users) => ui::warn(format_args!(
                    "{copy} stays, with a token that is not revoked, since {} uses it; delete it once nothing does",
                    first_few(&users, 5)
                )),
                Pruned::Imported => ui::warn(format_args!(
                    "{copy} stays, with a token that is not revoked, since it was Argo CD's own before its import"
                )),
            }
        }
    }
    Ok(())
}
