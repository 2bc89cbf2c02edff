//! Entries that an `--integrations` file leaves out, and the copies that they leave behind.

use anyhow::{Result, ensure};
use fleet_core::text::first_few;
use fleet_registry::{
    DryRun,
    copies::{prune::PruneOptions, strays},
};
use fleet_tools::{
    copies::CopyRecords,
    integrations::{Integrations, Publish},
};

use crate::{
    hub::Hub,
    install::{integrations::Entry, withdrawal},
    ui::Batch,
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

/// A copy in use outlasts its entry, unless it has a team's token, which nothing would renew.
pub async fn require_lasting(hub: &Hub<'_>, wanted: &Integrations) -> Result<()> {
    for entry in &hub.settings.integrations.publish {
        if entry.cluster_role.is_some() && wanted.publishing(entry.kind, &entry.namespace).is_none()
        {
            withdrawal::require_unused(hub, entry).await?;
        }
    }
    Ok(())
}

/// Call once the controllers have lost their permissions for the entries that went. `hub` has the
/// settings from before this install.
pub async fn copies(hub: &Hub<'_>, wanted: &Integrations, dry_run: DryRun) -> Result<()> {
    // A run that was cut off has stored the file already, and left only strays and accounts.
    let mut places = hub.global.long_deadline().run(strays::places(hub)).await?;
    let entries = hub.settings.integrations.publish.iter();
    places.extend(entries.map(|entry| (entry.kind, entry.namespace.clone())));
    for cluster in hub.clusters(None).await? {
        let records = CopyRecords::of(&cluster).unwrap_or_default();
        places.extend(
            records
                .accounts()
                .map(|(kind, namespace)| (kind, namespace.to_owned())),
        );
    }
    for (kind, namespace) in places {
        if wanted.publishing(kind, &namespace).is_none() {
            let (entry, options) = (
                Publish::new(kind, namespace),
                PruneOptions {
                    dry_run,
                    ..PruneOptions::default()
                },
            );
            withdrawal::remove_copies(hub, &entry, options).await?;
            withdrawal::remove_accounts(hub, &entry, Batch::default(), dry_run).await?;
        }
    }
    Ok(())
}
