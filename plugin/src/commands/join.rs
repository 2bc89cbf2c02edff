use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fleet_core::name::is_dns_label;
use fleet_registry::{
    Error,
    join::{Change, JoinOptions, Joined, Joiner, Verify},
};
use serde_json::json;

use crate::{
    audience,
    exit::Misuse,
    flags::{DryRunFlag, Global, SecretFlags, Source, Sources},
    hub::Hub,
    kubevela,
    ocm::{OcmEngine, OcmFlags},
    ui::{
        self, Batch,
        output::{self, Format},
    },
};

/// Add clusters to the fleet. Each credential is proved first and stored last
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet join prod.kubeconfig --name prod --labels env=prod
  kubectl fleet join eks.kubeconfig --service-account
  kubectl fleet join ~/.kube/config --all-contexts
  kubectl fleet join renewed.kubeconfig --name prod --overwrite
  kubectl fleet join rebuilt.kubeconfig --name prod --replace
  kubectl fleet join ~/.kube/config --all-contexts --name-template '{name}-{region}'
  kubectl fleet join edge.kubeconfig --engine ocm")]
pub struct Join {
    #[command(flatten)]
    sources: Sources,
    /// How the member joins
    #[arg(short = 't', long, value_enum, default_value = "cluster-gateway")]
    engine: Engine,
    /// Make this namespace on the member [default: the registry's name if the hub runs the cluster gateway]
    #[arg(long, value_name = "NAMESPACE")]
    create_namespace: Option<String>,
    /// Join a cluster that is already in the fleet under another name
    #[arg(long)]
    allow_duplicate: bool,
    /// Rerun the KubeVela Applications whose selector matches a joined cluster
    #[arg(long)]
    rerun_apps: bool,
    /// Print the Secret, credential included
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go ahead though the member to replace still answers or is named by its address, another tool writes the Secret, an OCM agent had the name, or the hub is itself a member
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    secret_flags: SecretFlags,
    #[command(flatten)]
    ocm_flags: OcmFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    /// The hub keeps the member's credential in a Secret, in KubeVela's format
    ClusterGateway,
    /// The member runs Open Cluster Management's agent, and the hub keeps no credential
    Ocm,
}

impl Join {
    pub async fn run(self, global: &Global) -> Result<()> {
        self.refuse_other_engines_flags()?;
        let mut sources = self.sources.read()?;
        let hub = Hub::connect_to_write(global).await?;
        hub.refuse_stray_namespace_flag()?;
        if self.sources.is_batch() {
            Source::check_batch(&mut sources, &hub.server.endpoint, self.allow_duplicate)?;
        }
        let has_candidates = sources.iter().any(|source| source.candidate.is_ok());
        if self.engine == Engine::ClusterGateway && has_candidates && !self.force {
            hub.confirm_new_registry(self.dry_run.mode).await?;
        }
        if self.output.is_some() {
            output::make_private()?;
        }
        let options = self.options(&hub, &sources).await?;
        if self.sources.is_all_contexts() && !self.allow_duplicate {
            Source::give_turns(&mut sources);
        }
        let names: BTreeSet<_> = (sources.iter().flat_map(|source| &source.candidate))
            .map(|candidate| candidate.name.to_string())
            .collect();

        let outcomes = match self.engine {
            Engine::ClusterGateway => {
                let joiner = Joiner::new(&hub, &options)?;
                let job = async |source: Source| {
                    let candidate = source.candidate?;
                    let name = candidate.name.to_string();
                    self.report(
                        &name,
                        joiner.join(candidate).await.map_err(Into::into),
                        &names,
                    )
                };
                self.batch.run("join", sources, job).await
            }
            Engine::Ocm => {
                let engine = OcmEngine::new(&hub, &options, &self.ocm_flags).await?;
                let job = async |source: Source| {
                    let candidate = source.candidate?;
                    self.report(
                        candidate.name.as_str(),
                        engine.join(&candidate).await,
                        &names,
                    )
                };
                self.batch.run("join", sources, job).await
            }
        };
        let joined: Vec<_> = outcomes.done.iter().flatten().collect();
        self.print_secrets(&joined)?;
        audience::of_joins(&hub, &joined, self.engine == Engine::ClusterGateway).await;
        kubevela::report_matches(&hub, &joined, self.rerun_apps, options.dry_run).await?;
        outcomes.finish()
    }

    fn refuse_other_engines_flags(&self) -> Result<(), Misuse> {
        match self.engine {
            Engine::ClusterGateway if self.ocm_flags.any_given() => Err(Misuse(
                "--in-cluster-bootstrap, --hub-endpoint, --image-registry, --ocm-version and --mode are for the ocm engine; add --engine ocm, or leave them out",
            )),
            Engine::Ocm if self.secret_flags.any_given() || self.output.is_some() => Err(Misuse(
                "--engine ocm stores no credential, so it takes none of --endpoint, --proxy-url, --service-account, --service-account-namespace, --cluster-role, --overwrite, --replace, --allow-expiring, --allow-http, --no-verify, --via-gateway and --output; leave them out",
            )),
            _ => Ok(()),
        }
    }

    async fn options(&self, hub: &Hub<'_>, sources: &[Source]) -> Result<JoinOptions> {
        let candidates = sources
            .iter()
            .filter_map(|source| source.candidate.as_ref().ok());
        let candidates: Vec<_> = candidates.collect();
        let of_engine = match self.engine {
            Engine::ClusterGateway => {
                self.secret_flags
                    .options(hub, &candidates, self.sources.is_batch())
                    .await?
            }
            Engine::Ocm => JoinOptions::default(),
        };
        // KubeVela keeps its own objects on each member in a namespace of the registry's name.
        let is_usual = hub.settings.gateway.is_some() && of_engine.verify != Verify::Skip;
        // Making the account's namespace does not take the place of that one.
        let create_account_namespace =
            self.create_namespace.is_some() && self.create_namespace == of_engine.account_namespace;
        let create_namespace = (self.create_namespace.as_deref())
            .filter(|_| !create_account_namespace)
            .or(is_usual.then(|| hub.namespace()))
            .filter(|name| !name.is_empty());
        if let Some(name) = create_namespace {
            ensure!(
                is_dns_label(name),
                "\"{name}\" is not a legal namespace; check --create-namespace"
            );
        }
        let backups = candidates.iter().filter(|candidate| candidate.is_backup);
        Ok(JoinOptions {
            force: self.force,
            restored: BTreeSet::from_iter(backups.map(|it| it.name.to_string())).into(),
            dry_run: self.dry_run.mode,
            create_namespace: create_namespace.map(str::to_owned),
            create_account_namespace,
            allow_duplicate: self.allow_duplicate,
            ..of_engine
        })
    }

    /// Prints one cluster's result. `names` are those of the whole batch.
    fn report(
        &self,
        name: &str,
        outcome: Result<Joined>,
        names: &BTreeSet<String>,
    ) -> Result<Option<Joined>> {
        let (words, mut joined) = match outcome {
            Ok(joined) => {
                let words = match joined.change {
                    Change::Joined => "joined",
                    Change::Renewed => "renewed",
                    Change::Replaced => "replaced",
                    Change::Relabelled => "updated",
                    Change::Unchanged => "unchanged",
                };
                (words.to_owned(), Some(joined))
            }
            Err(error) => match error.downcast_ref() {
                Some(Error::IsTheHub) if self.sources.is_batch() => {
                    ("skipped: it is the hub".to_owned(), None)
                }
                Some(Error::Duplicate(twin))
                    if self.sources.is_all_contexts() && names.contains(twin) =>
                {
                    (
                        format!("skipped: it is the same cluster as \"{twin}\""),
                        None,
                    )
                }
                _ => return Err(error),
            },
        };
        let line = output::result_line(self.dry_run.mode, name, &words);
        if self.output.is_some() {
            ui::note(line);
        } else {
            output::line(line)?;
            joined.iter_mut().for_each(|joined| joined.secret = None);
        }
        Ok(joined)
    }

    fn print_secrets(&self, joined: &[&Joined]) -> Result<()> {
        let Some(format) = self.output else {
            return Ok(());
        };
        let secrets: Vec<_> = joined
            .iter()
            .filter_map(|cluster| cluster.secret.as_ref())
            .collect();
        if self.sources.is_batch() {
            return output::document(
                &json!({"apiVersion": "v1", "kind": "List", "items": secrets}),
                format,
            );
        }
        secrets
            .first()
            .map_or(Ok(()), |secret| output::document(secret, format))
    }
}
