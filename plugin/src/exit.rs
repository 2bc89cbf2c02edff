//! How a command ends: 0 on success, 1 on failure, 2 on misuse, and 130 on Ctrl-C.

use std::process::ExitCode;

use crate::ui::{self, Interrupted, Reported};

pub const INTERRUPTED: u8 = 130;

/// The command line asks for something that makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub &'static str);

pub fn code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    if !error.is::<Reported>() {
        ui::error(&error);
    }
    if error.is::<Misuse>() {
        ExitCode::from(2)
    } else if error.is::<Interrupted>() {
        ExitCode::from(INTERRUPTED)
    } else {
        ExitCode::FAILURE
    }
}
