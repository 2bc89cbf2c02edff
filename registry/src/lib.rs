//! The fleet on a hub, and what is done to it.
//!
//! An operation takes a [`Registry`] and a plain request, and gives a typed outcome or an
//! [`Error`]. What it has to say on the way goes to the registry's [`Progress`]. Nothing here
//! knows a flag or a terminal, so a controller runs the same code as the plugin.
//!
//! Operations take no locks. They may overlap and be killed at any point, because of one rule:
//! *a write that depends on an object is conditional on the version that was read, and whoever
//! needs such a write to fail changes that version first.* docs/architecture.md has the whole
//! protocol.

pub mod api;
mod brought;
pub mod copies;
pub mod deadline;
pub mod detach;
mod dry_run;
pub mod edit;
pub mod endpoint;
mod error;
mod gateway;
pub mod guard;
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
mod registry;
pub mod rename;
mod reservation;
pub mod rotate;
mod session;
mod settings;
pub mod single_flight;
mod snapshot;
mod token;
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
};

#[cfg(test)]
mod tests {
    use fleet_tools::Cluster;

    use super::*;

    /// Controllers spawn these. The check is that this compiles.
    #[expect(dead_code)]
    fn operations_are_send(
        registry: &Registry,
        joiner: &join::Joiner<'_>,
        candidate: join::Candidate,
        cluster: Cluster,
        departed: &[detach::Departed],
    ) {
        fn send(_: impl Send) {}
        send(Settings::discover(&registry.client));
        send(joiner.join(candidate));
        send(rotate::rotate(registry, &cluster, None, DryRun::None));
        send(rename::rename(registry, "a", "b", DryRun::None));
        send(edit::alias(registry, cluster.clone(), None, DryRun::None));
        send(detach::detach(
            registry,
            cluster,
            detach::DetachOptions::default(),
        ));
        send(detach::release(registry, departed, None));
    }
}
