//! Kubernetes' programs from their makers, for a machine without conda.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use aws_lc_rs::digest::{self, Algorithm, SHA256, SHA512};

use super::Cache;
use crate::process::run_tool;

/// The versions that can be downloaded, each with the SHA-512 of its archive for amd64 and for arm64.
const PINNED: [(&str, [&str; 2]); 2] = [
    (
        "1.34.1",
        [
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ],
    ),
    (
        "1.37.0",
        [
            "1d1c453633b72c161a5d5a886cde7ac850be1a2ac796a9e1d4ffacacc64868295bdd2d57aa66cd0c158f5ce510f5dfe3fbc61ac21bd3dcfb875bd70658aa663a",
            "ae6a670502988200b0131c943758cfd3d3a58cf4e6247ef7f0e6a6467f1cd9a333c802e86101f0446b1b92a0e327387224e1e44fe1a4693da0929c6e529cfe9a",
        ],
    ),
];

pub struct Download {
    pub version: String,
    /// The envtest archive: etcd, kube-apiserver and kubectl, two folders deep.
    pub archive_url: String,
    pub archive_sha512: String,
    /// The archive has no controller manager. Its checksum is beside it, as `.sha256`.
    pub controller_manager_url: String,
}

impl Download {
    pub fn official(version: &str) -> Result<Self> {
        let Some((_, [amd64, arm64])) = PINNED.into_iter().find(|it| it.0 == version) else {
            bail!(
                "only {} have pinned checksums",
                PINNED.map(|it| it.0).join(" and ")
            );
        };
        let (arch, sha512) = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => ("amd64", amd64),
            ("linux", "aarch64") => ("arm64", arm64),
            (os, arch) => bail!("Kubernetes publishes no controller manager for {os} on {arch}"),
        };
        Ok(Self {
            version: version.into(),
            archive_url: format!(
                "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v{version}/envtest-v{version}-linux-{arch}.tar.gz"
            ),
            archive_sha512: sha512.into(),
            controller_manager_url: format!(
                "https://dl.k8s.io/release/v{version}/bin/linux/{arch}/kube-controller-manager"
            ),
        })
    }

    /// The folder with all four programs, downloaded and checked unless the cache has it.
    pub fn fetch(&self, cache: &Cache) -> Result<PathBuf> {
        cache.entry(&format!("envtest-{}", self.version), |folder| {
            fs::create_dir(folder)?;
            let archive = folder.join("envtest.tar.gz");
            save(&self.archive_url, &archive, &SHA512, &self.archive_sha512)?;
            run_tool(
                Command::new("tar")
                    .args(["--strip-components=2", "-xzf"])
                    .arg(&archive)
                    .current_dir(folder),
            )?;
            fs::remove_file(archive)?;

            let url = &self.controller_manager_url;
            let checksum = run_tool(&mut curl(&format!("{url}.sha256")))?;
            let program = folder.join("kube-controller-manager");
            save(
                url,
                &program,
                &SHA256,
                checksum.split_whitespace().next().unwrap_or_default(),
            )?;
            Ok(fs::set_permissions(
                program,
                fs::Permissions::from_mode(0o755),
            )?)
        })
    }
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--connect-timeout",
        "30",
        url,
    ]);
    curl
}

fn save(url: &str, file: &Path, algorithm: &'static Algorithm, expected: &str) -> Result<()> {
    eprintln!("Downloading {url}");
    run_tool(curl(url).arg("--output").arg(file))?;
    let actual = crate::pki::hex(digest::digest(algorithm, &fs::read(file)?).as_ref());
    ensure!(
        actual == expected,
        "{url} has the checksum {actual}, not {expected}"
    );
    Ok(())
}
