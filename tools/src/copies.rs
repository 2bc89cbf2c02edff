//! The Secrets in which other tools find our clusters.
//!
//! A copy is a Secret with the label `copy-of`, in one tool's [`Format`]. A [`Destination`] is one
//! `publish` entry with what its namespace holds, and [`Destination::plan`] says what one cluster's
//! copy needs next. The `publish` controller carries that out. Commands ask the same plan, and so
//! know what the controller is going to do.

mod clusters;
mod destination;
pub mod marks;
mod obstacle;
mod record;
mod render;
pub mod team;
#[cfg(test)]
mod tests;

pub(crate) use self::render::MAX_LABEL_VALUE;
pub use self::{
    clusters::Clusters,
    destination::{Destination, Found, Step, data_alone},
    marks::{cluster_of, is_importing},
    obstacle::Obstacle,
    record::{CopyRecord, CopyRecords},
    render::{ClusterToCopy, Format},
};
