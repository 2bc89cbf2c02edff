//! The sizes of a run, and the hubs that sections measure on.

use std::fs;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use fleet_tests::objects::text;
use fleet_tests::{ControlPlane, Kubeconfig, Process, Shared, crds, fixtures};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::Value;

#[derive(Clone, Copy, clap::Args)]
pub struct Bench {
    /// Multiplies every number of clusters and Applications; the targets are set for 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Samples of each figure; quick work takes four times as many, slow work half
    #[arg(long, default_value = "5")]
    repeats: NonZeroUsize,
    /// How long each sample of load lasts
    #[arg(long, default_value = "2")]
    pub seconds: NonZeroUsize,
}

impl Bench {
    pub fn size(&self, full: usize) -> usize {
        ((full as f64 * self.scale).round() as usize).max(1)
    }

    pub fn repeats(&self) -> usize {
        self.repeats.get()
    }

    /// For work that takes a fraction of a second.
    pub fn many_repeats(&self) -> usize {
        self.repeats() * 4
    }

    /// For work that takes many seconds.
    pub fn few_repeats(&self) -> usize {
        self.repeats().div_ceil(2)
    }

    /// An API server with the registry namespace, and Go's garbage collector as in production.
    pub async fn hub(&self) -> Result<ControlPlane> {
        let hub = ControlPlane::builder("hub")
            .env("GOGC", "100")
            .start()
            .await?;
        hub.ensure_namespace(fixtures::REGISTRY).await?;
        Ok(hub)
    }

    /// The API server that stands for every member.
    pub async fn member(&self) -> Result<&'static ControlPlane> {
        static MEMBER: Shared<ControlPlane> = Shared::new();
        MEMBER
            .get(async || {
                ControlPlane::builder("member")
                    .env("GOGC", "100")
                    .start()
                    .await
            })
            .await
    }

    pub fn clusters(&self) -> usize {
        self.size(1_000)
    }

    pub fn applications(&self) -> usize {
        self.size(10_000)
    }

    /// A hub with [`Self::clusters`], no Applications yet, and our webhook installed but not running.
    pub async fn fleet_hub(&self) -> Result<ControlPlane> {
        let (hub, member) = tokio::try_join!(self.hub(), self.member())?;
        hub.install_crds(crds::KUBEVELA).await?;
        create_all(&hub, 0..self.clusters(), |n| {
            fixtures::cluster_secret(&cluster(n), member)
        })
        .await?;
        hub.install("").await?;
        Ok(hub)
    }

    /// One [`Self::fleet_hub`] with [`Self::applications`], which sections share and leave as it was.
    pub async fn busy_hub(self) -> Result<&'static ControlPlane> {
        static HUB: Shared<ControlPlane> = Shared::new();
        HUB.get(async move || {
            let hub = self.fleet_hub().await?;
            self.add_applications(&hub, 0..self.applications()).await?;
            Ok(hub)
        })
        .await
    }

    /// Application `n` uses cluster `n`, modulo the number of clusters.
    pub async fn add_applications(&self, hub: &Kubeconfig, numbers: Range<usize>) -> Result<()> {
        let object = |n| {
            Ok(fixtures::application(
                "default",
                &application(n),
                &[&cluster(n % self.clusters())],
            ))
        };
        create_all(hub, numbers, object).await
    }

    /// The machine and the settings, to print above the figures.
    pub async fn conditions(&self) -> Result<String> {
        let version = self
            .member()
            .await?
            .request(Method::GET, "/version", &Value::Null)
            .await?
            .json()?;
        Ok(format!(
            "{} cores of {}, {:.0} GiB, Kubernetes {}; `--scale {} --repeats {} --seconds {}`.",
            std::thread::available_parallelism()?,
            field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into()),
            mebibytes("/proc/meminfo", "MemTotal")? / 1024.0,
            text(&version["gitVersion"])?,
            self.scale,
            self.repeats,
            self.seconds,
        ))
    }
}

pub fn cluster(number: usize) -> String {
    format!("cluster-{number:05}")
}

pub fn application(number: usize) -> String {
    format!("app-{number:05}")
}

/// Creates an object for each number, many at a time.
pub async fn create_all(
    hub: &Kubeconfig,
    numbers: Range<usize>,
    object: impl Fn(usize) -> Result<Value>,
) -> Result<()> {
    let creates = stream::iter(numbers).map(async |n| hub.create(&object(n)?).await.map(drop));
    creates.buffer_unordered(32).try_collect().await
}

/// How many seconds `work` took.
pub async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    let _result = work.await?;
    Ok(started.elapsed().as_secs_f64())
}

/// The most memory that the process has held, in MiB.
pub fn peak_memory(process: &Process) -> Result<f64> {
    mebibytes(&format!("/proc/{}/status", process.id()), "VmHWM")
}

fn mebibytes(file: &str, name: &str) -> Result<f64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

fn field(file: &str, name: &str) -> Result<String> {
    let contents = fs::read_to_string(file)?;
    let found = contents
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name);
    Ok(found
        .with_context(|| format!("{file} has no {name}"))?
        .1
        .trim()
        .into())
}
