//! `kubectl fleet`: joins member clusters to a hub and detaches them, from the operator's machine.

mod audience;
mod backup_file;
mod cli;
mod commands;
mod complete;
mod copies;
mod exit;
mod flags;
mod health;
mod hub;
mod install;
mod kubevela;
mod object;
mod ocm;
mod selection;
mod ui;

use std::process::ExitCode;

use anyhow::Context;

use crate::commands::each;

/// The main thread has 1 MiB on Windows, and elsewhere whatever `ulimit -s` allows.
const STACK_BYTES: usize = 16 << 20;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(run)
    {
        Ok(thread) => thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => exit::code(Err(error).context("cannot start")),
    }
}

fn run() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    if args
        .get(1)
        .is_some_and(|word| word == each::CREDENTIAL_COMMAND)
    {
        return exit::code(each::print_credential());
    }
    let command = async {
        match complete::requested(&args) {
            Some(words) => complete::run(words).await,
            None => cli::Cli::from_args(&args).run().await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start");
    exit::code(runtime.and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A name look-up that hangs must not outlast its timeout.
        runtime.shutdown_background();
        outcome
    }))
}
