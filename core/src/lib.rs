//! What a member cluster is, the fleet's rules, and how to reach a cluster.
//!
//! Only [`client`], [`probe`], [`watch`] and the usage scan touch the network, and only [`kubeconfig`] reads
//! the user's files. Everything else, the [`rules`] above all, is free of I/O.

pub mod backoff;
pub mod certificate;
pub mod client;
pub mod complete;
pub mod connection;
pub mod credential;
pub mod endpoint;
pub mod foreign;
pub mod integrations;
pub mod keys;
pub mod kubeconfig;
pub mod labels;
pub mod login;
pub mod member;
pub mod name;
pub mod policy;
pub mod probe;
pub mod quantity;
pub mod resources;
pub mod rules;
pub mod secret;
pub mod template;
pub mod text;
pub mod usage;
pub mod version;
pub mod watch;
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
