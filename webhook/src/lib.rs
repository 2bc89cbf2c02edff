//! The admission webhook and controllers of a kubectl-fleet hub.
//!
//! ```text
//! API server ──▶ server ──▶ admission ──▶ fleet_core::{rules, complete}
//!                  │            ├──▶ policy   the hub's ConfigMap, followed live
//!                certs          └──▶ index    who uses a cluster
//! ```

mod admin;
mod admission;
mod certs;
mod cli;
mod index;
mod members;
mod metrics;
mod policy;
mod serve;
mod server;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cli::{Cli, run};

/// Ignores poison: one review's panic must not fail all later ones.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `kube::Error`'s own text is a debug dump that can quote an object.
fn describe(error: kube::Error) -> anyhow::Error {
    anyhow::Error::msg(fleet_core::text::explain(&error))
}
