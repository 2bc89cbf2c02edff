//! Which clusters a command acts on: some names, or a label selector.

use std::{collections::BTreeSet, fmt, str::FromStr};

use anyhow::{Context, Result, bail};
use fleet_registry::{DryRun, Error, guarded::Guarded};
use fleet_tools::Cluster;
use futures::future::try_join_all;

use crate::{exit::Misuse, hub::Hub, ui};

/// A label selector that is not empty: an unset shell variable must not mean "every cluster".
#[derive(Clone)]
pub struct Selector(String);

impl Selector {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Selector {
    type Err = Misuse;

    fn from_str(text: &str) -> Result<Self, Misuse> {
        if text.chars().all(|c| c.is_whitespace() || c == ',') {
            return Err(Misuse("the selector is empty; give one such as env=prod"));
        }
        Ok(Self(text.to_owned()))
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Selection {
    /// The clusters
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Choose the clusters by label instead; lists them and asks first
    #[arg(short = 'l', long)]
    pub selector: Option<Selector>,
}

/// The clusters that a command reads: all, unless some are named or selected.
#[derive(clap::Args)]
pub struct Filter {
    /// The clusters [default: every member]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Only the members with these labels
    #[arg(short = 'l', long, conflicts_with = "names")]
    pub selector: Option<Selector>,
}

impl Filter {
    pub fn is_everything(&self) -> bool {
        self.names.is_empty() && self.selector.is_none()
    }

    pub async fn targets(&self, hub: &Hub<'_>) -> Result<Vec<Target>> {
        if !self.names.is_empty() {
            return Ok(Target::named(&self.names));
        }
        let clusters = hub
            .clusters(self.selector.as_ref().map(Selector::as_str))
            .await?;
        if let (Some(selector), []) = (&self.selector, &clusters[..]) {
            ui::note(format_args!("no cluster matches {}", selector.0));
        }
        Ok(clusters.into_iter().map(Target::Listed).collect())
    }

    /// Fails if a name is wrong.
    pub async fn clusters(&self, hub: &Hub<'_>) -> Result<Vec<Cluster>> {
        let read = async |target: Target| {
            let what = format!("cannot read {target}");
            target.cluster(hub).await.context(what)
        };
        try_join_all(self.targets(hub).await?.into_iter().map(read)).await
    }
}

/// A cluster to act on. One that was named is looked up in its own job, so that a wrong name
/// fails that job alone.
pub enum Target {
    Named(String),
    Listed(Cluster),
}

impl Selection {
    /// The targets of a write. Those of a selector are shown, and the user is asked whether to `verb` them.
    pub async fn confirm(&self, hub: &Hub<'_>, verb: &str, dry_run: DryRun) -> Result<Vec<Target>> {
        let filter = Filter {
            names: self.names.clone(),
            selector: self.selector.clone(),
        };
        let targets = filter.targets(hub).await?;
        if let Some(selector) = &self.selector {
            let heading = format!("{} matches", selector.0);
            confirm(hub, &heading, &targets, verb, dry_run)?;
        }
        Ok(targets)
    }
}

/// Lists `targets` after `heading`, and asks whether to `verb` them.
pub fn confirm(
    hub: &Hub<'_>,
    heading: &str,
    targets: &[Target],
    verb: &str,
    dry_run: DryRun,
) -> Result<()> {
    if targets.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = targets.iter().map(Target::name).collect();
    ui::note(format_args!(
        "{heading} {}: {}",
        names.len(),
        names.join(", ")
    ));
    require_consent(hub, verb, dry_run)
}

/// Asks whether to `verb` the clusters that have just been listed.
pub fn require_consent(hub: &Hub<'_>, verb: &str, dry_run: DryRun) -> Result<()> {
    if hub.global.yes || dry_run.is_on() {
        return Ok(());
    }
    match ui::ask(format_args!("Go on and {verb} them?")) {
        Some(true) => Ok(()),
        Some(false) => bail!("cancelled; nothing was changed"),
        None => bail!("there is no terminal to ask on; pass -y to {verb} these clusters"),
    }
}

impl Target {
    /// Each name once, in the order given.
    pub fn named(names: &[String]) -> Vec<Self> {
        let mut seen = BTreeSet::new();
        names
            .iter()
            .filter(|&name| seen.insert(name))
            .cloned()
            .map(Self::Named)
            .collect()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::Listed(cluster) => cluster.name(),
        }
    }

    /// `None` unless its name is `NAMESPACE/SECRET`.
    pub async fn guarded(&self, hub: &Hub<'_>) -> Result<Option<Guarded>, Error> {
        match Guarded::is_named_by(self.name()) {
            true => hub
                .deadline()
                .run(Guarded::get(hub, self.name()))
                .await
                .map(Some),
            false => Ok(None),
        }
    }

    pub async fn cluster(self, hub: &Hub<'_>) -> Result<Cluster, Error> {
        match self {
            Self::Named(name) => hub.deadline().run(hub.cluster(&name)).await,
            Self::Listed(cluster) => Ok(cluster),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.name())
    }
}
