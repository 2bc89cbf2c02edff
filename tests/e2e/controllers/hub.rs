//! A hub whose controllers keep running, behind a proxy that can fail chosen requests.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use fleet_tests::proxy::{Action, Seen};
use fleet_tests::{ControlPlane, Pod, Proxy};
use http::Method;

/// What an injected failure says. It would not survive being used as a format string.
pub const FAULT: &str = "100% broken %s {}";

type Faults = Arc<Mutex<Vec<(Method, String)>>>;

pub struct Hub {
    plane: ControlPlane,
    pub proxy: Proxy,
    pub pod: Pod,
    faults: Faults,
}

impl Hub {
    pub async fn start(
        plane: ControlPlane,
        controller: &str,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        plane
            .install(&format!("--controllers {controller}"))
            .await?;
        let (proxy, faults) = (Proxy::start(&plane)?, Faults::default());
        let chosen = faults.clone();
        proxy.intercept(move |seen| {
            if lock(&chosen)
                .iter()
                .any(|(method, path)| seen.method == method && seen.path == *path)
            {
                Action::Fail(500, FAULT.into())
            } else {
                Action::Forward
            }
        });
        // So that a loaded machine does not end a term in the middle of a test.
        let lease = [
            ("FLEET_LEASE_DURATION", "10m"),
            ("FLEET_LEASE_RENEW_DEADLINE", "5m"),
        ];
        let mut pod = plane.controllers().through(&proxy);
        for (name, value) in lease.iter().chain(settings) {
            pod = pod.env(name, *value);
        }
        Ok(Self {
            pod: pod.start().await?,
            plane,
            proxy,
            faults,
        })
    }

    pub fn fail(&self, method: Method, path: &str) {
        lock(&self.faults).push((method, path.into()));
    }

    pub fn mend(&self, path: &str) {
        lock(&self.faults).retain(|(_, failing)| failing != path);
    }

    pub fn count(&self, method: Method, path: &str) -> usize {
        count(&self.proxy, method, path)
    }

    /// Whether a pass over the object at `path` has ended in an error.
    pub fn failed_a_pass(&self, path: &str) -> bool {
        let logs = self.pod.logs();
        logs.lines()
            .any(|line| line.contains("reconciling failed") && line.contains(path))
    }

    /// Waits for `more` requests beyond those made so far.
    pub async fn asked_again(&self, method: Method, path: &str, more: usize) -> Result<()> {
        let wanted = self.count(method.clone(), path) + more;
        asked(&self.pod, &self.proxy, method, path, wanted).await
    }
}

impl Deref for Hub {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

pub fn count(proxy: &Proxy, method: Method, path: &str) -> usize {
    let matches = |seen: &&Seen| seen.method == method && seen.path == path;
    proxy.requests().iter().filter(matches).count()
}

/// Waits until the proxy has seen this request so many times.
pub async fn asked(
    pod: &Pod,
    proxy: &Proxy,
    method: Method,
    path: &str,
    times: usize,
) -> Result<()> {
    pod.until(&format!("{times} of {method} {path}"), || async {
        let seen = count(proxy, method.clone(), path);
        ensure!(seen >= times, "there were {seen}");
        Ok(())
    })
    .await
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
