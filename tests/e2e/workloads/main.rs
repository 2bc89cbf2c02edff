//! Held deletions and drains, with the shipped permissions.

mod drain;
mod guarded;
mod held;
mod real;
mod scope;
mod world;
