//! The `publish` controller, and the commands that work with its copies.
//!
//! The tests take turns on one hub. It has no webhook, since no promise here may rest on one.

mod following;
mod import;
mod keeping;
mod limits;
mod obstacles;
mod pruning;
mod real;
mod revocation;
mod rig;
mod sequences;
mod strays;

pub use self::{
    revocation::is_valid,
    rig::{install_with, member},
};
