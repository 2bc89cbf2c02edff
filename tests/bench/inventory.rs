//! The inventory controller: filling an empty database, and following a change.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fleet_tests::postgres::Postgres;
use fleet_tests::{Kind, PATIENCE, crds, kinds};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sqlx::PgPool;

use crate::bench::{Bench, cluster, peak_memory};
use crate::report::{Bound, Report, Samples, Unit};

const FILL_SECONDS: f64 = 10.0;
const CHANGE_SECONDS: f64 = 1.0;

pub async fn run(bench: &Bench) -> Result<Report> {
    let (hub, postgres) = tokio::try_join!(bench.hub(), Postgres::start())?;
    hub.install_crds(&[crds::MANAGED_CLUSTERS]).await?;
    let clusters = bench.size(5_000);
    let status = status();
    let creates = stream::iter(0..clusters).map(async |n| {
        hub.create(&managed_cluster(n)).await?;
        hub.patch_status(kinds::MANAGED_CLUSTER, &cluster(n), &status)
            .await
            .map(drop)
    });
    creates.buffer_unordered(32).try_collect::<()>().await?;
    hub.install("--controllers inventory").await?;

    let [mut fill, mut change, mut memory]: [Samples; 3] = Default::default();
    let mut slowest_change = 0.0_f64;
    for repeat in 0..bench.few_repeats() {
        let database = postgres.database().await?;
        let pool = database.pool();
        // The sandbox does without; a production database does not.
        for statement in ["ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()"] {
            sqlx::raw_sql(statement).execute(&pool).await?;
        }
        let started = Instant::now();
        let controller = hub
            .controllers()
            .env("DATABASE_URL", database.url())
            .spawn()
            .await?;
        let filled =
            "SELECT count(*) = $1::int FROM search.resources WHERE data ->> 'memory' = '48Gi'";
        until(
            &pool,
            filled,
            &clusters.to_string(),
            Duration::from_millis(50),
        )
        .await?;
        fill.push(started.elapsed().as_secs_f64());

        for round in 0..bench.many_repeats() {
            let (name, value) = (cluster(round * 251 % clusters), format!("{repeat}-{round}"));
            let patch = json!({"metadata": {"labels": {"round": value}}});
            let started = Instant::now();
            hub.patch(kinds::MANAGED_CLUSTER, &name, &patch).await?;
            let shown = "SELECT data -> 'label' ->> 'round' = split_part($1, ' ', 2)
                FROM search.resources WHERE cluster = split_part($1, ' ', 1)";
            until(
                &pool,
                shown,
                &format!("{name} {value}"),
                Duration::from_millis(1),
            )
            .await?;
            let took = started.elapsed().as_secs_f64();
            change.push(took);
            slowest_change = slowest_change.max(took);
        }
        memory.push(peak_memory(&controller)?);
        controller.stop().await?;
    }

    let mut report = Report::new(format!("The inventory of {clusters} clusters"));
    report.figure(
        "From the controller's start to a full table",
        &fill,
        Unit::Seconds,
    );
    report.figure(
        "From sending a change to reading it in SQL",
        &change,
        Unit::Seconds,
    );
    report.figure("The controller's peak memory", &memory, Unit::Mebibytes);
    report.target(
        format!("Filling to {FILL_SECONDS} s"),
        fill.median() / FILL_SECONDS,
        Bound::AtMost(1.0),
    );
    report.target(
        format!("The slowest change to {CHANGE_SECONDS} s"),
        slowest_change / CHANGE_SECONDS,
        Bound::AtMost(1.0),
    );
    Ok(report)
}

/// Asks until the answer is true. At first there is not even a table.
async fn until(pool: &PgPool, query: &'static str, argument: &str, pause: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        let answer = sqlx::query_scalar(query)
            .bind(argument)
            .fetch_one(pool)
            .await;
        if matches!(answer, Ok(true)) {
            return Ok(());
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "{query} still gives {answer:?} for {argument}"
        );
        tokio::time::sleep(pause).await;
    }
}

fn managed_cluster(number: usize) -> Value {
    let Kind(version, kind) = kinds::MANAGED_CLUSTER;
    let labels = json!({
        "region": format!("region-{}", number % 20),
        "feature.open-cluster-management.io/addon-search-collector": "available",
    });
    json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": cluster(number), "labels": labels},
        "spec": {"hubAcceptsClient": true},
    })
}

fn status() -> Value {
    let conditions = ["HubAcceptedManagedCluster", "ManagedClusterJoined", "ManagedClusterConditionAvailable"].map(|kind| {
        json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-05T09:30:00Z"})
    });
    json!({
        "capacity": {"cpu": "12", "memory": "50331648Ki"},
        "version": {"kubernetes": "v1.34.3"},
        "conditions": conditions,
    })
}
