mod effects;

use anyhow::Result;
use fleet_client::explain;
use fleet_core::{
    keys::annotation::LEAVE,
    labels::{parse_keys, parse_pairs},
};
use fleet_registry::{
    DryRun, Error,
    edit::{self, Changes, Edited},
    guarded::Guarded,
};
use fleet_tools::{
    Cluster,
    rules::{leave_value, sets_named_in_refusal},
};
use jiff::Timestamp;
use kube::ResourceExt;

use self::effects::Effects;
use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    selection::{Selection, Selector, Target},
    ui::{self, Batch, output},
};

/// Add or remove clusters' labels, and show which ApplicationSets and Applications that moves
#[derive(clap::Subcommand)]
pub enum Labels {
    /// Set labels, replacing the values of those that exist
    #[command(
        allow_missing_positional = true,
        after_help = "Examples:
  kubectl fleet labels add prod env=prod,region=eu
  kubectl fleet labels add -l region=eu gdpr=true"
    )]
    Add {
        #[command(flatten)]
        edit: Edit,
        /// The labels
        #[arg(value_name = "K=V,...")]
        pairs: String,
    },
    /// Remove labels
    #[command(visible_aliases = ["delete", "remove"], allow_missing_positional = true, after_help = "Example:
  kubectl fleet labels del prod env,region")]
    Del {
        #[command(flatten)]
        edit: Edit,
        /// The labels' keys
        #[arg(value_name = "K,...")]
        keys: String,
    },
}

#[derive(clap::Args)]
pub struct Edit {
    /// The cluster
    #[arg(value_name = "NAME", required_unless_present = "selector")]
    name: Option<String>,
    /// Choose the clusters by label instead; lists them and asks first
    #[arg(short = 'l', long, conflicts_with = "name")]
    selector: Option<Selector>,
    #[command(flatten)]
    flags: LabelFlags,
}

#[derive(clap::Args)]
pub struct LabelFlags {
    /// Go ahead though an ApplicationSet or a KubeVela Application will delete its workloads from the cluster
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
}

impl Labels {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (edit, changes): (_, Changes) = match self {
            Self::Add { edit, pairs } => (
                edit,
                parse_pairs(&pairs)?
                    .into_iter()
                    .map(|(key, value)| (key, Some(value)))
                    .collect(),
            ),
            Self::Del { edit, keys } => (
                edit,
                parse_keys(&keys)?
                    .into_iter()
                    .map(|key| (key, None))
                    .collect(),
            ),
        };
        let selection = Selection {
            names: edit.name.into_iter().collect(),
            selector: edit.selector,
        };
        edit.flags.apply(global, &selection, &changes).await
    }
}

impl LabelFlags {
    pub async fn apply(
        &self,
        global: &Global,
        selection: &Selection,
        changes: &Changes,
    ) -> Result<()> {
        let (hub, dry_run) = (Hub::connect_to_write(global).await?, self.dry_run.mode);
        let targets = selection.confirm(&hub, "relabel", dry_run).await?;
        let effects = Effects::new(&hub);
        let relabel = async |target: Target| {
            let name = target.name().to_owned();
            let mut labelled = match target.guarded(&hub).await? {
                Some(guarded) => Labelled::Guarded(guarded.into()),
                None => Labelled::Member(target.cluster(&hub).await?),
            };
            let mut leave = effects.show(&labelled, changes, self.force).await?;
            let edited = loop {
                let edited = labelled.edit(&hub, changes, &leave, dry_run).await;
                // Whoever may not read the ApplicationSets learns from the webhook which to name.
                let refusal = edited.as_ref().err().map(|error| explain(error));
                match refusal.as_deref().and_then(sets_named_in_refusal) {
                    Some(sets) if self.force && !leave.iter().any(|it| it == sets) => {
                        ui::warn(format_args!("{name}: it leaves {sets}, with the workloads"));
                        leave.push(sets.to_owned());
                    }
                    _ => break edited,
                }
            };
            let outcome = match edited? {
                Edited::Changed => "relabelled",
                Edited::Unchanged => "unchanged",
            };
            output::result(dry_run, &name, outcome)
        };
        self.batch.run("label", targets, relabel).await.finish()
    }
}

/// A cluster whose labels are to change.
enum Labelled {
    Member(Cluster),
    Guarded(Box<Guarded>),
}

impl Labelled {
    /// Lifts the selector rule for the sets in `leave`.
    async fn edit(
        &mut self,
        hub: &Hub<'_>,
        labels: &Changes,
        leave: &[String],
        dry_run: DryRun,
    ) -> Result<Edited, Error> {
        let earlier = match &*self {
            Self::Member(cluster) => cluster.annotation(LEAVE),
            Self::Guarded(it) => it.secret.annotations().get(LEAVE).map(String::as_str),
        };
        let value = leave_value(
            earlier.unwrap_or_default(),
            &leave.join(","),
            Timestamp::now(),
        );
        // It stays, for the `publish` controller to carry to the copies.
        let annotations =
            Changes::from_iter((!leave.is_empty()).then(|| (LEAVE.into(), Some(value))));
        match self {
            Self::Member(it) => edit::edit(hub, it.clone(), labels, &annotations, dry_run).await,
            Self::Guarded(it) => it.edit(hub, labels, &annotations, dry_run).await,
        }
    }
}
