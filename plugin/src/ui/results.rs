//! Each cluster's result in a command that writes: a line as it comes, or with `-o` one document at the end.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use anyhow::Result;
use fleet_core::lock;
use fleet_registry::DryRun;
use serde::Serialize;

use super::{
    advice::describe,
    output::{self, Format, Items},
    stderr,
};

#[derive(clap::Args)]
pub struct Results {
    /// Print each cluster's outcome as data
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[arg(skip)]
    items: Mutex<BTreeMap<String, Item>>,
}

#[derive(Serialize)]
struct Item {
    name: String,
    outcome: &'static str,
    error: Option<String>,
}

impl Results {
    /// `outcome` is the one word that scripts go by, and `words` are for people.
    pub fn report(
        &self,
        dry_run: DryRun,
        cluster: &str,
        outcome: &'static str,
        words: impl Display,
    ) -> Result<()> {
        self.record(cluster, outcome, None);
        self.line(output::result_line(dry_run, cluster, words))
    }

    /// Standard output is the document's alone, if there is one.
    pub fn line(&self, line: impl Display) -> Result<()> {
        match self.output {
            None => output::line(line)?,
            Some(_) => stderr::note(line),
        }
        Ok(())
    }

    /// Replaces any earlier outcome of the cluster.
    pub fn record(&self, cluster: &str, outcome: &'static str, error: Option<String>) {
        let name = cluster.to_owned();
        let item = Item {
            name: name.clone(),
            outcome,
            error,
        };
        lock(&self.items).insert(name, item);
    }

    /// Runs one cluster's job, and records its failure.
    pub async fn track<T>(
        &self,
        cluster: String,
        job: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let failed = |error: &_| self.record(&cluster, "failed", Some(describe(error)));
        job.await.inspect_err(failed)
    }

    /// Prints the document, if one was asked for.
    pub fn print(&self) -> Result<()> {
        let items = lock(&self.items);
        let items = &Vec::from_iter(items.values());
        (self.output).map_or(Ok(()), |format| output::document(&Items { items }, format))
    }
}
