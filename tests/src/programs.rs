//! Where the programs come from: Kubernetes' own, others from conda-forge, and ours.

mod built;
mod cache;
mod download;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::background::Once;
use crate::process::run_tool;
pub use built::{built, built_folder};
pub use cache::Cache;
pub use download::Download;

const DEFAULT_KUBERNETES: &str = "1.34.3";
/// What stands in for the default on a machine without conda.
const DEFAULT_DOWNLOAD: &str = "1.34.1";
const ETCD: &str = "3.4.16";
const HELM: &str = "kubernetes-helm=4.2.0";

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().unwrap_or(tests)
}

/// The value of a variable, unless it is unset or empty.
pub fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// `etcd`, `kube-apiserver`, `kube-controller-manager` or `kubectl`: from `KUBEBUILDER_ASSETS` if it
/// is there, else from conda-forge, else downloaded.
pub fn kubernetes(program: &str) -> Result<PathBuf> {
    static FETCHED: Once<PathBuf> = Once::new();
    let asset = setting("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(program));
    match asset.filter(|path| path.is_file()) {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(FETCHED.get(fetch_kubernetes)?.join(program)),
    }
}

fn fetch_kubernetes() -> Result<PathBuf> {
    let version = setting("FLEET_TEST_KUBERNETES").unwrap_or_else(|| DEFAULT_KUBERNETES.into());
    let version = version.trim_start_matches('v');
    let packages = [
        &*format!("kubernetes-server={version}"),
        &format!("kubernetes-client={version}"),
        &format!("etcd={ETCD}"),
    ];
    let no_conda = match conda_forge(&packages) {
        Ok(folder) => return Ok(folder),
        Err(error) => error,
    };
    let released = if version == DEFAULT_KUBERNETES {
        DEFAULT_DOWNLOAD
    } else {
        version
    };
    let downloaded =
        Download::official(released).and_then(|download| download.fetch(&Cache::of_user()?));
    downloaded.or_else(|no_download| {
        bail!(
            "cannot get Kubernetes {version}\n  from conda-forge: {no_conda:#}\n  by download: {no_download:#}\n\
             Set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, kube-controller-manager and kubectl."
        )
    })
}

/// Installs conda-forge packages, such as `postgresql=17`, once, and returns their `bin` folder.
pub fn conda_forge(packages: &[&str]) -> Result<PathBuf> {
    conda_forge_in(&Cache::of_user()?, packages)
}

/// [`conda_forge`] into another cache than the user's.
pub fn conda_forge_in(cache: &Cache, packages: &[&str]) -> Result<PathBuf> {
    let entry = packages.join("_").replace(
        |c: char| !c.is_ascii_alphanumeric() && !"._".contains(c),
        "-",
    );
    let prefix = cache.entry(&entry, |prefix| {
        let installer = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let installer = installer.context("none of micromamba, mamba and conda is on PATH")?;
        eprintln!("Installing {} from conda-forge", packages.join(" "));
        run_tool(
            Command::new(installer)
                .args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                ])
                .arg("--prefix")
                .arg(prefix)
                .args(packages),
        )
        .map(drop)
    })?;
    Ok(prefix.join("bin"))
}

/// A program on `PATH`.
pub fn on_path(program: &str) -> Option<PathBuf> {
    which::which(program).ok()
}

/// A program on `PATH`, or else from the conda-forge package.
pub fn tool(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = on_path(program) {
        return Ok(path);
    }
    let folder = conda_forge(&[package]);
    Ok(folder
        .with_context(|| format!("{program} is not on PATH; install it"))?
        .join(program))
}

/// `helm`: the one on `PATH`, or else from conda-forge.
pub fn helm() -> Result<PathBuf> {
    tool("helm", HELM)
}
