//! The kcp controller, and the fleet itself in a workspace.
//!
//! Workspaces are real API servers behind a router, or those of real kcp if `FLEET_TEST_KCP` names
//! its program. A hub has one leader and a workspace one set of configurations, so the tests take
//! turns on one stage.

mod clean_up;
mod conditions;
mod faults;
mod fleet;
mod real_only;
mod webhooks;

mod support {
    pub mod manager;
    pub mod real;
    pub mod server;
    pub mod stage;
    pub mod workspace;
}
