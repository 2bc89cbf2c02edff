//! Deleting stale rows. Other writers' rows cannot be rebuilt from the hub, so the order matters:
//!
//! 1. Open a snapshot of the database, and see what the queued clusters have in it.
//! 2. Ask the hub about each of them afresh.
//! 3. Delete within that snapshot.
//!
//! Hence a row goes only if it was there before the hub said that it is stale. One written later,
//! as by a cluster that has joined again, is not in the snapshot, and one changed later fails the
//! transaction. This holds however long the process stalls, and whether or not it still leads.

use std::time::Duration;

use fleet_client::explain;
use fleet_core::keys::DEFAULT_NAMESPACE;
use futures::stream::{self, StreamExt};
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use super::backlog::Backlog;
use super::database::{Failure, release};
use super::row::{HIDES_MANAGED_CLUSTER, HUB, REGISTRY, UID_PREFIX};
use super::state::State;
use super::verifier::{Deletion, StoredRows, Verifier};
use super::worker::Worker;
use crate::runtime::{Cause, lock};

const CONCURRENT_CHECKS: usize = 8;
/// One cluster may have millions of rows.
const TIMEOUT: Duration = Duration::from_secs(330);
/// Where a few clusters hold most rows, the planner expects an early match and would read the whole
/// table for each cluster that has none.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ;
    SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
    SET LOCAL lock_timeout = '500ms'; SET LOCAL statement_timeout = '300s';
    SET LOCAL idle_in_transaction_session_timeout = '60s'";

const STORED_ROWS: &str = "
    SELECT name,
        own.uid IS NOT NULL,
        coalesce(own.data ->> 'joinedBy' = 'Secret' AND NOT own.data ? $3, false),
        EXISTS (SELECT FROM search.resources WHERE cluster = name AND uid <> $1 || name)
            OR EXISTS (SELECT FROM search.edges WHERE cluster = name),
        EXISTS (SELECT FROM search.resources
                WHERE cluster = name AND uid <> $1 || name AND data ? '_hubClusterResource'),
        CASE WHEN own.data ->> 'joinedBy' = 'Secret' THEN coalesce(own.data ->> $4, $5) END,
        own.data ->> $6
    FROM unnest($2::text[]) AS name LEFT JOIN search.resources AS own ON own.uid = $1 || name";

const DELETE_RESOURCES: &str =
    "DELETE FROM search.resources WHERE cluster = ANY($2) AND uid <> $1 || cluster";
const DELETE_EDGES: &str = "DELETE FROM search.edges WHERE cluster = ANY($1)";
const DELETE_ROWS: &str =
    "DELETE FROM search.resources WHERE uid IN (SELECT $1 || unnest($2::text[]))";

/// A cluster's name, and then the fields of its [`StoredRows`].
type StoredColumns = (
    String,
    bool,
    bool,
    bool,
    bool,
    Option<String>,
    Option<String>,
);

/// What came of a batch.
#[derive(Default)]
struct BatchOutcome {
    /// Clusters whose own row went.
    removed: Vec<String>,
    /// Clusters whose resources and edges went.
    purged: Vec<String>,
    /// Clusters about which the hub could not be asked.
    undecided: Vec<String>,
    rows: u64,
}

pub struct Reaper<'a> {
    pub state: &'a State<'a>,
}

impl Worker for Reaper<'_> {
    const STEP: &'static str = "purge";
    const REFUSED: &'static str = "cannot delete the cluster's rows";
    const BATCH: usize = 100;

    fn backlog(&self) -> &Backlog {
        &self.state.purges
    }

    async fn process(&self, names: &[String]) -> Result<Vec<String>, Failure> {
        let outcome = self.reap_batch(names).await?;
        self.state.metrics.rows_deleted.inc_by(outcome.rows);
        for cluster in &outcome.purged {
            tracing::info!(cluster, "purged the cluster's resources and edges");
        }
        // If one has joined again, the writer may have found its old row right.
        self.state.writes.add(outcome.removed, Cause::Change);
        Ok(outcome.undecided)
    }

    fn abandon(&self, names: &[String]) {
        self.state.purges.add(names.to_vec(), Cause::Sweep);
        self.state.purges.finish(names, &[]);
    }
}

impl Reaper<'_> {
    async fn reap_batch(&self, names: &[String]) -> Result<BatchOutcome, Failure> {
        let mut connection = self.state.database.connection().await?;
        let outcome = timeout(TIMEOUT, self.delete_stale(&mut connection, names)).await;
        release(connection, outcome)
    }

    async fn delete_stale(
        &self,
        connection: &mut PgConnection,
        names: &[String],
    ) -> sqlx::Result<BatchOutcome> {
        let mut snapshot = connection.begin_with(BEGIN).await?;
        let stored = sqlx::query_as(STORED_ROWS)
            .bind(UID_PREFIX)
            .bind(names)
            .bind(HIDES_MANAGED_CLUSTER)
            .bind(REGISTRY)
            .bind(DEFAULT_NAMESPACE)
            .bind(HUB);
        let stored = stored.fetch_all(&mut *snapshot).await?;
        let mut outcome = self.decide(stored).await;
        let BatchOutcome {
            removed,
            purged,
            rows,
            ..
        } = &mut outcome;

        let mut deletes = Vec::new();
        if !purged.is_empty() {
            deletes.push(
                sqlx::query(DELETE_RESOURCES)
                    .bind(UID_PREFIX)
                    .bind(&*purged),
            );
            deletes.push(sqlx::query(DELETE_EDGES).bind(&*purged));
        }
        if !removed.is_empty() {
            deletes.push(sqlx::query(DELETE_ROWS).bind(UID_PREFIX).bind(&*removed));
        }
        for delete in deletes {
            *rows += delete.execute(&mut *snapshot).await?.rows_affected();
        }
        snapshot.commit().await?;
        Ok(outcome)
    }

    async fn decide(&self, stored: Vec<StoredColumns>) -> BatchOutcome {
        let verifier = &Verifier::new(self.state.context);
        let mut deletions = stream::iter(stored)
            .map(
                |(name, has_row, joined_by_secret, has_others, is_hub, registry, writer)| async move {
                    let stored = StoredRows {
                        has_row,
                        joined_by_secret,
                        has_others,
                        is_hub,
                        registry,
                        is_ours: self.state.adopts || writer.as_ref() == Some(&self.state.hub_id),
                    };
                    let stale_reason = lock(&self.state.fleet).stale_reason(&name);
                    let deletion = match stale_reason {
                        Some(stale_reason) => verifier.verify(&name, stale_reason, stored).await,
                        None => Ok(Deletion::default()),
                    };
                    (name, deletion)
                },
            )
            .buffer_unordered(CONCURRENT_CHECKS);
        let mut outcome = BatchOutcome::default();
        while let Some((cluster, deletion)) = deletions.next().await {
            match deletion {
                Ok(Deletion { remove_row, purge }) => {
                    outcome.removed.extend(remove_row.then(|| cluster.clone()));
                    outcome.purged.extend(purge.then_some(cluster));
                }
                Err(error) => {
                    let error = explain(error.as_ref());
                    tracing::warn!(
                        cluster,
                        error,
                        "cannot tell whether the cluster's rows are stale; keeping them"
                    );
                    outcome.undecided.push(cluster);
                }
            }
        }
        outcome
    }
}
