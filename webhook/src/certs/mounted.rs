//! A pair that something else, such as cert-manager, keeps in files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fleet_client::watch::FailureLog;
use jiff::Timestamp;

use super::serving::{Pair, Serving};

/// Polling works everywhere, and sees through the kubelet's swapping of symbolic links.
const POLL: Duration = Duration::from_secs(1);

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
        let mut log = FailureLog::new("certificate reload");
        loop {
            tokio::time::sleep(POLL).await;
            match self.reload() {
                Ok(()) => log.clear(),
                Err(error) => log.report(error.context("keeping the last good pair")),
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
            let pair = pair.with_context(unusable)?;
            ensure!(
                pair.expires > Timestamp::now(),
                "{}: the certificate expired at {}",
                unusable(),
                pair.expires
            );
            self.serving.replace(pair);
            self.loaded = Some(found);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn an_expired_pair_does_not_replace_a_good_one() {
        let folder = std::env::temp_dir().join(format!("fleet-mounted-{}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        let (certificate, key) = (folder.join("tls.crt"), folder.join("tls.key"));
        let mount = |last_year| {
            let (pair, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
            params.not_after = date_time_ymd(last_year, 1, 1);
            std::fs::write(&certificate, params.self_signed(&pair).unwrap().pem()).unwrap();
            std::fs::write(&key, pair.serialize_pem()).unwrap();
        };

        mount(2999);
        let serving = Arc::new(Serving::default());
        let mut mounted = Mounted::load(certificate.clone(), key.clone(), serving.clone()).unwrap();
        let good = serving.expires();
        mount(2001);
        let reloaded = mounted.reload();
        std::fs::remove_dir_all(&folder).unwrap();

        let error = reloaded.unwrap_err().to_string();
        assert!(error.contains("expired at 2001-01-01"), "{error}");
        assert_eq!(serving.expires(), good);
    }
}
