//! The search database, as its readers and its other writers see it.

use anyhow::{Context, Result, ensure};
use fleet_tests::postgres::Database;
use fleet_tests::{eventually, unique};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgPool};

pub struct Search {
    pub pool: PgPool,
}

impl Search {
    pub fn of(database: &Database) -> Self {
        Self {
            pool: database.pool(),
        }
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(statements))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// A query's one column of text, sorted.
    pub async fn column(&self, query: &str) -> Result<Vec<String>> {
        let mut values = sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_all(&self.pool)
            .await?;
        values.sort();
        Ok(values)
    }

    pub async fn row(&self, name: &str) -> Result<Option<Value>> {
        let query =
            "SELECT data FROM search.resources WHERE uid = 'cluster__' || $1 AND cluster = $1";
        Ok(sqlx::query_scalar(query)
            .bind(name)
            .fetch_optional(&self.pool)
            .await?)
    }

    /// Waits until the cluster's row has these keys, where null stands for none, and returns it.
    pub async fn shows(&self, name: &str, keys: Value) -> Result<Value> {
        eventually(&format!("the row of {name} to have {keys}"), || async {
            let row = self.row(name).await?.context("there is no row")?;
            let mut keys = keys.as_object().into_iter().flatten();
            ensure!(
                keys.all(
                    |(key, value)| row.get(key) == Some(value).filter(|value| !value.is_null())
                ),
                "it is {row}"
            );
            Ok(row)
        })
        .await
    }

    pub async fn has_row(&self, name: &str) -> Result<Value> {
        self.shows(name, json!({})).await
    }

    pub async fn loses_row(&self, name: &str) -> Result<()> {
        eventually(&format!("the row of {name} to go"), || async {
            ensure!(self.row(name).await?.is_none(), "it is there");
            Ok(())
        })
        .await
    }

    /// Waits until exactly these clusters have a row.
    pub async fn lists(&self, names: &[&str]) -> Result<()> {
        eventually(&format!("the rows to be {names:?}"), || async {
            let found = self
                .column("SELECT cluster FROM search.resources WHERE uid LIKE 'cluster\\_\\_%'")
                .await?;
            ensure!(found == names, "they are {found:?}");
            Ok(())
        })
        .await
    }

    /// Adds a resource and an edge to each cluster, as its collector would.
    pub async fn collect(&self, clusters: &[&str]) -> Result<()> {
        for cluster in clusters {
            self.add_resource(cluster, json!({"kind": "Pod"})).await?;
            self.add_edge(cluster).await?;
        }
        Ok(())
    }

    pub async fn add_resource(&self, cluster: &str, data: Value) -> Result<()> {
        let insert = sqlx::query("INSERT INTO search.resources VALUES ($1, $2, $3)");
        insert
            .bind(unique("resource"))
            .bind(cluster)
            .bind(data)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn add_edge(&self, cluster: &str) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO search.edges VALUES ($1, 'Pod', 'node', 'Node', 'runsOn', $2)",
        );
        insert
            .bind(unique("resource"))
            .bind(cluster)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Other writers' rows in a cluster, each with the transaction that last wrote it.
    pub async fn others(&self, cluster: &str) -> Result<Vec<String>> {
        let query = "SELECT concat(xmin, r) FROM search.resources r WHERE cluster = $1 AND uid <> 'cluster__' || $1
            UNION ALL SELECT concat(xmin, e) FROM search.edges e WHERE cluster = $1 ORDER BY 1";
        Ok(sqlx::query_scalar(query)
            .bind(cluster)
            .fetch_all(&self.pool)
            .await?)
    }

    /// Requires that each cluster still has what [`Self::collect`] gave it.
    pub async fn keeps(&self, clusters: &[&str]) -> Result<()> {
        for cluster in clusters {
            let others = self.others(cluster).await?;
            ensure!(others.len() == 2, "{cluster:?} is left with {others:?}");
        }
        Ok(())
    }

    pub async fn purges(&self, cluster: &str) -> Result<()> {
        eventually(&format!("{cluster} to be purged"), || async {
            let others = self.others(cluster).await?;
            ensure!(others.is_empty(), "it has {others:?}");
            Ok(())
        })
        .await
    }
}
