//! Updating clusters' rows, a batch at a time.
//!
//! A row is compared with what the database holds, not with what was last written, so that one
//! which somebody changed or removed is repaired and one that is right is not even locked.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use sqlx::types::Json;
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use super::backlog::Backlog;
use super::database::{Failure, release};
use super::row::{HUB, Row, UID_PREFIX};
use super::state::State;
use super::worker::Worker;
use crate::runtime::{Cause, lock};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A row that another writer holds is retried later, not waited for.
const BEGIN: &str = "BEGIN; SET LOCAL lock_timeout = '500ms'; SET LOCAL statement_timeout = '20s';
    SET LOCAL idle_in_transaction_session_timeout = '30s'";

const READ: &str = "
    SELECT name, cluster IS NOT DISTINCT FROM name, coalesce(data::text, '')
    FROM unnest($2::text[]) AS name JOIN search.resources ON uid = $1 || name";

const UPSERT: &str = "
    INSERT INTO search.resources (uid, cluster, data)
    SELECT $1 || name, name, data FROM unnest($2::text[], $3::jsonb[]) AS wanted (name, data)
    ON CONFLICT (uid) DO UPDATE SET cluster = excluded.cluster, data = excluded.data";

pub struct Writer<'a> {
    pub state: &'a State<'a>,
}

impl Worker for Writer<'_> {
    const STEP: &'static str = "write";
    const REFUSED: &'static str = "cannot write the cluster's row";
    const BATCH: usize = 500;

    fn backlog(&self) -> &Backlog {
        &self.state.writes
    }

    async fn process(&self, names: &[String]) -> Result<Vec<String>, Failure> {
        let outcome = self.write_batch(names).await;
        if !matches!(outcome, Err(Failure::Outage(_))) {
            self.queue_purges(names);
        }
        outcome.map(|()| Vec::new())
    }

    fn abandon(&self, _: &[String]) {
        self.state.writes.close();
    }

    fn resume(&self) {
        self.state.sweep_wanted.notify_one();
    }
}

impl Writer<'_> {
    /// Call it after the write, which could otherwise put back a row that the reaper has deleted.
    fn queue_purges(&self, names: &[String]) {
        let fleet = lock(&self.state.fleet);
        let stale = names
            .iter()
            .filter(|name| fleet.stale_reason(name).is_some());
        self.state.purges.add(stale.cloned(), Cause::Change);
    }

    async fn write_batch(&self, names: &[String]) -> Result<(), Failure> {
        let mut connection = self.state.database.connection().await?;
        let outcome = timeout(TIMEOUT, self.upsert(&mut connection, names)).await;
        self.state
            .metrics
            .rows_written
            .inc_by(release(connection, outcome)?);
        Ok(())
    }

    async fn upsert(&self, connection: &mut PgConnection, names: &[String]) -> sqlx::Result<u64> {
        let mut transaction = connection.begin_with(BEGIN).await?;
        let stored = sqlx::query_as(READ).bind(UID_PREFIX).bind(names);
        let (names, rows) = self.differing(names, stored.fetch_all(&mut *transaction).await?);
        if !names.is_empty() {
            let upsert = sqlx::query(UPSERT).bind(UID_PREFIX).bind(&names).bind(rows);
            upsert.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(names.len() as u64)
    }

    fn differing(
        &self,
        names: &[String],
        stored: Vec<(String, bool, String)>,
    ) -> (Vec<String>, Vec<Json<Row>>) {
        // A row that is not a JSON object counts as missing, and is rewritten.
        let stored: HashMap<String, (bool, Row)> = stored
            .into_iter()
            .filter_map(
                |(name, is_in_place, data)| match serde_json::from_str(&data) {
                    Ok(Value::Object(row)) => Some((name, (is_in_place, row))),
                    _ => None,
                },
            )
            .collect();
        let fleet = lock(&self.state.fleet);
        let wanted = |name: &String| {
            let stored = stored.get(name);
            let mut row = fleet.row(name, stored.map(|(_, row)| row))?;
            row.insert(HUB.into(), self.state.hub_id.as_str().into());
            let is_right =
                stored.is_some_and(|(is_in_place, stored)| *is_in_place && *stored == row);
            (!is_right).then(|| (name.clone(), Json(row)))
        };
        names.iter().filter_map(wanted).unzip()
    }
}
