use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_core::{minted::AccountRef, text::first_few};
use fleet_registry::{
    Error,
    rotate::{Beyond, TokenInfo, end_leak, rotate},
};
use fleet_tools::Cluster;

use crate::{
    exit::Misuse,
    flags::{DryRunFlag, Global, MemberFlags, duration},
    hub::Hub,
    selection::{self, Filter, Selector, Target},
    ui::{self, Batch, Results},
};

/// Replace the tokens that `join --service-account` made: make, prove, swap, then revoke
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl fleet rotate prod
  kubectl fleet rotate -l env=prod -y
  kubectl fleet rotate --all --older-than 30d -y
  kubectl fleet rotate prod --leaked
  kubectl fleet rotate viewer -p viewer-admin.kubeconfig")]
pub struct Rotate {
    /// The clusters
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Choose the clusters by label instead; lists them and asks first
    #[arg(short = 'l', long, conflicts_with = "names")]
    selector: Option<Selector>,
    /// Every cluster with such a token that no other tool owns; lists them and asks first
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    all: bool,
    /// Only the tokens that are older than this
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    older_than: Option<Duration>,
    /// End every token that this hub has had on the member, also those in copies, backups and other hubs
    #[arg(long, conflicts_with = "older_than")]
    leaked: bool,
    /// Rotate though another tool writes the Secret, and would put the revoked token back
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    member: MemberFlags,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    batch: Batch,
    #[command(flatten)]
    results: Results,
}

impl Rotate {
    pub async fn run(self, global: &Global) -> Result<()> {
        let filter = Filter {
            names: self.names.clone(),
            selector: self.selector.clone(),
        };
        ensure!(
            self.all || !filter.is_everything(),
            Misuse("name the clusters, or pass -l or --all")
        );
        let (admin, dry_run) = (self.member.load()?, self.dry_run.mode);
        let hub = Hub::connect_to_write(global).await?;
        let mut targets = filter.targets(&hub).await?;
        if self.names.is_empty() {
            let listed = targets.len();
            targets.retain(|target| !matches!(target, Target::Listed(it) if self.passes_over(it)));
            if targets.is_empty() && listed > 0 {
                ui::note("there is no token to rotate");
            }
            let heading = match &self.selector {
                Some(selector) if self.older_than.is_none() => {
                    format!("{} matches", selector.as_str())
                }
                _ if self.leaked => "clusters whose earlier tokens will all end,".to_owned(),
                _ => "tokens are due on".to_owned(),
            };
            selection::confirm(&hub, &heading, &targets, "rotate", dry_run)?;
        }
        let job = async |target: Target| {
            let cluster = target.cluster(&hub).await?;
            let report =
                |outcome, words| self.results.report(dry_run, cluster.name(), outcome, words);
            let token = token_of(&cluster);
            if token.as_ref().is_some_and(|token| self.is_young(token)) {
                return report("unchanged", "unchanged");
            }
            if let Some(owner) = token
                .and_then(|token| token.other_writer)
                .filter(|_| !self.force)
            {
                return Err(Error::WrittenByAnother(owner).into());
            }
            if self.leaked {
                let beyond = Box::pin(end_leak(&hub, &cluster, admin.as_ref(), dry_run)).await?;
                warn_of(cluster.name(), beyond);
                return report("rotated", "rotated, and this hub's earlier tokens ended");
            }
            rotate(&hub, &cluster, admin.as_ref(), dry_run).await?;
            report("rotated", "rotated")
        };
        let job = |target: Target| self.results.track(target.name().to_owned(), job(target));
        let outcomes = self.batch.run("rotate", targets, job).await;
        self.results.print()?;
        if self.leaked && !outcomes.done.is_empty() && !dry_run.is_on() {
            ui::note(
                "this hub's earlier backups no longer restore those clusters, so take a new one. Look on each member for what was done with the leaked token",
            );
        }
        outcomes.finish()
    }

    /// Whether a cluster that was not named is left out.
    fn passes_over(&self, cluster: &Cluster) -> bool {
        if self.leaked {
            // Whatever cannot be ended must fail aloud. An OCM member has no credential on the hub.
            return cluster.secret().is_none();
        }
        let Some(token) = token_of(cluster) else {
            return self.all || self.older_than.is_some();
        };
        if let Some(owner) = token
            .other_writer
            .as_ref()
            .filter(|_| self.all && !self.force)
        {
            ui::note(format_args!(
                "skipping {}: {owner} would write the old token again",
                cluster.name()
            ));
            return true;
        }
        self.is_young(&token)
    }

    fn is_young(&self, token: &TokenInfo) -> bool {
        self.older_than
            .is_some_and(|limit| !token.time_left(limit).is_zero())
    }
}

fn warn_of(
    cluster: &str,
    Beyond {
        other_hubs,
        brought_account,
    }: Beyond,
) {
    if !other_hubs.is_empty() {
        let accounts = Vec::from_iter(
            other_hubs
                .iter()
                .map(|it| format!("{}/{}", it.namespace, it.name)),
        );
        ui::warn(format_args!(
            "{cluster}: other hubs have accounts on the member, whose tokens and backups still work: {}. If this hub was restored from one of them, end its access with `kubectl fleet restore FILE --take-over`",
            first_few(&accounts, 5)
        ));
    }
    if let Some(AccountRef { namespace, name }) = brought_account {
        ui::warn(format_args!(
            "{cluster}: the account {namespace}/{name} is not the fleet's, and any other token of it still works, also one that was made with the leaked token. To end those, run `kubectl fleet join --overwrite --service-account`, and then delete that account"
        ));
    }
}

fn token_of(cluster: &Cluster) -> Option<TokenInfo> {
    match cluster {
        Cluster::Secret(secret) => TokenInfo::of(secret),
        Cluster::Managed { .. } => None,
    }
}
