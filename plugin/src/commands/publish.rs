use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow, ensure};
use fleet_core::{labels::LabelSelector, text::first_few};
use fleet_registry::{
    Error,
    copies::State,
    deadline::{Deadline, Wait},
    team,
};
use fleet_tools::{
    copies::Clusters,
    integrations::{self, Integrations},
};

use super::install::InstallFlags;
use crate::{
    copies,
    exit::Misuse,
    flags::{DryRunFlag, EntryArgs, Global},
    hub::Hub,
    install::integrations::file::{File, Stored},
    selection::{self, Selector, Target},
    ui::{self, Batch, output},
};

/// The controller checks each role too, so a member that does not answer here holds nothing up.
const PATIENCE: Duration = Duration::from_secs(10);

/// Keep a copy of some clusters for Argo CD, Flux or a team. Lists them with the access, and asks first
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("clusters").args(["selector", "all"]).required(true))]
#[command(
    after_help = "A role or namespaces that are left out stay as the entry has them.

Examples:
  kubectl fleet publish argocd --all
  kubectl fleet publish flux team-a -l team=a --cluster-role edit --member-namespace shop"
)]
pub struct Publish {
    #[command(flatten)]
    entry: EntryArgs,
    /// The clusters with these labels, now and later
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Every cluster, now and later
    #[arg(long)]
    all: bool,
    /// Give the copies an account of their own with this role, in place of the hub's credential
    #[arg(long, value_name = "ROLE")]
    cluster_role: Option<String>,
    /// Bind the role only in these namespaces of each member; repeatable [default: throughout the cluster]
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
    member_namespace: Vec<String>,
    #[command(flatten)]
    install: InstallFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Publish {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (bare, dry_run) = (self.entry.bare()?, self.dry_run.mode);
        let selector = self
            .selector
            .as_ref()
            .map(|it| it.as_str().parse())
            .transpose()?;
        let hub = Hub::connect_to_write(global).await?;
        let before = hub
            .settings
            .integrations
            .publishing(bare.kind, &bare.namespace);
        let entry = self.applied_to(before.cloned().unwrap_or(bare.clone()), selector);
        ensure!(
            !entry.exposes_the_hubs_credential(hub.namespace()),
            Misuse(
                "that namespace would get the hub's own credential; give it a role with --cluster-role, and --member-namespace"
            )
        );
        entry.check_access().map_err(|cause| {
            anyhow!("the entry {cause}; check --cluster-role and --member-namespace")
        })?;
        let edit = |stored: &Stored| {
            let file = File::of_hub(stored)?;
            let is_as_seen = file.integrations.publishing(entry.kind, &entry.namespace) == before;
            ensure!(
                is_as_seen,
                "someone else has changed that entry meanwhile; look at it, and publish again"
            );
            file.edited(|all| put(all, &entry))
        };
        let installation = self.install.plan(&hub, self.dry_run, edit).await?;

        let targets = chosen(&hub, &entry).await?;
        let names = Vec::from_iter(targets.iter().map(|it| it.name().to_owned()));
        let integrations::Publish {
            kind, namespace, ..
        } = &entry;
        ui::note(format_args!(
            "{}; now {}",
            entry.grant(),
            if names.is_empty() {
                "none".to_owned()
            } else {
                format!("{}: {}", names.len(), names.join(", "))
            }
        ));
        self.check_role(&hub, &entry, targets).await?;
        selection::require_consent(&hub, "publish", dry_run)?;

        installation.carry_out(&hub).await?;
        if !self.install.no_wait && !dry_run.is_on() && kind.format().is_some() {
            wait_for_copies(&Hub::connect(global).await?, &entry).await?;
        }
        if before.is_some_and(|it| it.cluster_role.is_none()) && entry.cluster_role.is_some() {
            ui::note(format_args!(
                "{namespace} has had the hub's own tokens; `kubectl fleet rotate` revokes those"
            ));
        }
        let access = entry.access();
        output::line(output::marked(
            dry_run,
            format_args!("published to {kind} in {namespace}, with {access}"),
        ))
    }

    fn applied_to(
        &self,
        entry: integrations::Publish,
        selector: Option<LabelSelector>,
    ) -> integrations::Publish {
        let namespaces = BTreeSet::from_iter(self.member_namespace.iter().cloned());
        integrations::Publish {
            selector,
            cluster_role: self.cluster_role.clone().or(entry.cluster_role),
            member_namespaces: Some(namespaces)
                .filter(|it| !it.is_empty())
                .or(entry.member_namespaces),
            ..entry
        }
    }

    async fn check_role(
        &self,
        hub: &Hub<'_>,
        entry: &integrations::Publish,
        targets: Vec<Target>,
    ) -> Result<()> {
        let Some(role) = &entry.cluster_role else {
            return Ok(());
        };
        let job = async |target: Target| {
            let cluster = target.cluster(hub).await?;
            match Deadline::after(PATIENCE)
                .run(team::check_role(hub, &cluster, entry, role))
                .await
            {
                Err(
                    error @ (Error::RoleTooWide { .. }
                    | Error::NoSuchRole(_)
                    | Error::NoMemberNamespace(_)),
                ) => return Err(error.into()),
                Err(error) => ui::warn(format_args!(
                    "{}: cannot check the role from here: {}",
                    cluster.name(),
                    ui::describe(&error.into())
                )),
                Ok(()) => {}
            }
            Ok(())
        };
        self.batch.run("publish", targets, job).await.finish()
    }
}

fn put(all: &mut Integrations, entry: &integrations::Publish) {
    let mut entries = all.publish.iter_mut();
    match entries.find(|it| it.kind == entry.kind && it.namespace == entry.namespace) {
        Some(earlier) => earlier.clone_from(entry),
        None => all.publish.push(entry.clone()),
    }
}

/// The clusters that get a copy now. One that the tool could not use is named, and left out.
async fn chosen(hub: &Hub<'_>, entry: &integrations::Publish) -> Result<Vec<Target>> {
    let clusters = Clusters::new(hub.namespace(), hub.clusters(None).await?);
    let mut targets = Vec::new();
    for cluster in clusters
        .names()
        .filter_map(|name| clusters.chosen(name, entry))
    {
        match entry
            .kind
            .format()
            .and_then(|it| it.express(&cluster).err())
        {
            Some(obstacle) => ui::warn(format_args!("{} gets no copy: {obstacle}", cluster.name())),
            None => targets.push(Target::Listed(cluster)),
        }
    }
    Ok(targets)
}

/// Until every copy of the entry is as the entry says, and those that it no longer wants have gone.
async fn wait_for_copies(hub: &Hub<'_>, entry: &integrations::Publish) -> Result<()> {
    let look = || async {
        let (copies, clusters) = futures::try_join!(hub.copies(), hub.clusters(None))?;
        ensure!(
            !copies.unreadable.contains(entry),
            "you may not list the Secrets there"
        );
        let clusters = Clusters::new(hub.namespace(), clusters);
        let can_be_copied = |name: &str| {
            let both = entry.kind.format().zip(clusters.get(name));
            both.is_none_or(|(format, cluster)| format.express(&cluster).is_ok())
        };
        let mut waiting = Vec::new();
        for copy in copies.all(&clusters) {
            let is_awaited = (copy.kind, &copy.namespace) == (entry.kind, &entry.namespace)
                && can_be_copied(&copy.cluster);
            if is_awaited && matches!(copy.state, State::Behind(..) | State::Blocked(_)) {
                waiting.push(format!("{} ({})", copy.cluster, copies::words(&copy.state)));
            }
        }
        Ok(match waiting.is_empty() {
            true => Wait::Done(()),
            false => Wait::Because(first_few(&waiting, 3)),
        })
    };
    let waited = hub.deadline().wait_for(look).await;
    waited.map_err(|error: anyhow::Error| {
        error.context(format!("the entry is stored, but not all of its copies are in step; `kubectl -n {} events` has the reasons", hub.namespace()))
    })
}
