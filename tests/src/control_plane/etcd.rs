//! The etcd that the control planes of this process share. Each API server has a prefix of its own in it.

use std::process::Command;

use anyhow::Result;
use http::Request;
use serde_json::{Value, json};

use crate::process::run_tool;
use crate::web::{self, Http};
use crate::{Process, Shared, net, programs, scratch};

/// etcd 3.4 starts on arm64 only when told that it may.
const ANY_ARCH: Option<(&str, &str)> = if cfg!(target_arch = "aarch64") {
    Some(("ETCD_UNSUPPORTED_ARCH", "arm64"))
} else {
    None
};

pub(super) struct Etcd {
    pub url: String,
    _process: Process,
}

impl Etcd {
    pub async fn shared() -> Result<&'static Self> {
        static ETCD: Shared<Etcd> = Shared::new();
        ETCD.get(async || Self::start(&[]).await).await
    }

    /// Another, which tells its watchers how far it has come. That keeps their API servers busy.
    pub async fn reporting_progress() -> Result<&'static Self> {
        static ETCD: Shared<Etcd> = Shared::new();
        ETCD.get(async || {
            // etcd 3.6 gave the flag its present name, and 3.7 dropped the earlier one.
            let version = run_tool(
                Command::new(programs::kubernetes("etcd")?)
                    .arg("--version")
                    .envs(ANY_ARCH),
            )?;
            let is_old = ["3.4.", "3.5."]
                .iter()
                .any(|it| version.contains(&format!("etcd Version: {it}")));
            let prefix = if is_old { "experimental-" } else { "" };
            Self::start(&[&format!("--{prefix}watch-progress-notify-interval=250ms")]).await
        })
        .await
    }

    async fn start(flags: &[&str]) -> Result<Self> {
        let url = format!("http://{}", net::reserve()?);
        let peer = format!("http://{}", net::reserve()?);
        let mut command = Command::new(programs::kubernetes("etcd")?);
        command
            .env_clear()
            .arg("--data-dir")
            .arg(scratch::folder("etcd")?)
            .args([
                &format!("--listen-client-urls={url}"),
                &format!("--advertise-client-urls={url}"),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
                "--unsafe-no-fsync",
                "--quota-backend-bytes=8000000000",
                // A lone member elects itself only after this timeout.
                "--heartbeat-interval=40",
                "--election-timeout=200",
            ])
            .args(flags)
            .envs(ANY_ARCH);
        let process = Process::spawn(command)?;
        let health = format!("{url}/health");
        process
            .until("etcd to be healthy", || async {
                web::get(&health).await?.success()
            })
            .await?;
        Ok(Self {
            url,
            _process: process,
        })
    }

    pub async fn compact(&self) -> Result<()> {
        // A write first, so that every revision a client may know lies before the one kept.
        let written = self
            .call("put", json!({"key": crate::base64("/sandbox/compacted")}))
            .await?;
        let revision = &written["header"]["revision"];
        self.call(
            "compaction",
            json!({"revision": revision, "physical": true}),
        )
        .await
        .map(drop)
    }

    async fn call(&self, method: &str, body: Value) -> Result<Value> {
        let request = Request::post(format!("{}/v3/kv/{method}", self.url))
            .body(body.to_string().into_bytes())?;
        Http::new("", None)?.send(request).await?.success()?.json()
    }
}
