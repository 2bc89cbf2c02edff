//! All that the fleet knows of other tools. Nothing here does any I/O.
//!
//! Each tool has a module, and [`Tool`] is how the other crates ask any of them. The remaining
//! modules are what the tools share: the [`Cluster`], the [`integrations`] that a hub has, the
//! [`usage`] of clusters, their [`copies`], their [`workloads`], the [`rules`] that weigh those, and
//! the plan of a [`drain`].

pub mod argocd;
pub mod capi;
pub mod clusterprofile;
pub mod flux;
pub mod kubevela;
pub mod ocm;

mod cluster;
pub mod copies;
pub mod drain;
pub mod integrations;
mod member;
pub mod packed;
pub mod rules;
mod tool;
pub mod usage;
pub mod workloads;

pub use self::{cluster::Cluster, member::Member, tool::Tool};
