//! The fleet on a hub, and what is done to it.
//!
//! An operation takes a [`Registry`] and a plain request, and gives a typed outcome or an
//! [`Error`]. What it has to say on the way goes to the registry's [`Progress`]. Nothing here
//! knows a flag or a terminal, so a controller runs the same code as the plugin.
//!
//! Operations take no locks. They may overlap and be killed at any point, because of one rule:
//! *a write that depends on an object is conditional on the version that was read, and whoever
//! needs such a write to fail changes that version first.* The whole protocol is in
//! docs/contributing/concurrency.md.

pub mod api;
pub mod backup;
mod brought;
pub mod ca;
pub mod copies;
pub mod deadline;
pub mod detach;
pub mod drain;
mod dry_run;
pub mod edit;
pub mod endpoint;
mod error;
mod gateway;
pub mod guard;
pub mod guarded;
pub mod health;
mod hooks;
pub mod identity;
pub mod import;
pub mod join;
pub mod join_failures;
mod listing;
pub mod namespace;
mod pending_rename;
pub mod policy;
pub mod probe;
mod progress;
pub mod protection;
mod registry;
pub mod rename;
mod reservation;
pub mod restore;
pub mod rotate;
mod session;
mod settings;
pub mod single_flight;
mod snapshot;
pub mod team;
mod token;
mod token_index;
pub mod usage;
pub mod watch;

pub use self::{
    brought::TokenSource,
    dry_run::DryRun,
    error::Error,
    gateway::Gateway,
    hooks::Hooks,
    progress::{Dependent, Notice, Progress},
    registry::{Deletion, Options, Registry},
    reservation::{Purpose, Reservation},
    settings::Settings,
    token_index::TokenIndex,
};
