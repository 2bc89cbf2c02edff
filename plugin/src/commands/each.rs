mod arguments;
mod flags;
mod kubectl;
mod tables;

use std::{ffi::OsString, io::Read};

use anyhow::{Context, Result, ensure};
use fleet_registry::DryRun;
use serde::Serialize;
use serde_json::Value;

pub use self::kubectl::{CREDENTIAL_COMMAND, print_credential};
use self::{
    arguments::{Arguments, Shape},
    kubectl::Kubectl,
};
use crate::{
    exit::Misuse,
    flags::Global,
    hub::Hub,
    selection::{self, Filter, Target},
    ui::{
        self, Batch,
        output::{self, Format, Items},
    },
};

/// Run your kubectl against each member. Exits 1 if it fails for any
#[derive(clap::Args)]
#[command(
    after_help = "No credential goes to the disk or a command line. Unless kubectl only reads, it lists the
clusters and asks first.

Examples:
  kubectl fleet each --all -- get nodes
  kubectl fleet each -l env=prod -o json -- get deployment shop
  kubectl fleet each east west -- apply -f quota.yaml",
    mut_args = |arg| if arg.get_id() == "names" { arg.help("The clusters; or pass -l or --all") } else { arg }
)]
pub struct Each {
    #[command(flatten)]
    filter: Filter,
    /// Every member
    #[arg(long, conflicts_with_all = ["names", "selector"])]
    all: bool,
    /// Print one document, with an item for each cluster
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    batch: Batch,
    /// What to run kubectl with
    #[arg(value_name = "KUBECTL-ARGS", last = true, required = true)]
    arguments: Vec<OsString>,
}

/// What kubectl did for one cluster.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    cluster: String,
    /// `None` if it did not run, or was stopped.
    exit_code: Option<i32>,
    /// Its JSON, or else its text.
    output: Value,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Each {
    pub async fn run(self, global: &Global) -> Result<()> {
        ensure!(
            self.all || !self.filter.is_everything(),
            Misuse("name the clusters, or pass -l or --all")
        );
        let arguments = Arguments::new(self.arguments, self.output)?;
        let hub = Hub::connect(global).await?;
        let targets = self.filter.targets(&hub).await?;
        ensure!(
            !(self.all && targets.is_empty()),
            "the registry namespace {} has no cluster; kubectl's own -n goes after --",
            hub.namespace()
        );
        if !arguments.only_reads() {
            let heading = format!("the hub {hub} has these");
            // The arguments may hold a secret, which must stay out of a log.
            let verb = if ui::can_ask() {
                format!("run `{}` on", arguments.command_line())
            } else {
                "run kubectl on".to_owned()
            };
            selection::confirm(&hub, &heading, &targets, &verb, DryRun::Off)?;
        }
        let mut input = Vec::new();
        if arguments.reads_stdin() {
            std::io::stdin()
                .read_to_end(&mut input)
                .context("cannot read standard input")?;
        }
        let usual_limit = arguments.ends_by_itself().then(|| hub.deadline().limit());
        let kubectl = Kubectl::new(&arguments, input, global.explicit_timeout().or(usual_limit))?;

        let job = |target| ask(&hub, &kubectl, target, arguments.shape);
        let (answers, uninterrupted) = tokio::select! {
            ended = self.batch.map_interruptibly(terminated(), targets, job) => ended,
            // A write must go on to its end, but a watch would have none.
            () = output::reader_has_gone(), if arguments.only_reads() => return Ok(()),
        };
        match arguments.shape {
            Shape::Document(format) => output::document(&Items { items: &answers }, format)?,
            Shape::Tables | Shape::CustomColumns => {
                let texts = answers
                    .iter()
                    .filter_map(|it| Some((&*it.cluster, it.output.as_str()?)));
                output::text(&tables::merge(
                    texts,
                    arguments.shape == Shape::CustomColumns,
                )?)?;
            }
            Shape::Lines => {}
        }
        uninterrupted?;
        let failed = answers.iter().filter(|answer| answer.error.is_some());
        let failed = Vec::from_iter(failed.map(|answer| answer.cluster.as_str()));
        ensure!(
            failed.is_empty(),
            "kubectl failed for {} of {} clusters: {}",
            failed.len(),
            answers.len(),
            failed.join(", ")
        );
        Ok(())
    }
}

/// Waits for SIGTERM or SIGHUP, which would otherwise end this process and leave its kubectls running.
async fn terminated() {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        // A handler would undo `nohup`. Only unsafe code can ask about that, but a child inherits it.
        let mut shell = std::process::Command::new("/bin/sh");
        let survival = shell.args(["-c", "kill -HUP $$"]).status();
        let heeds_hangup = !survival.is_ok_and(|status| status.success());
        let received = async |kind| signal(kind).ok()?.recv().await;
        tokio::select! {
            Some(()) = received(SignalKind::terminate()) => return,
            Some(()) = received(SignalKind::hangup()), if heeds_hangup => return,
            else => {}
        }
    }
    std::future::pending().await
}

async fn ask(hub: &Hub<'_>, kubectl: &Kubectl<'_>, target: Target, shape: Shape) -> Answer {
    let mut answer = Answer {
        cluster: target.name().to_owned(),
        ..Answer::default()
    };
    let run = async {
        kubectl
            .run(&target.cluster(hub).await?, shape == Shape::Lines)
            .await
    };
    match run.await {
        Ok(ended) => {
            let json = matches!(shape, Shape::Document(_))
                .then(|| serde_json::from_str(&ended.stdout).ok());
            answer.output = json.flatten().unwrap_or_else(|| ended.stdout.into());
            answer.exit_code = ended.status.code();
            answer.error = (!ended.status.success()).then(|| {
                ended
                    .last_complaint
                    .unwrap_or_else(|| ended.status.to_string())
            });
        }
        Err(error) => {
            let error = ui::describe(&error);
            ui::note(format_args!("{}: error: {error}", answer.cluster));
            answer.error = Some(error);
        }
    }
    answer
}
