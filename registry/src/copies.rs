//! The Secrets in which other tools find our clusters.
//!
//! A copy is a Secret with the label `copy-of`. A [`Target`] is one `publish` entry with what its
//! namespace holds, and [`Target::plan`] says without I/O what one cluster's copy needs next. The
//! `publish` controller carries that out. Everybody else asks the same plan through a [`Survey`],
//! and so knows what the controller is going to do.

pub(crate) mod argocd;
mod flux;
mod limits;
mod listings;
pub(crate) mod marks;
mod obstacle;
pub(crate) mod origin;
pub mod profile;
pub mod prune;
mod record;
mod render;
pub mod strays;
mod survey;
mod target;
#[cfg(test)]
mod tests;

pub use self::{
    argocd::Unreadable,
    limits::Limits,
    marks::{cluster_of, is_importing},
    obstacle::Obstacle,
    origin::{holds_argocds_token, is_imported, is_made_from},
    record::CopyRecords,
    render::Format,
    survey::{Lag, State, Status, Survey},
    target::{Clusters, Found, Step, Target, data_alone},
};
pub(crate) use self::{render::Rendering, survey::Holder};
