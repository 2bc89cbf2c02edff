//! Finding a program as kubectl does.
//!
//! `std::process::Command` would search the `PATH` that the kubeconfig sets for the plugin, and on
//! Windows it finds `aws.exe` but not `aws.cmd`.

use std::{
    env,
    path::{Path, PathBuf},
};

/// The file that kubectl would run for `command`.
pub fn find(command: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    // kubectl refuses a program that it finds through the current folder.
    let folders = env::split_paths(&path).filter(|folder| folder.has_root());
    which::which_in(command, env::join_paths(folders).ok(), ".").ok()
}
