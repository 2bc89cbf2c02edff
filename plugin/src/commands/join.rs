use anyhow::{Result, ensure};
use fleet_core::name::is_dns_label;
use serde_json::json;

use crate::{
    batch::Batch,
    exit::Misuse,
    flags::{DryRunFlag, Global},
    hub::Hub,
    join::{self, Joined, SecretEngine, SecretFlags, Settings, Source, Sources},
    ocm::{OcmEngine, OcmFlags},
    output::{self, Format},
    ui,
};

/// Add clusters to the fleet. Each credential is proved first and stored last
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet join prod.kubeconfig --name prod --labels env=prod
  kubectl fleet join eks.kubeconfig --service-account
  kubectl fleet join ~/.kube/config --all-contexts
  kubectl fleet join renewed.kubeconfig --name prod --overwrite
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
        let hub = Hub::connect(global).await?;
        hub.refuse_stray_namespace_flag()?;
        let settings = self.settings(&hub, &sources)?;
        if settings.is_batch {
            Source::settle_batch(&mut sources, &hub, settings.allow_duplicate)?;
        }

        let outcomes = match self.engine {
            Engine::ClusterGateway => {
                let engine = SecretEngine::new(&hub, &settings, &self.secret_flags, &sources)?;
                self.batch
                    .run("join", sources, |source| async {
                        self.report(engine.join(source.candidate?).await?)
                    })
                    .await
            }
            Engine::Ocm => {
                let engine = OcmEngine::new(&hub, &settings, &self.ocm_flags).await?;
                self.batch
                    .run("join", sources, |source| async {
                        self.report(engine.join(source.candidate?).await?)
                    })
                    .await
            }
        };
        self.print_secrets(&outcomes.done)?;
        join::report_matches(&hub, &outcomes.done, self.rerun_apps, settings.dry_run).await?;
        outcomes.finish()
    }

    fn refuse_other_engines_flags(&self) -> Result<(), Misuse> {
        match self.engine {
            Engine::ClusterGateway if self.ocm_flags.any_given() => Err(Misuse(
                "--in-cluster-bootstrap, --hub-endpoint, --image-registry, --ocm-version and --mode are for the ocm engine; add --engine ocm, or leave them out",
            )),
            Engine::Ocm if self.secret_flags.any_given() || self.output.is_some() => Err(Misuse(
                "--engine ocm stores no credential, so it takes none of --endpoint, --proxy-url, --service-account, --cluster-role, --overwrite, --no-verify, --via-gateway and --output; leave them out",
            )),
            _ => Ok(()),
        }
    }

    fn settings(&self, hub: &Hub<'_>, sources: &[Source]) -> Result<Settings> {
        // KubeVela keeps its own objects on each member in a namespace of the registry's name.
        let usual =
            (hub.gateway.is_some() && !self.secret_flags.no_verify).then(|| hub.namespace.clone());
        let create_namespace = self
            .create_namespace
            .clone()
            .or(usual)
            .filter(|name| !name.is_empty());
        if let Some(name) = &create_namespace {
            ensure!(
                is_dns_label(name),
                "\"{name}\" is not a legal namespace; check --create-namespace"
            );
        }
        let candidates = sources
            .iter()
            .filter_map(|source| source.candidate.as_ref().ok());
        Ok(Settings {
            restored: candidates
                .filter(|candidate| candidate.is_backup)
                .map(|candidate| candidate.name.to_string())
                .collect(),
            dry_run: self.dry_run.mode,
            create_namespace,
            allow_duplicate: self.allow_duplicate,
            is_batch: self.sources.is_batch(),
        })
    }

    fn report(&self, joined: Joined) -> Result<Joined> {
        let line = self.dry_run.mode.result(&joined.name, joined.change);
        if self.output.is_some() {
            ui::note(line);
            return Ok(joined);
        }
        output::line(line)?;
        Ok(Joined {
            secret: None,
            ..joined
        })
    }

    fn print_secrets(&self, joined: &[Joined]) -> Result<()> {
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
