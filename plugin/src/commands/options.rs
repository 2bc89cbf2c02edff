use anyhow::Result;
use clap::{Args, Command};

use crate::{flags::ConnectionFlags, ui::output};

/// Show the flags that choose the hub and sign in to it, which every command takes
#[derive(clap::Args)]
pub struct Options;

impl Options {
    pub fn run(self) -> Result<()> {
        let mut flags = flags()
            .disable_help_flag(true)
            .help_template("{all-args}")
            .max_term_width(110);
        output::text(&flags.render_help().to_string())
    }
}

fn flags() -> Command {
    ConnectionFlags::augment_args(Command::new("options"))
}

/// Takes those flags out of every command's help, and says where they are.
pub fn hide_from_help(cli: Command) -> Command {
    let flags = flags();
    let ids = flags.get_arguments().map(|flag| flag.get_id());
    with_pointer(ids.fold(cli, |cli, id| cli.mut_arg(id, |flag| flag.hide(true))))
}

fn with_pointer(command: Command) -> Command {
    const POINTER: &str =
        "`kubectl fleet options` lists the flags for the hub's connection, such as --context.";
    let help = match command.get_after_help() {
        Some(help) => format!("{help}\n\n{POINTER}"),
        None => POINTER.to_owned(),
    };
    command.after_help(help).mut_subcommands(with_pointer)
}
