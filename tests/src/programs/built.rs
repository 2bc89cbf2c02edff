//! Our own binaries.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{checkout, setting};
use crate::background::Once;
use crate::process::run_tool;
use crate::scratch;

/// `kubectl-fleet` or `fleet-webhook`.
pub fn built(program: &str) -> Result<PathBuf> {
    Ok(built_folder()?.join(program))
}

/// A folder for `PATH` with only our binaries, and `kubectl_complete-fleet`.
///
/// They come from `FLEET_TEST_BIN_DIR`, or else cargo brings them up to date.
pub fn built_folder() -> Result<&'static Path> {
    static FOLDER: Once<PathBuf> = Once::new();
    let folder = FOLDER.get(|| {
        let source = match setting("FLEET_TEST_BIN_DIR") {
            Some(folder) => checkout().join(folder),
            None => build()?,
        };
        let folder = scratch::folder("bin")?;
        for program in ["kubectl-fleet", "fleet-webhook"] {
            let (from, to) = (source.join(program), folder.join(program));
            ensure!(
                from.is_file(),
                "there is no {}; build it, or unset FLEET_TEST_BIN_DIR",
                from.display()
            );
            // A hard link keeps this build even if cargo replaces the file during the run.
            fs::hard_link(from.canonicalize()?, &to).or_else(|_| symlink(&from, &to))?;
        }
        symlink("kubectl-fleet", folder.join("kubectl_complete-fleet"))?;
        Ok(folder)
    })?;
    Ok(folder)
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout());
    cargo.args([
        "build",
        "--workspace",
        "--bins",
        "--message-format=json-render-diagnostics",
    ]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // What cargo set for this test would look like a change to build scripts that watch it.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    run_tool(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| {
            Some(
                Path::new(message["executable"].as_str()?)
                    .parent()?
                    .to_owned(),
            )
        })
        .context("cargo built no binary")
}
