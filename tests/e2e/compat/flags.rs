//! Every command and flag of both programs, read from their help.

use anyhow::{Context, Result};
use fleet_tests::Cmd;
use serde_json::{Map, Value, json};

use crate::compare::kept;
use crate::release::Release;

/// For each command, what a script may rely on. Only what a command accepts is listed, so that
/// accepting more is an addition.
pub async fn of_both_programs() -> Result<Value> {
    let mut commands = Map::new();
    let mut pending = vec!["kubectl-fleet".to_owned(), "fleet-webhook".to_owned()];
    // An earlier release has no such command, and lists them in each command's help.
    let connection_flags = Cmd::new("kubectl-fleet").arg("options").run().await?.stdout;
    while let Some(command) = pending.pop() {
        let (program, words) = command.split_once(' ').unwrap_or((&command, ""));
        let help = |flag| Cmd::new(program).words(words).arg(flag).ok();
        let (short, long) = (help("-h").await?.stdout, help("--help").await?.stdout);
        let long = match program {
            "kubectl-fleet" => connection_flags.clone() + &long,
            _ => long,
        };
        // The short help has every list of choices in brackets, and only the long one has every flag.
        let flags = entries(&long)
            .into_iter()
            .filter(|(_, entry)| entry.starts_with('-'));
        let mut accepted = Map::new();
        let mut position = 0;
        for (section, entry) in flags.chain(entries(&short)) {
            let (spelling, notes) = entry.split_once("  ").unwrap_or((&entry, ""));
            let mut traits = traits(notes);
            let name = match section {
                "Commands:" if spelling == "help" => continue,
                "Commands:" => {
                    pending.push(format!("{command} {spelling}"));
                    spelling.to_owned()
                }
                "Arguments:" => {
                    traits.extend(spelling.starts_with('[').then(|| "optional".to_owned()));
                    traits.extend(spelling.ends_with("...").then(|| "repeatable".to_owned()));
                    position += 1;
                    format!("argument {position}")
                }
                _ if spelling.starts_with('-') => flag(spelling, &mut traits)?,
                _ => continue,
            };
            traits.sort();
            accepted.insert(name, json!(traits));
        }
        commands.insert(command, accepted.into());
    }
    Ok(commands.into())
}

/// Each entry of the help on one line, with its section's title.
fn entries(help: &str) -> Vec<(&str, String)> {
    let mut entries: Vec<(&str, String)> = Vec::new();
    let mut section = "";
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        let words = line.trim_start();
        match (line.len() - words.len(), entries.last_mut()) {
            (0, _) => section = line,
            (7.., Some((_, entry))) => *entry += &format!("  {words}"),
            _ => entries.push((section, words.to_owned())),
        }
    }
    entries
}

/// The long name in `-o, --output <FORMAT>`; the rest is added to `traits`.
fn flag(spelling: &str, traits: &mut Vec<String>) -> Result<String> {
    let (short, long) = spelling.split_at(spelling.find("--").context("no long name")?);
    traits.extend(
        short
            .strip_suffix(", ")
            .map(|short| format!("short {short}")),
    );
    let (name, value) = long.split_at(long.find([' ', '[', '=']).unwrap_or(long.len()));
    if value.is_empty() || value.contains('[') {
        traits.push("alone".to_owned());
    }
    if value.contains('<') {
        traits.push(
            if value.contains("=<") {
                "=value"
            } else {
                "value"
            }
            .to_owned(),
        );
    }
    Ok(name.to_owned())
}

/// What the notes in square brackets promise.
fn traits(notes: &str) -> Vec<String> {
    let notes = notes.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut traits = Vec::new();
    for note in notes.split('[').skip(1) {
        let note = note.split(']').next().unwrap_or_default();
        let (kind, values) = match note.split_once(": ") {
            Some(("alias" | "aliases", values)) => ("alias", values),
            Some(("possible values", values)) => ("choice", values),
            Some(("env", variable)) => ("env", variable.trim_end_matches('=')),
            // A default of several words is prose, which may be reworded.
            Some(("default", value)) if !value.contains(' ') => ("default", value),
            _ => continue,
        };
        traits.extend(values.split(", ").map(|value| format!("{kind} {value}")));
    }
    traits
}

#[tokio::test]
async fn every_command_and_flag_is_still_accepted() -> Result<()> {
    let today = of_both_programs().await?;
    for release in Release::all()? {
        let mut promised: Value = release.json("flags.json")?;
        // How many clusters `detach` works on at once is tuning, and shows in no result.
        if let Some(traits) = promised["kubectl-fleet detach"]["--parallel"].as_array_mut() {
            traits.retain(|it| !it.as_str().is_some_and(|it| it.starts_with("default ")));
        }
        kept(&promised, &today).context(release.path("flags.json"))?;
    }
    Ok(())
}
