//! Clearing up after a `publish` entry: its copies on the hub, and its accounts on the members.

use anyhow::{Context, Result, ensure};
use fleet_core::text::first_few;
use fleet_registry::{
    DryRun,
    copies::prune::{self, PruneOptions, Pruned},
};
use fleet_tools::integrations::Publish;

use crate::{
    hub::Hub,
    selection::Target,
    ui::{self, Batch, output},
};

pub async fn require_unused(hub: &Hub<'_>, entry: &Publish) -> Result<()> {
    let rehearsal = PruneOptions {
        dry_run: DryRun::Client,
        ..PruneOptions::default()
    };
    let outcomes = prune::prune(hub, entry, rehearsal).await?.into_iter();
    let users = Vec::from_iter(outcomes.flat_map(|(_, outcome)| match outcome {
        Pruned::InUse(users) => users,
        _ => Vec::new(),
    }));
    let Publish {
        kind, namespace, ..
    } = entry;
    ensure!(
        users.is_empty(),
        "the copies for {kind} in {namespace} are in use by {}, so nothing was changed; remove those first, or cut them off with `kubectl fleet unpublish {kind} {namespace} --force`",
        first_few(&users, 5)
    );
    Ok(())
}

/// Says what became of each copy, and gives that.
pub async fn remove_copies(
    hub: &Hub<'_>,
    entry: &Publish,
    options: PruneOptions,
) -> Result<Vec<Pruned>> {
    let Publish {
        kind, namespace, ..
    } = entry;
    let pruned = hub
        .global
        .long_deadline()
        .run(prune::prune(hub, entry, options))
        .await;
    let pruned = pruned.with_context(|| {
        format!("publish {kind}={namespace} is removed, but not all of its copies, which `kubectl fleet doctor` lists")
    })?;
    for (copy, outcome) in &pruned {
        let copy = format!("{kind} {namespace}/{copy}");
        let done = |what| {
            ui::note(output::marked(
                options.dry_run,
                format_args!("{copy} {what}"),
            ))
        };
        match outcome {
            Pruned::Deleted => done("deleted"),
            Pruned::HandedBack => done("handed back to Argo CD"),
            Pruned::InUse(users) => ui::warn(format_args!(
                "{copy} stays, with a token that is not revoked, since {} uses it; delete it once nothing does",
                first_few(users, 5)
            )),
            Pruned::Imported => ui::warn(format_args!(
                "{copy} stays, with a token that is not revoked, since it was Argo CD's own before its import"
            )),
        }
    }
    Ok(pruned.into_iter().map(|(_, outcome)| outcome).collect())
}

/// Gives how many there were.
pub async fn remove_accounts(
    hub: &Hub<'_>,
    entry: &Publish,
    batch: Batch,
    dry_run: DryRun,
) -> Result<usize> {
    let Publish {
        kind, namespace, ..
    } = entry;
    let clusters = prune::with_accounts(hub, *kind, namespace).await?;
    let count = clusters.len();
    let job = async |target: Target| {
        let cluster = target.cluster(hub).await?;
        let done = format!(
            "{}: removed the account of {kind} in {namespace} from the member",
            cluster.name()
        );
        if !dry_run.is_on() {
            prune::remove_account(hub, cluster, *kind, namespace).await?;
        }
        ui::note(output::marked(dry_run, done));
        Ok(())
    };
    let targets = clusters.into_iter().map(Target::Listed).collect();
    let removed = batch
        .run("remove the account on", targets, job)
        .await
        .finish();
    ensure!(
        removed.is_ok(),
        "some accounts are left, whose tokens end within a day; `kubectl fleet unpublish {kind} {namespace}` tries again"
    );
    Ok(count)
}
