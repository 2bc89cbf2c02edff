//! Where PostgreSQL's programs come from.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::programs::{Cache, conda_forge_in, on_path, setting};

const DEFAULT_VERSION: &str = "17";
/// Root's own cache is closed to the user that PostgreSQL then runs as.
const OPEN_CACHE: &str = "/var/cache/kubectl-fleet";

/// The folder with `postgres` and `initdb`: the folder or conda-forge version that
/// `FLEET_TEST_POSTGRES` names, else an installed one, else one from conda-forge.
pub(super) fn folder(as_root: bool) -> Result<PathBuf> {
    let is_usable = |folder: &PathBuf| {
        let is_open = |folder: &Path| {
            folder
                .metadata()
                .is_ok_and(|found| found.mode() & 0o001 != 0)
        };
        ["postgres", "initdb"]
            .iter()
            .all(|program| folder.join(program).is_file())
            && (!as_root || folder.ancestors().all(is_open))
    };
    let folder = match setting("FLEET_TEST_POSTGRES") {
        Some(folder) if folder.contains('/') => std::path::absolute(folder)?,
        Some(version) => fetch(&version, as_root)?,
        None => installed()
            .find(is_usable)
            .map_or_else(|| fetch(DEFAULT_VERSION, as_root), Ok)?,
    };
    ensure!(
        is_usable(&folder),
        "{} lacks postgres or initdb, or the user they run as cannot reach it; set FLEET_TEST_POSTGRES to another folder",
        folder.display()
    );
    Ok(folder)
}

fn installed() -> impl Iterator<Item = PathBuf> {
    let on_path =
        on_path("postgres").and_then(|link| Some(link.canonicalize().ok()?.parent()?.to_owned()));
    // Debian keeps the server off PATH.
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let mut debian: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    on_path.into_iter().chain(debian.into_iter().rev())
}

fn fetch(version: &str, as_root: bool) -> Result<PathBuf> {
    let cache = if as_root {
        Cache::at(OPEN_CACHE)
    } else {
        Cache::of_user()?
    };
    conda_forge_in(&cache, &[&format!("postgresql={version}")])
        .context("cannot get PostgreSQL; install it, or set FLEET_TEST_POSTGRES to the folder with postgres and initdb")
}
