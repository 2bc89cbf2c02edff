use std::fmt;

use anyhow::{Result, anyhow, ensure};
use fleet_core::{labels::LabelSelector, name::is_dns_label};
use fleet_registry::{
    import::{ArgoSecret, ImportError, Imported, Importer},
    join::JoinOptions,
};
use fleet_tools::Tool;

use crate::{
    flags::{DryRunFlag, Global},
    hub::Hub,
    ui::{self, Batch, Results},
};

/// Take another tool's clusters into the fleet
#[derive(clap::Subcommand)]
pub enum Import {
    Argocd(Argocd),
}

/// Prove and store Argo CD's clusters, and adopt their Secrets as the copies. Changes nothing that Argo CD goes by
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet import argocd --dry-run
  kubectl fleet import argocd prod-eu prod-us
  kubectl fleet import argocd -l env=prod --from-namespace gitops")]
pub struct Argocd {
    /// Argo CD's names for the clusters, or those of their Secrets [default: all]
    #[arg(id = ARGOCD_NAMES, value_name = "NAME")]
    names: Vec<String>,
    /// Choose by the labels of Argo CD's Secrets instead
    #[arg(short = 'l', long, conflicts_with = ARGOCD_NAMES)]
    selector: Option<LabelSelector>,
    /// Argo CD's namespace
    #[arg(id = FROM_NAMESPACE, long = "from-namespace", value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    results: Results,
}

pub const DEFAULT_NAMESPACE: &str = "argocd";
/// The ids by which completion finds these arguments.
pub const ARGOCD_NAMES: &str = "argocd_names";
pub const FROM_NAMESPACE: &str = "from_namespace";

/// A name that matches nothing fails its own job alone.
#[derive(Clone, Copy)]
enum Chosen<'a> {
    Found(&'a ArgoSecret),
    Missing(&'a str),
}

impl Import {
    pub async fn run(self, global: &Global) -> Result<()> {
        let Self::Argocd(command) = self;
        command.run(global).await
    }
}

impl Argocd {
    async fn run(self, global: &Global) -> Result<()> {
        let (namespace, dry_run) = (&self.namespace, self.dry_run.mode);
        ensure!(
            is_dns_label(namespace),
            "\"{namespace}\" is not a legal namespace; check --from-namespace"
        );
        let hub = Hub::connect_to_write(global).await?;
        if let Some(flag) = &global.connection.namespace {
            ensure!(
                hub.settings
                    .namespace()
                    .map_or(flag != namespace, |own| own == flag),
                "-n names the registry namespace, which is not {flag}; give Argo CD's with --from-namespace"
            );
        }
        let all = ArgoSecret::list(&hub, namespace).await?;
        let chosen = self.choose(&all);
        if chosen.is_empty() {
            ui::note(match &self.selector {
                Some(selector) => {
                    format!("no cluster of Argo CD in {namespace} matches {selector}")
                }
                None => {
                    format!("{namespace} has no cluster Secret of Argo CD; check --from-namespace")
                }
            });
            return self.results.print();
        }
        let options = JoinOptions {
            dry_run,
            ..JoinOptions::default()
        };
        let importer = Importer::new(&hub, &options, namespace, &all).await;
        let importer = importer.map_err(with_advice)?;
        let job = async |chosen| {
            let Chosen::Found(theirs) = chosen else {
                return Err(anyhow!(
                    "Argo CD in {namespace} has no cluster of that name; --dry-run without names shows those that it has"
                ));
            };
            let imported = importer.import(theirs).await.map_err(with_advice)?;
            let (name, outcome, words) = match &imported {
                Imported::Joined(name) => (name.as_str(), "imported", "imported"),
                Imported::Adopted(name) => {
                    (name.as_str(), "imported", "imported; it had joined already")
                }
                Imported::Renewed(name) => (name.as_str(), "renewed", "renewed"),
                Imported::Superseded(name) => (
                    name.as_str(),
                    "imported",
                    "imported; the member refuses Argo CD's credential, so the publish controller will write the fleet's",
                ),
                Imported::Unchanged(name) => (name.as_str(), "unchanged", "unchanged"),
                Imported::IsTheHub => (theirs.name(), "skipped", "skipped: it is the hub"),
            };
            if let Some(tool) = theirs.other_writer()
                && !matches!(imported, Imported::IsTheHub)
            {
                ui::warn(format_args!(
                    "{tool} writes Argo CD's Secret for {chosen}, and would undo each renewal; have it let go of that Secret without deleting it"
                ));
            }
            let alias = (name != theirs.name()).then(|| format!(" (Argo CD's {chosen})"));
            let words = format!("{words}{}", alias.unwrap_or_default());
            self.results.report(dry_run, name, outcome, words)
        };
        let job = |chosen| {
            self.results
                .track(Chosen::name(chosen).to_owned(), job(chosen))
        };
        let outcomes = self.batch.run("import", chosen, job).await;
        self.results.print()?;
        let mut entries = hub.settings.integrations.published(Tool::ArgoCd);
        if !outcomes.done.is_empty() && entries.all(|entry| entry.namespace != *namespace) {
            ui::note(format_args!(
                "note: renewals reach Argo CD only after `kubectl fleet install --publish argocd={namespace}`"
            ));
        }
        outcomes.finish()
    }

    fn choose<'a>(&'a self, all: &'a [ArgoSecret]) -> Vec<Chosen<'a>> {
        let is_chosen = |theirs: &&ArgoSecret| match &self.selector {
            Some(selector) => selector.matches(theirs.labels()),
            None => self.names.is_empty() || self.names.iter().any(|name| theirs.is_called(name)),
        };
        let is_missing = |name: &&String| !all.iter().any(|theirs| theirs.is_called(name));
        let missing = self.names.iter().filter(is_missing);
        let found = all.iter().filter(is_chosen).map(Chosen::Found);
        found.chain(missing.map(|it| Chosen::Missing(it))).collect()
    }
}

/// Advice is found by an error's type, which a transparent variant hides.
fn with_advice(error: ImportError) -> anyhow::Error {
    match error {
        ImportError::Failed(cause) => cause.into(),
        refusal => refusal.into(),
    }
}

impl<'a> Chosen<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Found(theirs) => theirs.name(),
            Self::Missing(name) => name,
        }
    }
}

impl fmt::Display for Chosen<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.name())
    }
}
