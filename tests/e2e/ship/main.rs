//! What a release holds: the archive, the krew manifest, the Kubernetes manifests, the chart and the image.

mod alerts;
mod chart;
mod dashboard;
mod dist;
mod helm;
mod host_names;
mod image;
mod krew;
mod manifests;
mod release;

use std::path::Path;

use anyhow::{Context, Result};
use fleet_tests::{Cmd, programs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `make WORDS…` in the checkout, with the binaries under test in place of a release build.
fn make(words: &str, dist: &Path) -> Result<Cmd> {
    Ok(Cmd::new("make")
        .current_dir(programs::checkout())
        .arg(format!("BIN_DIR={}", programs::built_folder()?.display()))
        .arg(format!("DIST={}", dist.display()))
        // Given, because rustc cannot be asked from a throwaway home.
        .arg(format!(
            "TARGET={}-unknown-linux-gnu",
            std::env::consts::ARCH
        ))
        .arg("GLIBC=host")
        .words(words))
}

fn required(variable: &str) -> Result<String> {
    programs::setting(variable)
        .with_context(|| format!("set {variable}; see docs/contributing/development.md"))
}
