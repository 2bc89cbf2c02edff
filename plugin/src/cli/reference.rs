//! docs/reference/commands.md is generated from the flags and their help.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/commands.md");

const INTRODUCTION: &str = "# Commands

<!-- Generated. After changing a flag, run `UPDATE_DOCS=1 cargo test --workspace --lib reference`. -->

Results go to stdout; progress, warnings and errors to stderr. The exit status is 0 on success, 1 on failure and 2 on
misuse. A batch goes on past a failure and then exits 1. Every write can be killed and run again. Each command's
`--help` has examples.

## Shared flags

Every command takes these:

";

/// A flag that many commands take with the same meaning, and that is described once.
fn is_common(arg: &Arg) -> bool {
    let is_usual_width = arg.get_id() == "parallel" && arg.get_default_values() == ["64"];
    is_usual_width || arg.get_long() == Some("dry-run")
}

/// A connection flag about which there is nothing to say but what kubectl's manual says.
fn is_as_in_kubectl(arg: &Arg) -> bool {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    arg.get_help_heading()
        .is_some_and(|it| it.starts_with("Connection"))
        && !help.contains("[default")
        && !help.contains("no effect")
}

fn flags<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let row = |arg: &Arg| {
        let short = arg
            .get_short()
            .map(|short| format!("-{short}, "))
            .unwrap_or_default();
        let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        if arg.get_action().takes_values() {
            let values: Vec<_> = arg
                .get_possible_values()
                .iter()
                .map(|value| format!("`{}`", value.get_name()))
                .collect();
            if !values.is_empty() {
                help += &format!(" ({})", values.join(", "));
            }
            if let [default] = arg.get_default_values() {
                help += &format!(" [default: {}]", default.display());
            }
        }
        format!("| `{short}{arg}` | {help} |\n")
    };
    let rows: String = args
        .filter(|arg| !arg.is_hide_set() && !["help", "version"].contains(&arg.get_id().as_str()))
        .map(row)
        .collect();
    if rows.is_empty() {
        rows
    } else {
        format!("| Argument | Meaning |\n|---|---|\n{rows}\n")
    }
}

fn section(command: &Command) -> String {
    if command.has_subcommands() {
        return command
            .get_subcommands()
            .filter(|command| command.get_name() != "help")
            .map(section)
            .collect();
    }
    let aliases: String = command
        .get_visible_aliases()
        .map(|alias| format!(" Also `{alias}`."))
        .collect();
    let common = command.get_arguments().filter(|arg| is_common(arg));
    let common = Vec::from_iter(common.map(|arg| format!("`--{}`", arg.get_long().unwrap())));
    let common = match common.join(" and ") {
        none if none.is_empty() => none,
        names => format!(" Takes {names}."),
    };
    format!(
        "## {}\n\n{}.{aliases}{common}\n\n{}{}",
        command.get_bin_name().unwrap(),
        command.get_about().unwrap(),
        flags(
            command
                .get_arguments()
                .filter(|arg| !arg.is_global_set() && !is_common(arg))
        ),
        command
            .get_after_help()
            .and_then(|help| Some(help.to_string().split("Example").next()?.trim().to_owned()))
            .filter(|notes| !notes.is_empty())
            .map(|notes| format!("```text\n{notes}\n```\n\n"))
            .unwrap_or_default(),
    )
}

#[test]
fn the_command_reference_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let join = cli.find_subcommand("join").unwrap();
    let (kubectls, ours): (Vec<_>, Vec<_>) =
        cli.get_arguments().partition(|arg| is_as_in_kubectl(arg));
    let kubectls = Vec::from_iter(
        kubectls
            .iter()
            .map(|arg| format!("`--{}`", arg.get_long().unwrap())),
    );
    let reference = format!(
        "{INTRODUCTION}{}Every command also takes these flags of kubectl, for the hub: {}.\n\nMany commands take these:\n\n{}{}",
        flags(ours.into_iter()),
 kubectls.join(", "),
        flags(join.get_arguments().filter(|arg| is_common(arg))),
        section(&cli)
    )
    .trim_end()
    .to_owned()
        + "\n";
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, &reference).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == reference,
        "docs/reference/commands.md is stale; run this test with UPDATE_DOCS=1"
    );
}
