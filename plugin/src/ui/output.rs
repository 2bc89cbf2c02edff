//! Everything that goes to stdout: results, tables and documents.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write},
};

use anyhow::{Context, Result};
use fleet_core::{
    labels::Labels,
    text::{is_control, printable},
    yaml,
};
use fleet_registry::DryRun;
use serde::Serialize;
use tokio::sync::Notify;

use super::stderr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// The envelope of every listing.
#[derive(Serialize)]
pub struct Items<'a, T> {
    pub items: &'a [T],
}

/// Marks a line that a dry run only predicts.
pub fn marked(dry_run: DryRun, text: impl Display) -> String {
    match dry_run {
        DryRun::Off => text.to_string(),
        DryRun::Client => format!("{text} (dry run)"),
        DryRun::Server => format!("{text} (server dry run)"),
    }
}

/// The result for one cluster, as in `cluster "prod" detached`.
pub fn result_line(dry_run: DryRun, cluster: &str, outcome: impl Display) -> String {
    marked(dry_run, format_args!("cluster \"{cluster}\" {outcome}"))
}

pub fn result(dry_run: DryRun, cluster: &str, outcome: impl Display) -> Result<()> {
    line(result_line(dry_run, cluster, outcome))
}

static BROKEN_PIPE: Notify = Notify::const_new();

/// Writes text that is already safe. A reader that has gone, as `head` does, is no failure.
pub fn text(text: &str) -> Result<()> {
    let written = stderr::above_progress(|| {
        io::stdout()
            .write_all(text.as_bytes())
            .and_then(|()| io::stdout().flush())
    });
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            BROKEN_PIPE.notify_one();
            Ok(())
        }
        other => other.context("cannot write to standard output"),
    }
}

/// Call before printing a credential: if standard output is a file, only its owner may read it.
pub fn make_private() -> Result<()> {
    #[cfg(unix)]
    {
        use std::{
            fs::{File, Permissions},
            os::{fd::AsFd, unix::fs::PermissionsExt},
        };
        let restrict = || {
            let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            let metadata = file.metadata()?;
            if metadata.is_file() && metadata.permissions().mode() & 0o077 != 0 {
                file.set_permissions(Permissions::from_mode(0o600))?;
            }
            io::Result::Ok(())
        };
        restrict().context(
            "cannot keep other users from reading the output file, so no credential is written; choose a file of your own",
        )?;
    }
    Ok(())
}

/// Waits until a write has found that nobody reads standard output.
pub async fn reader_has_gone() {
    BROKEN_PIPE.notified().await;
}

pub fn line(line: impl Display) -> Result<()> {
    text(&format!("{}\n", printable(&line.to_string())))
}

pub fn document(value: &impl Serialize, format: Format) -> Result<()> {
    let is_raw_control = |c| c != '\n' && is_control(c);
    if format == Format::Yaml {
        let yaml = yaml::to_string(value)?;
        // Otherwise fall back on JSON, which is YAML too and can escape anything.
        if !yaml.contains(is_raw_control) {
            return text(&yaml);
        }
    }
    let mut json = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if is_raw_control(c) {
            write!(json, "\\u{:04x}", u32::from(c))?
        } else {
            json.push(c)
        }
    }
    text(&(json + "\n"))
}

/// Aligned columns without borders. An empty cell shows as `-`.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let dashed = |mut row: Vec<String>| {
        row.iter_mut()
            .filter(|cell| cell.is_empty())
            .for_each(|cell| cell.push('-'));
        row
    };
    text(&aligned(rows.into_iter().map(dashed))?)
}

/// The rows as kubectl aligns them, safe to print.
pub fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut aligned = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        let cells = Vec::from_iter(row.iter().map(|cell| printable(cell)));
        writeln!(aligned, "{}", cells.join("\t"))?;
    }
    Ok(String::from_utf8(aligned.into_inner()?)?)
}

pub fn header(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|&title| title.to_owned()).collect()
}

pub fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn labels_cell(labels: &Labels) -> String {
    let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
    Vec::from_iter(pairs).join(",")
}
