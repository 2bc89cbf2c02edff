//! The folder, outside the checkout, in which fetched programs are kept.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::setting;

pub struct Cache(PathBuf);

impl Cache {
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// `kubectl-fleet` in the user's cache folder.
    pub fn of_user() -> Result<Self> {
        let home = || Some(std::env::home_dir()?.join(".cache"));
        let base = setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
        Ok(Self(
            base.context("there is no home folder; set XDG_CACHE_HOME")?
                .join("kubectl-fleet"),
        ))
    }

    /// The folder `name`, which `create` makes unless an earlier call, in any process, finished.
    ///
    /// It is made in place, under a lock, because a conda environment cannot be moved.
    pub fn entry(&self, name: &str, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.0.join(name);
        let complete = folder.join(".complete");
        if complete.exists() {
            return Ok(folder);
        }
        fs::create_dir_all(&self.0).with_context(|| format!("creating {}", self.0.display()))?;
        let lock = File::create(self.0.join(format!("{name}.lock")))?;
        lock.lock().context("locking the cache")?;
        if !complete.exists() {
            if folder.exists() {
                fs::remove_dir_all(&folder).context("removing an unfinished cache entry")?;
            }
            create(&folder)?;
            fs::write(&complete, "")?;
        }
        Ok(folder)
    }
}
