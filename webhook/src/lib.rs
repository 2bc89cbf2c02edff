//! The admission webhook and controllers of a kubectl-fleet hub.
//!
//! ```text
//! API server ──▶ http ──▶ admission ──▶ fleet_core::{rules, complete}
//!                 │           ├──▶ policy   the hub's ConfigMap, followed live
//!               certs         └──▶ usage    who uses a cluster
//! ```

mod admission;
mod certs;
mod cli;
mod events;
mod gauges;
mod http;
mod members;
mod metrics;
mod policy;
mod protections;
mod serve;
mod usage;
mod util;

pub use cli::{Cli, run};

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::admission::{Admission, Phase};
    pub use crate::members::Members;
    pub use crate::metrics::Metrics;
    pub use crate::usage::Index;
}
