//! `fleet-webhook reconcile`: the runtime, `gitops` and `verrazzano`, and in [`upkeep`] the
//! controllers that work on the registry.
//!
//! Every controller here runs as `kubectl fleet install` left it, with only the shipped rights.
//! Each of the two has a hub to itself, whose timers are so long that only a watch can have caused
//! what a test sees. Tests of timers, flags, CRDs and leadership take turns in the [`lab`].

mod crds;
mod gitops;
mod growth;
mod hub;
mod install;
mod lab;
mod leadership;
mod objects;
mod publish;
mod quiet;
mod upkeep;
mod verrazzano;

use anyhow::Result;
use fleet_tests::{ControlPlane, Shared};

/// The member of every hub.
async fn member() -> Result<&'static ControlPlane> {
    static MEMBER: Shared<ControlPlane> = Shared::new();
    MEMBER
        .get(async || ControlPlane::start("member").await)
        .await
}
