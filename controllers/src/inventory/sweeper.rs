//! Queueing every cluster that the hub or the database knows, for the writer to check.
//!
//! A sweep comes after each list from the hub, after an outage, when the database turns out to
//! have restarted or been emptied, and on a timer. It changes no row itself.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, timeout, timeout_at};

use super::database::{Failure, release};
use super::schema;
use super::state::State;
use crate::runtime::{Cause, lock};

/// How long the first sweep waits for all lists, so that each row is written once.
const FIRST_LISTS: Duration = Duration::from_secs(3);
/// How often the database is asked whether it is still the same one.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
/// Other writers may hold millions of rows.
const SCAN_TIMEOUT: Duration = Duration::from_secs(130);
const BEGIN_SCAN: &str = "BEGIN READ ONLY; SET LOCAL statement_timeout = '120s'";

pub struct Sweeper<'a> {
    pub state: &'a State<'a>,
}

impl Sweeper<'_> {
    pub async fn run(self) {
        let deadline = Instant::now() + FIRST_LISTS;
        while timeout_at(deadline, self.state.sweep_wanted.notified())
            .await
            .is_ok()
        {
            if lock(&self.state.fleet).is_synced() {
                break;
            }
        }
        let mut retry = self.state.outage_retry.clone();
        loop {
            match self.sweep_once().await {
                Ok(generation) => {
                    retry.reset();
                    self.until_sweep_is_due(&generation).await;
                }
                Err(failure) => self.state.back_off("sweep", failure, &mut retry).await,
            }
        }
    }

    async fn until_sweep_is_due(&self, swept: &str) {
        let due = Instant::now() + self.state.sweep_period;
        loop {
            let wake = due.min(Instant::now() + CHECK_INTERVAL);
            let is_wanted = timeout_at(wake, self.state.sweep_wanted.notified())
                .await
                .is_ok();
            if is_wanted || wake == due || !self.check_schema().await.is_ok_and(|now| now == swept)
            {
                return;
            }
            self.state.record_database_up();
        }
    }

    /// Creates the schema if it is missing, and returns the table's generation.
    async fn check_schema(&self) -> Result<String, Failure> {
        let mut connection = self.state.database.connection().await?;
        let work = async {
            schema::ensure(&mut connection).await?;
            schema::generation(&mut connection).await
        };
        let outcome = timeout(CHECK_TIMEOUT, work).await;
        release(connection, outcome)
    }

    async fn sweep_once(&self) -> Result<String, Failure> {
        let generation = self.check_schema().await?;
        let on_the_hub = lock(&self.state.fleet).names();
        self.state.writes.open(on_the_hub);

        let mut connection = self.state.database.connection().await?;
        let outcome = timeout(SCAN_TIMEOUT, stored_clusters(&mut connection)).await;
        self.state
            .writes
            .add(release(connection, outcome)?, Cause::Sweep);
        self.state.record_database_up();
        self.state.metrics.sweeps.inc();
        Ok(generation)
    }
}

async fn stored_clusters(connection: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    let mut transaction = connection.begin_with(BEGIN_SCAN).await?;
    let names = sqlx::query_scalar(
        "SELECT DISTINCT cluster FROM search.resources WHERE cluster <> ''
         UNION SELECT DISTINCT cluster FROM search.edges WHERE cluster <> ''",
    )
    .fetch_all(&mut *transaction)
    .await?;
    transaction.commit().await?;
    Ok(names)
}
