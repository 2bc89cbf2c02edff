//! A pair that something else, such as cert-manager, keeps in files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Pair, Serving};
use crate::watch::Trouble;

/// Polling works everywhere, and sees through the kubelet's swapping of symbolic links.
const POLL: Duration = Duration::from_secs(1);
const TASK: &str = "certificate reload";

pub struct Mounted {
    paths: [PathBuf; 2],
    loaded: Option<[Vec<u8>; 2]>,
    serving: Arc<Serving>,
}

impl Mounted {
    /// Fails unless the files hold a good pair now.
    pub fn load(certificate: PathBuf, key: PathBuf, serving: Arc<Serving>) -> Result<Self> {
        let mut mounted = Self {
            paths: [certificate, key],
            loaded: None,
            serving,
        };
        mounted.reload()?;
        Ok(mounted)
    }

    pub async fn run(mut self) {
        let mut trouble = Trouble::default();
        loop {
            tokio::time::sleep(POLL).await;
            match self.reload() {
                Ok(()) => trouble.clear(TASK),
                Err(error) => trouble.report(TASK, error.context("keeping the last good pair")),
            }
        }
    }

    fn reload(&mut self) -> Result<()> {
        let [certificate, key] = &self.paths;
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let found = [read(certificate)?, read(key)?];
        if self.loaded.as_ref() != Some(&found) {
            let pair = Pair::from_pem(&found[0], &found[1]);
            let unusable = || {
                format!(
                    "cannot use {} with {}",
                    certificate.display(),
                    key.display()
                )
            };
            self.serving.replace(pair.with_context(unusable)?);
            self.loaded = Some(found);
        }
        Ok(())
    }
}
