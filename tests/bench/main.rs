//! `make bench`: our binaries and their peers, measured in one run on the sandbox.
//!
//! A section is a function from [`Bench`] to a [`Report`](report::Report), printed as Markdown. Each
//! checks that the work was really done, and takes its samples and its peer's in turn.

mod admission;
mod backup;
mod bench;
mod detach;
mod direct;
mod each;
mod fleet;
mod growth;
mod health;
mod inventory;
mod join;
mod limits;
mod list;
mod machine;
mod peers;
mod probe;
mod publish;
mod report;
mod reviews;
mod together;
mod workload;
mod workloads;

use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use bench::Bench;

/// They run in this order. The last two share a large hub, which would disturb any that came after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Section {
    /// Creating a cluster Secret through the API server, beside OPA and a policy
    Admission,
    /// `list`, beside kubectl
    List,
    /// `each`, beside kubectl under xargs
    Each,
    /// `join` of one cluster and of many, beside kubectl
    Join,
    /// `backup` and `restore`, beside a batch `join --service-account`
    Backup,
    /// `detach` on a small hub, beside the release in FLEET_TEST_RELEASE
    Detach,
    /// `probe` with hung members
    Probe,
    /// The inventory controller filling a database, and following a change
    Inventory,
    /// The publish controller making copies for Argo CD, beside creating them directly
    Publish,
    /// A round of the health controller, with hung members
    Health,
    /// Three publish entries, health and rotate at once, on a small fleet and a large one
    Together,
    /// Deleting Argo CD's Applications with the `workloads` hook and without
    Workloads,
    /// The webhook's memory and delay under the costliest inputs
    Limits,
    /// The webhook's start, its memory and `detach` as Applications grow, beside a list of them
    Growth,
    /// Reviews a second, latency and memory, beside OPA and nginx
    Reviews,
}

/// Measures kubectl-fleet and fleet-webhook beside their peers.
#[derive(Parser)]
struct Args {
    /// The sections to run [default: all]
    sections: Vec<Section>,
    #[command(flatten)]
    bench: Bench,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args {
        mut sections,
        bench,
    } = Args::parse();
    if sections.is_empty() {
        sections = Section::value_variants().to_vec();
    }
    sections.sort();
    sections.dedup();
    println!("{}", bench.conditions().await?);
    for section in sections {
        let started = Instant::now();
        let report = match section {
            Section::Reviews => reviews::run(&bench).await,
            Section::Admission => admission::run(&bench).await,
            Section::List => list::run(&bench).await,
            Section::Each => each::run(&bench).await,
            Section::Join => join::run(&bench).await,
            Section::Backup => backup::run(&bench).await,
            Section::Detach => detach::run(&bench).await,
            Section::Probe => probe::run(&bench).await,
            Section::Limits => limits::run(&bench).await,
            Section::Growth => growth::run(&bench).await,
            Section::Publish => publish::run(&bench).await,
            Section::Inventory => inventory::run(&bench).await,
            Section::Together => together::run(&bench).await,
            Section::Workloads => workloads::run(&bench).await,
            Section::Health => health::run(&bench).await,
        };
        print!(
            "\n{}",
            report.with_context(|| format!("measuring {section:?}"))?
        );
        eprintln!("{section:?} took {:.0?}", started.elapsed());
    }
    Ok(())
}
