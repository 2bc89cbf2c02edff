use std::process::ExitCode;

use clap::Parser;

/// A review is mostly small allocations, and the system's allocator took a tenth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fleet_webhook::run(fleet_webhook::Cli::parse())
}
