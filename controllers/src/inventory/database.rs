//! The pool, and what a failure means.
//!
//! A pooler such as PgBouncer may give each transaction another session. So no statement is kept
//! prepared, and each one runs in a transaction, which holds its parsing and its execution together.

use std::time::Duration;

use fleet_client::explain;
use fleet_core::text::printable;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, PgPool, Postgres};
use tokio::time::{error::Elapsed, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The classes of SQLSTATE that one row can cause: bad data, a constraint, a trigger, a concurrent
/// writer or its lock, a size limit.
const ROW_ERRORS: [&str; 10] = [
    "09", "22", "23", "27", "40", "44", "54", "55P03", "57014", "P0",
];

pub struct Database {
    pool: PgPool,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The database works, but not for some row of the batch.
    #[error("{0}")]
    Refused(String),
    /// The database cannot be used at all.
    #[error("{0}")]
    Outage(String),
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let Some(answer) = error.as_database_error() else {
            return Self::Outage(explain(&error));
        };
        let code = answer.code().unwrap_or_default();
        let message = format!("{} (SQLSTATE {code})", printable(answer.message()));
        if ROW_ERRORS.iter().any(|class| code.starts_with(class)) {
            Self::Refused(message)
        } else {
            Self::Outage(message)
        }
    }
}

impl Database {
    pub fn new(pool: PgPoolOptions, target: PgConnectOptions) -> Self {
        let pool = pool.acquire_timeout(CONNECT_TIMEOUT);
        let target = target
            .statement_cache_capacity(0)
            // PgBouncer refuses this parameter, and no float is read.
            .extra_float_digits(None)
            .disable_statement_logging();
        Self {
            pool: pool.connect_lazy_with(target),
        }
    }

    /// A connection that has just answered a ping. Work on it under a timeout, then [`release`] it.
    pub async fn connection(&self) -> Result<PoolConnection<Postgres>, Failure> {
        let target = self.pool.connect_options();
        let cause = match self.pool.acquire().await {
            Ok(connection) => return Ok(connection),
            // The pool retries in silence, so the cause takes an attempt of our own.
            Err(sqlx::Error::PoolTimedOut) => {
                match timeout(Duration::from_secs(1), target.connect()).await {
                    Ok(Err(error)) => Failure::from(error).to_string(),
                    Ok(Ok(_)) | Err(_) => "no connection came in time".to_owned(),
                }
            }
            Err(error) => Failure::from(error).to_string(),
        };
        let (host, port) = (target.get_host(), target.get_port());
        let advice = if cause.contains("certificate") || cause.contains("TLS") {
            "; put the server's CA in DB_CA_CERT and use a name from its certificate, or set DB_SSLMODE"
        } else {
            ""
        };
        Err(Failure::Outage(format!(
            "cannot connect to {host}:{port}: {cause}{advice}"
        )))
    }
}

/// Returns the connection to the pool, unless it hangs: the pool would wait on it for ever.
pub fn release<T>(
    connection: PoolConnection<Postgres>,
    outcome: Result<sqlx::Result<T>, Elapsed>,
) -> Result<T, Failure> {
    match outcome {
        Ok(outcome) => Ok(outcome?),
        Err(_) => {
            drop(connection.detach());
            Err(Failure::Outage("it did not answer in time".to_owned()))
        }
    }
}
