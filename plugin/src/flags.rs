//! Flags that several commands share, or that take work to read.

mod connection;
mod dry_run;
pub mod duration;
mod entry;
mod global;
pub mod member;
mod naming;
mod secret_engine;
mod sources;

pub use self::{
    connection::ConnectionFlags,
    dry_run::DryRunFlag,
    entry::EntryArgs,
    global::Global,
    member::MemberFlags,
    secret_engine::SecretFlags,
    sources::{Source, Sources},
};
