//! The copies that a hub has. What each should hold is decided in `fleet_tools::copies`.

pub mod profiles;
pub mod prune;
mod snapshot;
pub mod strays;

pub(crate) use self::snapshot::Holder;
pub use self::snapshot::{CopySnapshot, Lag, State, Status};
