//! A hub has one leader, so there are two: one whose controller the tests share, and one that a
//! test takes for itself to run controllers of its own.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::REGISTRY;
use fleet_tests::objects::text;
use fleet_tests::pod::{PodBuilder, SYSTEM_NAMESPACE};
use fleet_tests::postgres::{Database, Postgres};
use fleet_tests::{ControlPlane, Pod, Shared, eventually, kinds};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use crate::objects::{ADDON, CRDS, INFO};
use crate::search::Search;

pub async fn postgres() -> Result<&'static Postgres> {
    static POSTGRES: Shared<Postgres> = Shared::new();
    POSTGRES.get(Postgres::start).await
}

async fn start_hub() -> Result<ControlPlane> {
    let hub = ControlPlane::start("hub").await?;
    hub.install("--controllers inventory").await?;
    // No webhook runs here.
    hub.delete(kinds::VALIDATING, "fleet-webhook").await?;
    hub.delete(kinds::MUTATING, "fleet-webhook").await?;
    hub.install_crds(&CRDS).await?;
    Ok(hub)
}

/// The shared controller. Its timer never fires, so what it does, it does for an event.
pub struct Steady {
    pub hub: &'static ControlPlane,
    pub pod: &'static Pod,
    pub search: Search,
}

pub async fn steady() -> Result<Steady> {
    static STEADY: Shared<(ControlPlane, Database, Pod)> = Shared::new();
    let start = async || {
        let (hub, database) =
            tokio::try_join!(start_hub(), async { postgres().await?.database().await })?;
        let pod = hub
            .controllers()
            .env("DATABASE_URL", database.url())
            .start()
            .await?;
        reaches(&pod, "sweeps_total", |sweeps| sweeps > 0.0).await?;
        Ok((hub, database, pod))
    };
    let (hub, database, pod) = STEADY.get(start).await?;
    Ok(Steady {
        hub,
        pod,
        search: Search::of(database),
    })
}

/// A hub with every CRD and no cluster, and an empty database.
pub struct Stage {
    pub hub: &'static ControlPlane,
    pub database: Database,
    pub search: Search,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    pub async fn take() -> Result<Self> {
        Self::with(postgres().await?.database().await?).await
    }

    pub async fn with(database: Database) -> Result<Self> {
        static HUB: Shared<ControlPlane> = Shared::new();
        static TURN: Mutex<()> = Mutex::const_new(());
        let stage = Self {
            hub: HUB.get(start_hub).await?,
            search: Search::of(&database),
            database,
            _turn: TURN.lock().await,
        };
        stage.clear().await?;
        Ok(stage)
    }

    async fn clear(&self) -> Result<()> {
        let hub = self.hub;
        for crd in CRDS {
            if hub.find(kinds::CRD, crd).await?.is_none() {
                hub.install_crds(&[crd]).await?;
            }
        }
        let leftovers = [
            (kinds::MANAGED_CLUSTER, ""),
            (INFO, ""),
            (ADDON, ""),
            (kinds::SECRET, ""),
            (kinds::LEASE, SYSTEM_NAMESPACE),
        ];
        for (kind, namespace) in leftovers {
            for object in hub.list(kind, namespace).await? {
                let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
                hub.delete(
                    kind,
                    &format!("{namespace}/{}", text(&object["metadata"]["name"])?),
                )
                .await?;
            }
        }
        self.set_policy(&format!("registryNamespace: {REGISTRY}"))
            .await
    }

    pub async fn set_policy(&self, policy: &str) -> Result<()> {
        let (name, patch) = (
            format!("{SYSTEM_NAMESPACE}/fleet-policy"),
            json!({"data": {"policy.yaml": policy}}),
        );
        self.hub
            .patch(kinds::CONFIG_MAP, &name, &patch)
            .await
            .map(drop)
    }

    /// A controller whose timer never fires.
    pub fn controller(&self) -> PodBuilder {
        self.hub
            .controllers()
            .env("DATABASE_URL", self.database.url())
            .env("MAX_BACKOFF_MS", "2000")
    }

    /// A controller that sweeps all the time.
    pub fn sweeper(&self) -> PodBuilder {
        self.controller().env("RESYNC_PERIOD_MS", "200")
    }

    /// Waits until no controller has a connection to the database.
    pub async fn disconnected(&self) -> Result<()> {
        let user = &self.database.name;
        let sessions = format!("SELECT pid::text FROM pg_stat_activity WHERE usename = '{user}'");
        eventually("the connections to close", || async {
            ensure!(self.search.column(&sessions).await?.is_empty());
            Ok(())
        })
        .await
    }

    /// Has a controller create the schema and the rows, and stops it.
    pub async fn run_once(&self) -> Result<()> {
        let pod = self.sweeper().start().await?;
        swept(&pod).await?;
        ensure!(pod.stop().await?.success());
        Ok(())
    }
}

pub async fn metric(pod: &Pod, name: &str) -> Result<f64> {
    pod.metric(&format!("fleet_inventory_{name}"), &[]).await
}

pub async fn reaches(pod: &Pod, name: &str, is_there: impl Fn(f64) -> bool) -> Result<()> {
    pod.until(name, || async {
        let value = metric(pod, name).await?;
        ensure!(is_there(value), "it is {value}");
        Ok(())
    })
    .await
}

/// Waits until the controller has acted on all that it knows of.
pub async fn idle(pod: &Pod) -> Result<()> {
    reaches(pod, "pending_writes", |count| count == 0.0).await?;
    reaches(pod, "pending_purges", |count| count == 0.0).await
}

/// Waits until a sweep that starts from now has been acted on.
pub async fn swept(pod: &Pod) -> Result<()> {
    let before = metric(pod, "sweeps_total").await?;
    reaches(pod, "sweeps_total", |sweeps| sweeps >= before + 2.0).await?;
    idle(pod).await
}
