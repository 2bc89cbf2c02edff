//! What a member cluster is: names, endpoints, credentials, kubeconfigs, its Secret and the rules.
//!
//! Nothing here reaches a network, and only [`kubeconfig`] reads the user's files.

pub mod audit;
pub mod certificate;
pub mod complete;
pub mod connection;
pub mod credential;
pub mod endpoint;
pub mod foreign;
pub mod json;
pub mod keys;
pub mod kubeconfig;
pub mod labels;
pub mod login;
pub mod minted;
pub mod name;
pub mod policy;
pub mod quantity;
pub mod rules;
pub mod secret;
pub mod template;
pub mod text;
pub mod version;
pub mod yaml;

pub use self::{
    connection::{Connection, Server, Trust},
    credential::Credential,
    endpoint::Endpoint,
    name::ClusterName,
    policy::Policy,
};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Locks without regard to poisoning, so that one task's panic does not fail all later ones.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    (mutex.lock()).unwrap_or_else(std::sync::PoisonError::into_inner)
}
